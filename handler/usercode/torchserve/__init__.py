"""Handlers that were written for TorchServe, and the ways of its worker."""
