"""Calling an onnxruntime session."""

import re
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ...serializers.base import is_installed
from ...serializers.values import Table, Value
from ...serializers.values.arrays import Array, cast, to_array, to_column
from ...serializers.values.table import cast_column
from ..errors import LoadError
from ..signatures import Spec
from .base import Arrays, Device, Input, Model
from .graph_inputs import by_name, require_equal_lengths, signature_of
from .parameters import require_known

_TENSOR = re.compile(r"(?:optional\()?tensor\((u?int(?:8|16|32|64)|bool|float16|float|double|string)\)\)?")
_DTYPES = {"float": "float32", "double": "float64", "string": "str"}


class Session(Model):
    file: Path | None = None
    """Where the graph is, if we loaded it."""

    def __init__(self, native: Any, device: Device = None) -> None:
        super().__init__(native, device)
        self._specs = {each.name: _spec_of(each) for each in native.get_inputs()}
        self._required = [name for name, spec in self._specs.items() if spec.is_required]
        self._symbols = {each.name: list(map(_symbol, each.shape or ())) for each in native.get_inputs()}
        self._outputs = [each.name for each in native.get_outputs()]
        if all(spec.dtype != "str" for spec in self._specs.values()):
            self.wants = "numbers"
        self.signature = signature_of(self._specs)

    @property
    def gives_labels(self) -> bool:
        """Whether it is a converted estimator, whose outputs are a label and then probabilities."""
        return len(self._outputs) > 1 and self._outputs[0] in ("label", "output_label")

    @cached_property
    def stored_classes(self) -> Array | None:
        """Where skl2onnx leaves them in the graph, which a session does not show."""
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
            if self._specs[each.name].dtype is None:
                raise LoadError(f"no request can fill {each.name}, a {each.type}: add a predict_fn")

    def predict(self, given: Input) -> Any:
        require_known(given.params)
        results = self.native.run(None, self._feed(given.value))
        return results[0] if len(results) == 1 else dict(zip(self._outputs, results, strict=True))

    def _feed(self, value: Value) -> dict[str, Array]:
        """A signature in the settings, or a hook, may have chosen other names and dtypes than the graph's."""
        specs = self._specs
        data = self._from_table(value) if isinstance(value, Table) else value.data
        named = by_name(data, specs, self._required)
        arrays = {name: _as_input(item, name, specs[name]) for name, item in named.items()}
        require_equal_lengths(arrays, self._symbols)
        return arrays

    def _from_table(self, table: Table) -> Arrays:
        if len(self._specs) == 1:
            return table.to_matrix(next(iter(self._specs.values())).dtype)
        arrays = {}
        for name, column in zip(table.labels, table.columns, strict=True):
            spec = self._specs.get(name, Spec())
            column = cast_column(column, spec.dtype, name) if spec.dtype else column
            arrays[name] = column[:, None] if len(spec.shape or ()) == 2 else column
        return arrays


def _as_input(item: object, name: str, spec: Spec) -> Array:
    array = np.asarray(item) if hasattr(item, "__array__") else to_array(item, [name])
    return cast(array, spec.dtype, [name]) if spec.dtype else array


def _symbol(size: object) -> str | None:
    """Some exporters write a placeholder for every unknown length."""
    return size if isinstance(size, str) and size not in ("?", "None", "-1") else None


def _spec_of(node: Any) -> Spec:
    match = _TENSOR.fullmatch(node.type)
    # onnxruntime reports an unknown rank as it does a scalar.
    shape = tuple(size if isinstance(size, int) else -1 for size in node.shape or ()) or None
    dtype = _DTYPES.get(match[1], match[1]) if match else None
    return Spec(dtype, shape, optional=node.type.startswith("optional"))
