"""What MLflow's MLmodel file says about a model's input. It is read without MLflow."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np

from ....serializers.errors import Misfit, Step, quote
from ....serializers.values import Table
from ....serializers.values.arrays import Array, cast, is_missing, to_array, to_column
from ...signatures import Columns, Signature, Spec, Tensor, Tensors
from ..parameters import bad_parameters, require_known

_DTYPES = {
    "boolean": "bool",
    "integer": "int32",
    "long": "int64",
    "float": "float32",
    "double": "float64",
    "string": "str",
    "datetime": "datetime64[us]",
    "binary": "str",
}
_PARAMETER_TYPES = {"boolean": (bool,), "string": (str,), "datetime": (str,)}


class _Binary(Spec):
    """Bytes, or text that stands for them."""

    def cast(self, array: Array, path: Sequence[Step] = ()) -> Array:
        return _cast_others(self, array, [type(cell) is bytes for cell in array.ravel().tolist()], "", path)


class _Boolean(Spec):
    """A boolean that may be missing, as MLflow allows."""

    def cast(self, array: Array, path: Sequence[Step] = ()) -> Array:
        cells = array.ravel().tolist() if array.dtype.kind in "Of" else []
        if not any(gaps := list(map(is_missing, cells))):
            return super().cast(array, path)
        return _cast_others(
            self, np.where(np.reshape(gaps, array.shape), np.array(None), array), gaps, 0, path
        )


class _Time(Spec):
    """A time in nanoseconds, as MLflow has it, or in microseconds if it is out of their range."""

    def cast(self, array: Array, path: Sequence[Step] = ()) -> Array:
        try:
            return Spec.cast(replace(self, dtype="datetime64[ns]"), array, path)
        except Misfit:
            return super().cast(array, path)


def _cast_others(
    spec: Spec, array: Array, kept: list[bool], filler: str | int, path: Sequence[Step]
) -> Array:
    is_kept, cells = np.array(kept, bool).reshape(array.shape), array.astype(object)
    return np.where(is_kept, cells, Spec.cast(spec, np.where(is_kept, filler, cells), path))


def column_spec(logged: Mapping[str, Any]) -> Spec | None:
    """None for a nested type."""
    if logged["type"] not in _DTYPES:
        return None
    kind = {"binary": _Binary, "boolean": _Boolean, "datetime": _Time}.get(logged["type"], Spec)
    return kind(_DTYPES[logged["type"]], optional=not logged.get("required", True))


class MLmodel:
    def __init__(self, document: Mapping[str, Any]) -> None:
        self.flavors: dict[str, Any] = document.get("flavors") or {}
        self._example = document.get("saved_input_example_info") or {}
        schemas = document.get("signature") or {}
        inputs = json.loads(schemas.get("inputs") or "[]")
        self.inputs = {str(each.get("name", position)): each for position, each in enumerate(inputs)}
        self.is_from_type_hint = bool(document.get("is_signature_from_type_hint"))
        kinds = {each["type"] for each in inputs}
        self.has_tensors, self.has_binary = kinds == {"tensor"}, "binary" in kinds
        self.has_nested_cells = not kinds.isdisjoint(("array", "object"))
        self.has_unnamed_columns = any(
            each["type"] in _DTYPES and each.get("name") is None for each in inputs
        )
        self._params = {each["name"]: each for each in json.loads(schemas.get("params") or "[]")}
        self.parameter_names = self._params.keys()

    def signature(self) -> Signature | None:
        """None for nested types, which MLflow checks by itself."""
        names, inputs = list(self.inputs), list(self.inputs.values())
        if self.has_tensors:
            specs = [_tensor_spec(each["tensor-spec"]) for each in inputs]
            return Tensors(dict(zip(names, specs, strict=True))) if "name" in inputs[0] else Tensor(specs[0])
        specs = list(filter(None, map(column_spec, inputs)))
        if not inputs or len(specs) < len(inputs):
            return None
        if self.has_unnamed_columns and len(inputs) == 1:
            return Tensor(replace(specs[0], shape=(-1,), optional=False))
        return Columns(dict(zip(names, specs, strict=True)))

    def example(self, folder: Path) -> Any:
        path = folder / self._example.get("artifact_path", "")
        kind = self._example.get("type")
        if not path.is_file() or kind not in ("dataframe", "ndarray", "json_object"):
            return None
        data = json.loads(path.read_bytes())
        if self._example.get("params"):
            data = data["inputs"]
        if isinstance(data, dict) and kind == "dataframe":
            names = data.get("columns")
            columns = [to_column(column) for column in zip(*data["data"], strict=True)]
            return Table(columns, names and list(map(str, names)))
        if kind != "ndarray":
            return data
        if isinstance(data, dict) and data.keys() == {"inputs"}:  # as older versions wrap it
            data = data["inputs"]
        if isinstance(data, dict):
            return {name: to_array(item) for name, item in data.items()}
        return to_array(data)

    def parameters(self, sent: Mapping[str, Any]) -> dict[str, Any]:
        """Every parameter: the sent value, checked, or else its default."""
        require_known(sent, self._params)
        return {
            name: _parameter(sent[name], spec) if name in sent else spec.get("default")
            for name, spec in self._params.items()
        }


def _tensor_spec(spec: Mapping[str, Any]) -> Spec:
    kind = np.dtype(spec["dtype"]).kind
    dtype = "str" if kind == "U" else None if kind in "OS" else spec["dtype"]
    return Spec(dtype, tuple(spec["shape"]))


def _parameter(value: Any, spec: Mapping[str, Any]) -> Any:
    kind, is_list = spec.get("type", spec.get("dtype")), spec.get("shape") is not None
    if kind not in _DTYPES or kind == "binary":
        return value
    items = value if isinstance(value, list) else [value]
    allowed = _PARAMETER_TYPES.get(kind, (int, float))
    try:
        if isinstance(value, list) != is_list or any(type(item) not in allowed for item in items):
            raise ValueError
        if kind == "datetime":
            items = [datetime.fromisoformat(item) for item in items]
        elif kind not in _PARAMETER_TYPES:
            numbers = cast(to_column(items), _DTYPES[kind]).tolist()
            items = list(map(float, items)) if kind == "float" else numbers
    except (ValueError, Misfit):
        expected = f"a list of {kind}" if is_list else kind
        raise bad_parameters(f"parameter {spec['name']}: expected {expected}, found {quote(value)}") from None
    return items if is_list else items[0]
