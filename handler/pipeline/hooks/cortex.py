"""Cortex's functions, which run around each sample."""

from types import SimpleNamespace
from typing import Any

import numpy as np

from ....serializers.values import Value, from_prediction, value_of
from ...models.base import Input
from ..stages.base import Call
from ..stages.setup import Setup
from .calling import run_hook


class SampleHooks:
    def __init__(self, setup: Setup) -> None:
        # The hooks get objects with a name, a shape and a type, as an ONNX session has them.
        native, specs = setup.model.native, setup.signature.inputs if setup.signature else {}
        if hasattr(native, "get_inputs") and hasattr(native, "get_outputs"):
            self._inputs, self._outputs = native.get_inputs(), native.get_outputs()
        else:
            self._inputs = [
                SimpleNamespace(name=name, shape=spec.shape, type=spec.dtype) for name, spec in specs.items()
            ]
            self._outputs = []
        self._is_session = self._outputs and not setup.hooks.predicts

    def pre_inference(self, given: Input, call: Call) -> Input:
        sample = run_hook(call, "pre_inference", given.value.json(), self._inputs)
        return Input(from_prediction(sample), "untyped")

    def post_inference(self, prediction: Value, call: Call) -> Value:
        result = _as_session_gives(prediction.data, self._outputs) if self._is_session else prediction.data
        return from_prediction(run_hook(call, "post_inference", result, self._outputs))


def _as_session_gives(prediction: Any, outputs: list[Any]) -> list[Any]:
    """Hooks written for an ONNX model index a list of its outputs, each with its batch axis."""
    parts = [prediction[each.name] for each in outputs] if len(outputs) > 1 else [prediction]
    return [
        [value_of(part).json()] if _lost_batch_axis(part, each) else value_of(part).json()
        for part, each in zip(parts, outputs, strict=True)
    ]


def _lost_batch_axis(part: Any, output: Any) -> bool:
    if output.type.startswith("seq"):
        return not isinstance(part, list)
    return bool(np.ndim(part) < len(output.shape or ()))
