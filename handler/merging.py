"""One forward pass for several requests."""

from collections.abc import Hashable, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from ..serializers.predictions import to_value
from ..serializers.table import Table
from .call import Call
from .models.base import Input, Model

Group = list[tuple[Call, Any]]
"""Calls, each with its input in the form that can be joined."""


def compatible(calls: Sequence[Call], model: Model) -> list[Group]:
    groups: dict[Hashable, Group] = {}
    for call in calls:
        given = None if call.input is None or call.input.params else model.for_merging(call.input)
        layout = given and _layout(given.value)
        groups.setdefault((given.origin, layout) if given and layout else id(call), []).append((call, given))
    return list(groups.values())


def predict_merged(group: Group, model: Model, keep_native: bool) -> bool:
    """Give each call its prediction. If that fails, they must go one by one to find the guilty one."""
    values = [given.value for _, given in group]
    try:
        whole = model.predict(Input(_join(values), group[0][1].origin))
        bounds = list(accumulate(map(_length, values), initial=0))
        predictions = _split(whole if keep_native else to_value(whole), bounds)
    except BaseException:
        return False
    for (call, _), prediction in zip(group, predictions, strict=True):
        call.prediction = prediction
    return True


def _layout(value: Any) -> Hashable | None:
    """What two values must share to be joined by rows, or None if this one has no rows."""
    if isinstance(value, np.ndarray):
        return (value.dtype, bool(value.dtype.metadata), value.shape[1:]) if value.ndim else None
    if isinstance(value, Table):
        return tuple(value.labels), value.names is None, tuple(column.dtype for column in value.columns)
    if isinstance(value, dict) and all(isinstance(item, np.ndarray) and item.ndim for item in value.values()):
        is_even = len({len(item) for item in value.values()}) == 1
        return tuple((name, _layout(item)) for name, item in value.items()) if is_even else None
    return "text" if isinstance(value, list) and set(map(type, value)) == {str} else None


def _length(value: Any) -> int:
    return len(next(iter(value.values())) if isinstance(value, dict) else value)


def _join(values: list[Any]) -> Any:
    first = values[0]
    if isinstance(first, Table):
        return Table(
            [_join(list(each)) for each in zip(*(table.columns for table in values), strict=True)],
            first.names,
        )
    if isinstance(first, dict):
        return {name: _join([value[name] for value in values]) for name in first}
    if isinstance(first, list):
        return [item for value in values for item in value]
    joined = np.concatenate(values)
    return joined.view(first.dtype) if first.dtype.metadata else joined


def _split(whole: Any, bounds: list[int]) -> list[Any]:
    """Raises unless every part of `whole` has one row for each row that went in."""
    if isinstance(whole, Table):
        return [Table(list(columns), whole.names) for columns in _split(tuple(whole.columns), bounds)]
    if type(whole) is dict:
        return [dict(zip(whole, parts, strict=True)) for parts in _split(tuple(whole.values()), bounds)]
    if type(whole) is tuple and whole:
        return list(zip(*(_split(part, bounds) for part in whole), strict=True))
    rows = bounds[-1]
    # A list of outputs, each with all the rows, may be as long as the rows by chance.
    is_rows = type(whole) is list and not any(getattr(item, "shape", ())[:1] == (rows,) for item in whole)
    if not (is_rows or hasattr(whole, "shape")) or len(whole) != rows:
        raise ValueError("the prediction does not split by rows")
    return [whole[start:end] for start, end in pairwise(bounds)]
