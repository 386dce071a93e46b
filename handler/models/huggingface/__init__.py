"""Adapters for transformers and sentence-transformers."""
