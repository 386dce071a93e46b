"""KServe V1. MLflow's `instances` is the same request."""

from ...serializers.values import Value
from .base import read_params
from .mlflow import Mlflow


class KServe(Mlflow):
    name = "kserve"
    keys = ("instances",)
    error_key = "error"

    def open(self) -> Value:
        value = super().open()
        self.params = {**self.params, **read_params(self.document, "parameters")}
        return value
