"""The column form of TF Serving."""

from typing import Any

from .base import Envelope, Target


class TfServing(Envelope):
    name = "tfserving"
    keys = ("inputs",)

    @classmethod
    def claims(cls, document: dict[str, Any], target: Target) -> bool:
        return "signature_name" in document

    def wrap(self, prediction: Any) -> Any:
        return {"outputs": prediction}

    def error_fields(self, status: int) -> dict[str, str]:
        return {"error": "{message}"}
