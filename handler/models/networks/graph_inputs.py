"""Feeding a graph that declares its inputs: ONNX, a SavedModel or an exported program."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from ....serializers.errors import RequestError, quote_all
from ....serializers.values import Table, Value
from ....serializers.values.arrays import Array, to_array
from ....serializers.values.table import cast_column
from ...signatures import Signature, Spec, Tensor, Tensors


def signature_of(specs: Mapping[str, Spec]) -> Signature | None:
    if len(specs) == 1:
        ((name, spec),) = specs.items()
        return Tensor(spec, name)
    return Tensors(specs) if specs else None


def feed(value: Value, specs: Mapping[str, Spec]) -> dict[str, Array]:
    """The graph's inputs, with its own names and dtypes. The settings or a hook may have used others."""
    data = _from_table(value, specs) if isinstance(value, Table) else value.data
    named = by_name(data, specs, [name for name, spec in specs.items() if spec.is_required])
    return {name: _as_input(item, name, specs[name]) for name, item in named.items()}


def _from_table(table: Table, specs: Mapping[str, Spec]) -> Array | dict[str, Array]:
    if len(specs) == 1:
        return table.to_matrix(next(iter(specs.values())).dtype)
    arrays = {}
    for name, column in zip(table.labels, table.columns, strict=True):
        spec = specs.get(name, Spec())
        column = cast_column(column, spec.dtype, name) if spec.dtype else column
        arrays[name] = column[:, None] if len(spec.shape or ()) == 2 else column
    return arrays


def _as_input(item: object, name: str, spec: Spec) -> Array:
    return spec.cast(np.asarray(item) if hasattr(item, "__array__") else to_array(item, [name]), [name])


def by_name(value: Any, declared: Collection[str], required: Collection[str]) -> dict[str, Any]:
    """The arrays under the graph's names. Other names match by position, if none is the graph's own."""
    arrays = value if isinstance(value, dict) else {"input": value}
    if set(required) <= arrays.keys() <= set(declared):
        return arrays
    if len(arrays) != len(declared) or arrays.keys() & set(declared):
        message = f"expected the inputs {quote_all(declared)}, found {quote_all(arrays)}"
        raise RequestError(message, type="input.names")
    return dict(zip(declared, arrays.values(), strict=True))


def require_equal_lengths(arrays: Mapping[str, Any], symbols: Mapping[str, Sequence[str | None]]) -> None:
    """Axes that share a symbol have one length. Otherwise the graph may broadcast them."""
    first: dict[str, tuple[str, int]] = {}
    for name, array in arrays.items():
        for axis, (symbol, length) in enumerate(zip(symbols[name], array.shape, strict=False)):
            other, expected = first.setdefault(symbol, (name, length)) if symbol else (name, length)
            if length != expected:
                message = (
                    f"{name!r}: expected length {expected} on axis {axis}, like {other!r}, found {length}"
                )
                raise RequestError(message, type="input.shape")
