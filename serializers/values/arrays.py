"""Nested lists to arrays, and casts that lose nothing silently."""

import math
import re
from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import Misfit, Step, quote
from .dates import AS_SENT, to_dates
from .zones import in_zone, zone_of

Array = NDArray[Any]
Path = Sequence[Step]

MAX_DIMENSIONS = 32
# From this magnitude on, float64 cannot hold every integer.
EXACT_INTEGERS = 2**53
_BFLOAT16_OVERFLOW = float.fromhex("0x1.ffp127")
# NumPy has no bfloat16. It is held as float32 with this mark in the dtype, until it becomes a tensor.
BFLOAT16 = np.dtype(np.float32, metadata={"bfloat16": True})
_SMALL = 10_000  # elements; BLAS uses one thread up to this size
_NUMBERS = {int, float, bool, type(None)}
# The dtype of a column whose items are all of one type.
_ALIKE: dict[type, np.dtype[Any]] = {
    bool: np.dtype(bool),
    int: np.dtype(np.int64),
    float: np.dtype(np.float64),
    str: np.dtype(object),
}
_NUMERAL = re.compile(r" *[+-]?(?:(\d{1,400})|(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?) *", re.ASCII)


def to_array(value: Any, path: Path = ()) -> Array:
    """A rectangular array. What no numeric dtype holds exactly is kept as objects, for `cast` to judge."""
    if isinstance(value, np.ndarray):
        return value
    if type(value) is list and value and type(value[0]) in _ALIKE:
        return to_column(value)
    shape: list[int] = []
    level = [value]
    while level and isinstance(level[0], (list, np.ndarray)):
        kinds = set(map(type, level))
        if np.ndarray in kinds:
            level = [item.tolist() if isinstance(item, np.ndarray) else item for item in level]
            continue
        width = len(level[0])
        if kinds != {list} or set(map(len, level)) != {width}:
            raise _ragged(level, width, shape, path)
        shape.append(width)
        if len(shape) > MAX_DIMENSIONS:
            raise Misfit("input.shape", f"expected at most {MAX_DIMENSIONS} dimensions", path)
        level = level[0] if len(level) == 1 else list(chain.from_iterable(level))
    return to_column(level).reshape(shape)


def to_column(items: Sequence[Any]) -> Array:
    """A flat array of `items`. Among numbers, `None` is NaN."""
    kinds = set(map(type, items))
    try:
        if len(kinds) == 1 and (dtype := _ALIKE.get(type(items[0]))) is not None:
            return np.fromiter(items, dtype, len(items))
        if kinds and kinds <= {int, bool}:
            return np.array(items, dtype=np.int64)
        if kinds <= _NUMBERS and kinds != {type(None)}:
            array = np.array(items, dtype=np.float64)
            if int not in kinds or not (abs(array) >= EXACT_INTEGERS).any():
                return array
    except OverflowError:
        pass
    return np.fromiter(items, dtype=object, count=len(items))


def _ragged(level: list[Any], width: int, shape: list[int], path: Path) -> Misfit:
    index = [type(item) is list and len(item) == width for item in level].index(False)
    item = level[index]
    found = len(item) if type(item) is list else f"the value {quote(item)}"
    problem = f"expected a list of {width} items, like the first, found {found}"
    return Misfit("input.ragged", problem, _path_to(index, shape, path))


def cast(array: Array, dtype: str | np.dtype[Any], path: Path = ()) -> Array:
    """`array` as `dtype`. Floats may be rounded, and numbers in quotes are read. Any loss is a `Misfit`."""
    if isinstance(dtype, str) and dtype == "bfloat16":
        array = cast(array, "float32", path)
        too_large = np.isfinite(array) & (abs(array) >= _BFLOAT16_OVERFLOW)
        _refuse(array, too_large, path, "input.out_of_range", "a number that bfloat16 can hold")
        return array.view(BFLOAT16)
    target = np.dtype(dtype)
    if array.dtype == target:
        return in_zone(array, None) if target.kind == "M" else array
    if target.kind == "U":
        return _to_text(array, path)
    if target.kind == "M":
        return cast_dates(array, target, path)
    if array.dtype.kind == "O":
        return _from_objects(array, target, path, reads_quoted=True)
    if array.dtype.kind not in "biuf":
        _refuse(array, np.ones(array.shape, bool), path, "input.not_a_number", "a number")
        return np.empty(array.shape, target)
    return _to_float(array, target, path) if target.kind in "fc" else _to_integer(array, target, path)


def to_numbers(array: Array, path: Path = ()) -> Array:
    """`array` in a numeric dtype, its own if it has one. Unlike `cast`, it refuses numbers in quotes."""
    if array.dtype.kind == "O":
        return _from_objects(array, np.dtype("float64"), path)
    return array if array.dtype.kind in "biufc" else cast(array, "float64", path)


def stack(arrays: Sequence[Array], axis: int) -> Array:
    """As NumPy's, but it keeps the mark of bfloat16."""
    stacked = np.stack(arrays, axis=axis)
    return stacked.view(BFLOAT16) if arrays[0].dtype.metadata and stacked.dtype == BFLOAT16 else stacked


def is_below(array: Array, bound: float) -> bool:
    """True only if every magnitude in this float64 array is below `bound`. NaN is not."""
    if array.size <= _SMALL:  # one call instead of two
        return bool(np.vdot(array, array) < bound * bound)
    return bool(-bound < array.min() and array.max() < bound)


