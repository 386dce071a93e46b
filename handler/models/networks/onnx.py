"""Calling an onnxruntime session."""

import re
from functools import cached_property
from pathlib import Path
from typing import Any

from ....serializers.base import is_installed
from ....serializers.values.arrays import Array, to_column
from ...common.errors import LoadError
from ...signatures import Spec
from ..base import Device, Input, Model
from ..parameters import require_known
from .graph_inputs import feed, require_equal_lengths, signature_of

_TENSOR = re.compile(r"(?:optional\()?tensor\((u?int(?:8|16|32|64)|bool|float16|float|double|string)\)\)?")
_DTYPES = {"float": "float32", "double": "float64", "string": "str"}
_LABELS = ("label", "output_label")  # what skl2onnx calls a classifier's first output


class Session(Model):
    takes_frames = False
    file: Path | None = None
    """Where the graph is, if we loaded it."""

    def __init__(self, native: Any, device: Device = None) -> None:
        super().__init__(native, device)
        self.inputs = {each.name: _spec_of(each) for each in native.get_inputs()}
        self._symbols = {each.name: list(map(_symbol, each.shape or ())) for each in native.get_inputs()}
        self.outputs = [each.name for each in native.get_outputs()]
        self.output_name = self.outputs[0] if len(self.outputs) == 1 else None
        if all(spec.dtype != "str" for spec in self.inputs.values()):
            self.wants = "numbers"
        self.signature = signature_of(self.inputs)
        self.is_converted_classifier = len(self.outputs) > 1 and self.outputs[0] in _LABELS
        """Its outputs are a label, and then a number for each class."""

    @cached_property
    def stored_classes(self) -> Array | None:
        """The classes that skl2onnx stores in the graph, which a session does not expose."""
        if self.file is None or not is_installed("onnx"):
            return None
        import onnx

        graph = onnx.load(self.file, load_external_data=False).graph
        found = [
            onnx.numpy_helper.to_array(each).tolist() for each in graph.initializer if each.name == "classes"
        ]
        found = found or [
            list(each.ints) or [text.decode() for text in each.strings]
            for node in graph.node
            for each in node.attribute
            if each.name.startswith("classlabels_")
        ]
        return to_column(found[0]) if len(found) == 1 else None

    def prepare(self) -> None:
        for each in self.native.get_inputs():
            if self.inputs[each.name].dtype is None:
                raise LoadError(f"no request can fill {each.name}, a {each.type}: add a predict_fn")

    def run(self, outputs: list[str], arrays: dict[str, Array]) -> list[Array]:
        """Some of the outputs, for arrays that we have made ourselves."""
        typed = {name: array.astype(self.inputs[name].dtype, order="C") for name, array in arrays.items()}
        return list(self.native.run(outputs, typed))

    def predict(self, given: Input) -> Any:
        require_known(given.params)
        arrays = feed(given.value, self.inputs)
        require_equal_lengths(arrays, self._symbols)
        results = self.native.run(None, arrays)
        return results[0] if len(results) == 1 else dict(zip(self.outputs, results, strict=True))


def _symbol(size: object) -> str | None:
    """The name of a dynamic axis. Placeholders such as "?" do not count, since unrelated axes share them."""
    return size if isinstance(size, str) and size not in ("?", "None", "-1") else None


def _spec_of(node: Any) -> Spec:
    match = _TENSOR.fullmatch(node.type)
    # onnxruntime reports an unknown rank as it does a scalar.
    shape = tuple(size if isinstance(size, int) else -1 for size in node.shape or ()) or None
    dtype = _DTYPES.get(match[1], match[1]) if match else None
    return Spec(dtype, shape, optional=node.type.startswith("optional"))
