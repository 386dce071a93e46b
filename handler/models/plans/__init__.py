"""A fitted pipeline's steps, applied with NumPy. A plan changes only the time."""
