"""Hugging Face's inference requests."""

from ...serializers.values import Text, Value
from ..media.huggingface.base import MediaPipeline
from ..models.huggingface.texts import TextPipeline
from .base import Envelope, Members, Target, member, read_params
from .mlflow import logged_model


class HuggingFace(Envelope):
    name = "huggingface"
    keys = ("inputs",)
    error_key = "error"

    @classmethod
    def claims(cls, document: Members, target: Target) -> bool:
        is_for_text = isinstance(document["inputs"], Text) or isinstance(target.model, TextPipeline)
        is_for_files = isinstance(target.model, MediaPipeline) and not document["inputs"].has_key("b64")
        is_likely = (
            "parameters" in document
            or is_for_files
            or (is_for_text and not (logged_model(target) and len(document) == 1))
        )
        return is_likely and document.keys() <= {"inputs", "parameters", "options", "stream"}

    def open(self) -> Value:
        self.params = read_params(self.document, "parameters")
        self.asks_for_stream = member(self.document, "stream") is True
        return self.document["inputs"]
