"""Feeding a graph that declares its inputs: ONNX, or an exported program."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from ...serializers.errors import RequestError, quote_all
from ..signatures import Signature, Spec, Tensor, Tensors


def signature_of(specs: Mapping[str, Spec]) -> Signature | None:
    if len(specs) == 1:
        ((name, spec),) = specs.items()
        return Tensor(spec, name)
    return Tensors(specs) if specs else None


def by_name(value: Any, declared: Collection[str], required: Collection[str]) -> dict[str, Any]:
    """Names from the settings match by position, but only if none of them is the graph's own."""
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
