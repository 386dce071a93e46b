"""`mimeserve signature`: declaring a model's columns from its training file, and proving them."""
