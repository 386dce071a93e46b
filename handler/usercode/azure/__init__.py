"""Scripts that were written for Azure ML."""
