"""Joining the rows of several inputs, and cutting the prediction back into each one's share."""

from collections.abc import Hashable, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from . import ArrayValue, DictValue, ListValue, Table, TupleValue, Value, value_of
from .arrays import Array
from .copies import copy_rows
from .typed import Column
from .zones import zone_of


def layout(value: Value) -> Hashable | None:
    """What inputs must share to be joined. None if this one cannot be."""
    match value:
        case ArrayValue(data=array) if array.ndim:
            return array.dtype, bool(array.dtype.metadata), array.shape[1:]
        case Table():
            dtypes = tuple((each.dtype, zone_of(each)) for each in value.columns)
            return tuple(value.labels), value.names is None, dtypes
        case ListValue() if set(map(type, value.data)) == {str}:
            return "text"
        case DictValue(parts=parts) if not isinstance(value, TupleValue):
            are_arrays = all(isinstance(part, ArrayValue) and part.shape for part in parts)
            if are_arrays and len({part.shape[0] for part in parts}) == 1:
                return tuple(zip(value.held, map(layout, parts), strict=True))
    return None


def kinds_of_objects(value: Value) -> list[set[type]]:
    """For each array of objects in an input, the types of its cells but for the nulls."""
    arrays = value.columns if isinstance(value, Table) else [value.data]
    if isinstance(value, DictValue):
        arrays = [part.data for part in value.parts]
    of_objects = (each for each in arrays if isinstance(each, np.ndarray) and each.dtype.kind == "O")
    return [set(map(type, each.flat)) - {type(None)} for each in of_objects]


def join(values: Sequence[Value]) -> Value:
    """The rows of `values`, which all have one layout."""
    data: list[Any] = [value.data for value in values]
    match first := values[0]:
        case ArrayValue():
            return ArrayValue(_concatenate(data))
        case Table():
            columns = zip(*(table.columns for table in data), strict=True)
            return first.with_parts(list(map(_concatenate, columns)), first.names)
        case DictValue():
            return DictValue({name: _concatenate([each[name] for each in data]) for name in data[0]})
    return ListValue([text for texts in data for text in texts])


def _concatenate(arrays: Sequence[Array]) -> Array:
    joined, dtype = np.concatenate(arrays), arrays[0].dtype
    return joined.view(dtype) if dtype.metadata else joined  # the mark of bfloat16 or of a zone


def bounds_of(values: Sequence[Value]) -> list[int]:
    """Where each one's rows start once they are joined, and where the last ends."""
    lengths = (next(iter((value.members() or {"": value}).values())).shape[0] for value in values)
    return list(accumulate(lengths, initial=0))


def cut(value: Value, bounds: Sequence[int]) -> list[Value]:
    """A copy of the rows between each two bounds. Raises unless every part ends at the last."""
    if isinstance(value, (Table, DictValue)):
        shares = zip(*(cut(part, bounds) for part in value.parts), strict=True)
        if isinstance(value, Table):
            return [Table(share, value.names) for share in shares]
        if type(value.held) in (dict, tuple) and value.held:  # a subclass could not be made again
            return [value_of(value.in_same_form(share)) for share in shares]
    elif value.shape[:1] == (bounds[-1],):
        if isinstance(value, Column):
            return [value.copy_between(start, end) for start, end in pairwise(bounds)]
        return [value_of(copy_rows(value.data, start, end)) for start, end in pairwise(bounds)]
    raise ValueError("the prediction does not split by rows")


def outline(value: Value) -> object:
    """A prediction's structure without its content."""
    if isinstance(value, DictValue):
        return value.in_same_form(map(outline, value.parts))
    return [value.shape[0], value.names] if isinstance(value, (Table, ListValue)) else value.shape
