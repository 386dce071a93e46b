"""A model's queue, the workers that it feeds, and the channel to each."""
