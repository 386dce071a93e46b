"""Hooks to import into `code/inference.py`: `model_fn` and `transform_fn`, or `input_fn` and `output_fn`."""

from .handler.hosts.toolkit import input_fn, model_fn, output_fn, transform_fn

__all__ = ["input_fn", "model_fn", "output_fn", "transform_fn"]
