"""Hugging Face's inference requests."""

from typing import Any

from ..models.huggingface import TextPipeline
from .base import Envelope, Target, read_params


class HuggingFace(Envelope):
    name = "huggingface"
    keys = ("inputs",)

    @classmethod
    def claims(cls, document: dict[str, Any], target: Target) -> bool:
        is_for_text = isinstance(document["inputs"], str) or isinstance(target.model, TextPipeline)
        is_likely = "parameters" in document or is_for_text
        return is_likely and document.keys() <= {"inputs", "parameters", "options", "stream"}

    def open(self) -> Any:
        self.params = read_params(self.document, "parameters")
        return self.document["inputs"]

    def error_fields(self, status: int) -> dict[str, str]:
        return {"error": "{message}"}
