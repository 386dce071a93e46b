"""The tensors of the Open Inference Protocol, as JSON and as binary data."""

import math
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np

from ...serializers.base import Options
from ...serializers.errors import CannotHold, Misfit, RequestError
from ...serializers.formats.json.writer import dump
from ...serializers.limits import check_empty_rows
from ...serializers.room import gather, require_room
from ...serializers.values import Value
from ...serializers.values.arrays import MAX_DIMENSIONS, Array, Path, cast, to_column
from .base import Members, malformed, member

DTYPES = {
    "BOOL": "bool",
    **{f"{kind}{bits}": f"{kind.lower()}{bits}" for kind in ("INT", "UINT") for bits in (8, 16, 32, 64)},
    **{f"FP{bits}": f"float{bits}" for bits in (16, 32, 64)},
    "BYTES": "str",
}
DATATYPES = {dtype: datatype for datatype, dtype in DTYPES.items()}


def read_tensor(item: Members, binary: memoryview | None, path: Path) -> Array:
    shape, datatype = member(item, "shape", ...), member(item, "datatype", ...)
    is_shape = isinstance(shape, list) and {int}.issuperset(map(type, shape)) and min([0, *shape]) == 0
    if not is_shape or len(shape) > MAX_DIMENSIONS or math.prod(filter(None, shape)) >= 2**40:
        raise malformed((*path, "shape"), "a list of lengths", shape)
    check_empty_rows(shape)
    if not isinstance(datatype, str) or datatype not in DTYPES:
        raise malformed((*path, "datatype"), f"one of {', '.join(DTYPES)}", datatype)
    if binary is not None:
        array = _from_binary(binary, DTYPES[datatype], (*path, "parameters", "binary_data_size"))
    elif (data := item["data"] if "data" in item else Value(...)).is_list:
        try:
            array = cast(data.read_array(place := (*path, "data")), DTYPES[datatype], place)
        except Misfit as misfit:
            raise RequestError(
                misfit.message, 400, type="envelope.malformed", location=misfit.location
            ) from None
    else:
        raise malformed((*path, "data"), "a list", data)
    if array.size != math.prod(shape) or (array.ndim > 1 and list(array.shape) != shape):
        found = array.size if array.ndim == 1 else list(array.shape)
        raise malformed((*path, "data"), f"{math.prod(shape)} values, to fill the shape {shape}", found)
    return array.reshape(shape)


def _from_binary(data: memoryview, dtype: str, path: Path) -> Array:
    if dtype == "str":
        return to_column(_read_strings(data, path)).astype(object)
    if len(data) % (size := np.dtype(dtype).itemsize):
        raise malformed(path, f"a multiple of {size} bytes", len(data))
    if dtype == "bool":
        return np.frombuffer(data, np.uint8).astype(bool)
    return np.frombuffer(data, np.dtype(dtype).newbyteorder("<"))


def _read_strings(data: memoryview, path: Path) -> list[str | bytes]:
    """The items of a BYTES tensor, each after a 4-byte length. One that is not UTF-8 stays bytes."""
    items: list[str | bytes] = []
    end = 0
    while end < len(data):
        start = end + 4
        end = start + int.from_bytes(data[end:start], "little")
        if end > len(data):
            raise malformed(path, f"at least {end} bytes, for BYTES item {len(items)}", len(data))
        try:
            items.append(str(data[start:end], "utf-8"))
        except UnicodeDecodeError:
            items.append(bytes(data[start:end]))
    return items


def outputs_of(value: Value) -> dict[str, Array]:
    """A prediction as named tensors. What is neither numbers nor text becomes JSON text."""
    return {name: _to_tensor(part) for name, part in named_parts(value).items()}


def named_parts(value: Value) -> Mapping[str, Value]:
    named = value.fields()
    return value.outputs("output-") if named is None else named


def _to_tensor(value: Value) -> Array:
    try:
        array = np.atleast_1d(value.as_array())
        if array.dtype.kind in "UO" or _datatype_of(array.dtype):
            return array.astype(object) if array.dtype.kind == "U" else array
    except CannotHold:
        pass
    with suppress(Misfit):  # text and bytes, in any shape
        if set(map(type, (array := np.atleast_1d(value.read_array())).ravel().tolist())) <= {str, bytes}:
            return array.astype(object)
    rows = value.split_rows() if value.is_list else None
    items = [value.data] if rows is None else rows
    texts = [item if isinstance(item, (str, bytes)) else dump(item, Options()).decode() for item in items]
    return np.fromiter(texts, dtype=object, count=len(texts))


def datatype(array: Array) -> str:
    return _datatype_of(array.dtype) or "BYTES"


@lru_cache(maxsize=64)  # NumPy takes microseconds to spell a dtype's name
def _datatype_of(dtype: np.dtype[Any]) -> str | None:
    return DATATYPES.get(dtype.name)


def to_binary(array: Array, room: int) -> bytes:
    if array.dtype.kind != "O":
        require_room(array.nbytes, room)
        return array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes()
    items = (
        item.encode(errors="backslashreplace") if isinstance(item, str) else item for item in array.ravel()
    )
    return gather((len(item).to_bytes(4, "little") + item for item in items), room)
