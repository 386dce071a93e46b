"""A model behind a SchemaBuilder, whose samples say what it takes and what its clients expect."""

import io
import json
from typing import Any, Literal

import numpy as np

from ....serializers.errors import Misfit, quote
from ....serializers.values import Json, ListValue, Value, from_prediction, value_of
from ...signatures import Signature, from_sample
from ...usercode.hooks import Hook, Hooks
from ..base import Input, Model, ReplyStyle, Wrapper
from ..estimators.estimator import Estimator

Kind = Literal["custom", "array", "tensor", "frame", "text", "bytes", "json"]

_KINDS: dict[str, Kind] = {
    "ndarray": "array",
    "Tensor": "tensor",
    "DataFrame": "frame",
    "str": "text",
    "bytes": "bytes",
}
_REPLY_STYLES = {
    "array": ReplyStyle("application/x-npy"),
    "tensor": ReplyStyle("tensor/pt"),
    "frame": ReplyStyle("text/csv", {"header": "present"}),
    "bytes": ReplyStyle("application/octet-stream"),
    "text": ReplyStyle(raw_text=True),
}


class BuilderModel(Wrapper):
    def __init__(self, holds: str, inner: Model, schema: Any) -> None:
        super().__init__(inner)
        self.loader = f"ModelBuilder ({holds})"
        self._sample_input: Any = getattr(schema, "sample_input", None)
        self._sample_output: Any = getattr(schema, "sample_output", None)
        self._takes, self._gives = _kind(schema, "input"), _kind(schema, "output")
        self.hooks = Hooks(
            input_fn=_reader(schema.custom_input_translator) if self._takes == "custom" else None,
            output_fn=_writer(schema.custom_output_translator) if self._gives == "custom" else None,
        )
        """Used where the folder has none of the same name."""
        # MLflow's signature is declared, and so says more than a sample can.
        self._describe_input(declared=inner.signature if holds == "MLflow" else None)
        self.reply_style = _REPLY_STYLES.get(self._gives, ReplyStyle())
        self.present = self._with_names if self._gives == "frame" else None

    def _describe_input(self, declared: Signature | None) -> None:
        sample = self._sample_input
        estimator = self.inner if isinstance(self.inner, Estimator) else None
        if self._takes in ("array", "tensor", "frame"):
            sampled = (
                estimator.refine(from_sample(sample), is_sample=True) if estimator else from_sample(sample)
            )
            self.signature, self.example = declared or sampled, sample
        elif self._takes == "bytes":
            # The sample may be a path, on the machine that built the artifact.
            self.wants, self.example = "bytes", sample if isinstance(sample, bytes) else None
        elif self._takes != "custom":
            own = estimator.signature if estimator and self._takes == "json" else None
            self.signature, self.example = declared or own, sample
            self.wants = "json"

    def predict(self, given: Input) -> Any:
        # A torch module needs a tensor, and MLflow what its signature says, whatever the sample is.
        is_module = self.inner.wants == "numbers" and hasattr(self.native, "eval")
        is_declared = given.origin == "signature" and self.signature is self.inner.signature
        if given.origin != "user" and not is_module and not (is_declared and self._takes != "tensor"):
            given = Input(value_of(self.to_native(given.value)), "user", given.params, wanted=given.wanted)
        return self.inner.predict(given)

    def to_native(self, value: Value) -> Any:
        """The same kind of thing as the sample."""
        if self._takes == "json":
            is_rows = (
                isinstance(self._sample_input, list) and ListValue(self._sample_input).first_record() is None
            )
            return (value.drop_names() if is_rows else value).json()
        if self._takes == "text":
            return self._to_text(value.json())
        data = self.inner.to_native(value) if isinstance(self.inner, Estimator) else super().to_native(value)
        if self._takes == "tensor" and isinstance(data, np.ndarray):
            import torch

            return torch.as_tensor(data).to(self._sample_input.dtype)
        if self._takes == "frame" and hasattr(data, "columns"):
            labels = {str(label): label for label in self._sample_input.columns}  # they need not be text
            data.columns = [labels.get(name, name) for name in data.columns]
        return data

    def _to_text(self, value: Json) -> str:
        if isinstance(value, str):
            return value
        if self._sample_input.lstrip().startswith(("{", "[")):  # the model parses JSON by itself
            return json.dumps(value)
        raise Misfit("input.dtype", f"expected one string, found {quote(value)}")

    def _with_names(self, prediction: Any) -> Any:
        """The SDK's client takes the first line for a header, so a bare array needs one too."""
        if hasattr(prediction, "columns") or isinstance(prediction, dict):
            return prediction
        import pandas

        value = from_prediction(prediction).data
        if not isinstance(value, (np.ndarray, list)) or getattr(value, "ndim", 1) not in (1, 2):
            return prediction
        frame, names = pandas.DataFrame(value), self._sample_output.columns
        if isinstance(frame.columns, pandas.RangeIndex) and len(frame.columns) == len(names):
            frame.columns = names
        return frame


def _kind(schema: Any, side: str) -> Kind:
    if hasattr(schema, f"custom_{side}_translator"):
        return "custom"
    if type(getattr(schema, f"{side}_serializer", None)).__name__ == "DataSerializer":
        return "bytes"
    names = (base.__name__ for base in type(getattr(schema, f"sample_{side}", None)).__mro__)
    return next((_KINDS[name] for name in names if name in _KINDS), "json")


def _reader(translator: Any) -> Hook:
    def input_fn(context: Any, body: str | bytearray | None, content_type: str) -> Any:
        content = body.encode() if isinstance(body, str) else body or b""
        return translator.deserialize(io.BytesIO(content), content_type)

    return input_fn


def _writer(translator: Any) -> Hook:
    # Unless it overrides serialize, it never sees Accept, and writes the one type that it declares.
    ignores_accept = type(translator).serialize.__qualname__ == "CustomPayloadTranslator.serialize"

    def output_fn(context: Any, prediction: Any, accept: str) -> Any:
        body = translator.serialize(prediction, accept)
        return (body, translator.ACCEPT) if ignores_accept else body

    return output_fn
