"""Thin adapters between a server and the pipeline."""
