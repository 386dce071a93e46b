"""Replies that are a table of kept columns and of outputs such as probabilities."""
