"""Adapters that add to another what MLflow or ModelBuilder recorded beside the model."""