def _to_float(array: Array, target: np.dtype[Any], path: Path) -> Array:
    if array.dtype.kind != "f" and target.itemsize > 2:  # no integer is too large
        return array.astype(target, order="C")
    if array.size <= _SMALL and (array.dtype.char, target.char) == ("d", "f") and is_below(array, 1e38):
        return array.astype(target, order="C")  # errstate would cost more than the cast
    try:
        with np.errstate(all="ignore", over="raise"):
            return array.astype(target, order="C")
    except FloatingPointError:
        with np.errstate(all="ignore"):
            result = array.astype(target, order="C")
        overflowed = np.isinf(result) & np.isfinite(array)
        _refuse(array, overflowed, path, "input.out_of_range", f"a number that {target} can hold")
        return result


def _to_integer(array: Array, target: np.dtype[Any], path: Path) -> Array:
    low, high = _range(target)
    if array.dtype.kind == "f":
        with np.errstate(all="ignore"):
            array = array.astype(np.result_type(array, np.float64), copy=False)
            broken = ~np.isfinite(array) | (array != np.trunc(array))
        _refuse(array, broken, path, "input.not_an_integer", f"an integer ({target})")
        if high > EXACT_INTEGERS:
            expected = f"{target} written as an integer, since a float this large may have been rounded"
            _refuse(array, abs(array) >= EXACT_INTEGERS, path, "input.out_of_range", expected)
    if array.size and not low <= int(array.min()) <= int(array.max()) <= high:
        outside = (array < low) | (array > high)
        _refuse(array, outside, path, "input.out_of_range", f"{low} to {high} ({target})")
    return array.astype(target, order="C")


def _number_in(item: object) -> object:
    if not isinstance(item, str) or not (numeral := _NUMERAL.fullmatch(item)):
        return item
    return int(item) if numeral[1] else item if math.isinf(float(item)) else float(item)


def _from_objects(array: Array, target: np.dtype[Any], path: Path, reads_quoted: bool = False) -> Array:
    items = array.ravel().tolist()
    if others := set(map(type, items)) - _NUMBERS:
        bad = np.fromiter(map(others.__contains__, map(type, items)), dtype=bool, count=len(items))
        for index in np.flatnonzero(bad).tolist() if reads_quoted else ():
            items[index] = _number_in(items[index])
            if type(items[index]) not in _NUMBERS:
                break
            bad[index] = False
        _refuse(array, bad, path, "input.not_a_number", "a number")
        array = np.fromiter(items, dtype=object, count=len(items)).reshape(array.shape)
    if target.kind in "fc":
        try:
            return cast(np.array(items, np.float64).reshape(array.shape), target, path)
        except OverflowError:
            low, high = -(2**1023), 2**1023
    else:
        # Check the floats separately, so that no integer is rounded by passing through a float.
        floats = [0 if type(item) is int else item for item in items]
        cast(np.array(floats, np.float64).reshape(array.shape), target, path)
        low, high = _range(target)
    expected = f"a number that {target} can hold"
    _refuse_first(
        array, lambda n: type(n) is int and not low <= n <= high, path, "input.out_of_range", expected
    )
    return np.array(list(map(int, items)), target).reshape(array.shape)


def _to_text(array: Array, path: Path) -> Array:
    """Text is held as objects: a fixed-width array would pad every cell to the longest."""
    array = array.astype(object, copy=False)
    kinds = list(map(type, array.ravel().tolist()))
    others = set(kinds) - {str, type(None)}
    if others and (others != {float} or kinds.count(float) != np.count_nonzero(array != array)):
        _refuse_first(array, _is_not_text, path, "input.not_text", "text")
    return array


def cast_dates(
    array: Array, target: np.dtype[Any], path: Path, format: str | None = None, zone: str | None = None
) -> Array:
    """`format` and `zone` are those of `to_dates`."""
    if array.dtype.kind == "M":
        sent = zone_of(array)
        if sent or zone in (None, AS_SENT):
            dates = array.astype(target)
            changed = (dates.astype(array.dtype) != array) & ~np.isnat(array)
            _refuse(array, changed, path, "input.not_a_date", f"a time that {target} can hold")
            return in_zone(dates, sent if zone == AS_SENT else zone)
        array, format = np.datetime_as_string(array), None  # clocks, which are local to the zone
    try:
        return to_dates(array.ravel().tolist(), target, format, zone).reshape(array.shape)
    except Misfit as misfit:
        raise Misfit(misfit.type, misfit.problem, _path_to(int(misfit.path[0]), array.shape, path)) from None


def _is_not_text(item: object) -> bool:
    return not isinstance(item, str) and not is_missing(item)


def are_texts(column: Array) -> bool:
    """Whether a flat array holds only text, none of it empty. Such a column needs no cast and has no gap."""
    return column.dtype.hasobject and set(map(type, cells := column.tolist())) == {str} and all(cells)


def is_missing(item: object) -> bool:
    return item is None or (isinstance(item, float) and math.isnan(item))


def _range(target: np.dtype[Any]) -> tuple[int, int]:
    return (0, 1) if target.kind == "b" else (np.iinfo(target).min, np.iinfo(target).max)


def _refuse_first(array: Array, is_bad: Callable[[Any], bool], path: Path, type: str, expected: str) -> None:
    bad = np.fromiter(map(is_bad, array.ravel().tolist()), dtype=bool, count=array.size)
    _refuse(array, bad, path, type, expected)


def _refuse(array: Array, bad: Array, path: Path, type: str, expected: str) -> None:
    if bad.any():
        index = int(bad.argmax())
        item = array.item(index)
        found = "a missing value (null, NaN or an empty cell)" if is_missing(item) else quote(item)
        raise Misfit(type, f"expected {expected}, found {found}", _path_to(index, array.shape, path))


def _path_to(index: int, shape: Sequence[int], path: Path) -> Path:
    return (*path, *map(int, np.unravel_index(index, shape))) if shape else path
