"""Copies of a prediction's rows that share no memory with its other rows.

A view keeps its whole buffer, which `torch.save`, `pickle` and Arrow's writers may write out.
Whatever is not known to be free of that raises `TypeError`.
"""

import datetime
import enum
import numbers
import uuid
from typing import Any

import numpy as np

from .arrays import Array
from .base import SCALARS

_TIMES = (datetime.date, datetime.time, datetime.timedelta, np.datetime64)
_IMMUTABLE = (str, bytes, numbers.Number, np.bool_, enum.Enum, uuid.UUID, *_TIMES)


def copy_rows(data: Any, start: int, end: int) -> Any:
    """The rows, in the kind of object that a prediction for them alone would be."""
    if isinstance(data, (np.ndarray, list)) or hasattr(data, "detach"):
        return copy_of(data[start:end])
    match type(data).__module__.partition(".")[0]:
        case "pandas":
            return _of_pandas(data, start, end)
        case "pyarrow":
            return data.take(np.arange(start, end))
        case "polars":
            return _of_polars(data[start:end])
        case "scipy":
            return data[start:end].copy()
    raise TypeError(f"the rows of a {type(data).__name__} cannot be copied")


def copy_of(data: Any) -> Any:
    if type(data) in SCALARS:
        return data
    if isinstance(data, np.ndarray):
        return _of_objects(data) if data.dtype.hasobject else data.copy(order="K")
    if hasattr(data, "detach"):
        return data.clone()
    if type(data) in (list, tuple):
        return type(data)(data if SCALARS.issuperset(map(type, data)) else map(copy_of, data))
    if type(data) is dict:
        return {key: copy_of(item) for key, item in data.items()}
    if isinstance(data, _IMMUTABLE) or type(data).__name__ == "NAType":
        return data
    raise TypeError(f"a {type(data).__name__} may hold more than its own row")


def _of_objects(array: Array) -> Array:
    if array.dtype.names:
        raise TypeError("records with objects may hold more than their own row")
    copy = array.copy(order="K")
    if not SCALARS.issuperset(map(type, array.flat)):
        for place, cell in np.ndenumerate(array):
            copy[place] = copy_of(cell)
    return copy


def _of_pandas(data: Any, start: int, end: int) -> Any:
    rows = data.take(np.arange(start, end))  # `copy` would leave a column in Arrow's memory as it is
    if not hasattr(data, "iloc"):
        return rows
    index = data.index
    are_row_numbers = index.name is None and index.dtype.kind in "iu"
    if data.attrs or index.nlevels > 1 or (are_row_numbers and (index != np.arange(len(index))).any()):
        raise TypeError("its index or its attributes may tell of other rows")
    if are_row_numbers:
        rows = rows.reset_index(drop=True)
    if rows.ndim == 1 and rows.dtype == object:
        return type(rows)(_of_objects(rows.to_numpy()), rows.index, object, rows.name)
    for place in np.flatnonzero(rows.dtypes == "object") if rows.ndim == 2 else ():
        column = rows.iloc[:, place]
        rows.isetitem(place, type(column)(_of_objects(column.to_numpy()), rows.index, object))
    return rows


def _of_polars(rows: Any) -> Any:
    if rows.dtype.is_numeric() or rows.dtype.is_temporal():
        return rows.gather(np.arange(len(rows)))
    return type(rows)(rows.name, copy_of(rows.to_list()), rows.dtype)  # gather() would share text buffers
