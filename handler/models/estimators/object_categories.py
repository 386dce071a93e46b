"""Fitted categories that no format can send as they are: intervals, periods, durations, decimals, tuples."""

import math
import re
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from datetime import time, timedelta
from decimal import Decimal
from typing import Any

import numpy as np

from ....serializers.values.arrays import Array, is_missing

_INTERVAL = re.compile(r"([(\[])([^,]+),([^,]+)([)\]])")
_BRACKETS = {"right": "(]", "left": "[)", "both": "[]", "neither": "()"}


def is_object(category: object) -> bool:
    is_of_pandas = type(category).__name__ in ("Interval", "Period")
    return is_of_pandas or isinstance(category, (timedelta, time, Decimal, tuple))


def matched(cells: Array, categories: Sequence[object]) -> Array:
    """Each cell as the category that it spells. One that spells none is left for the model to judge."""
    known = {key: each for each in categories for key in _spellings(each)}
    known |= {each: each for each in categories}
    are_durations = any(isinstance(each, timedelta) for each in categories)

    def match(cell: Any) -> object:
        if is_missing(cell) or cell == "":
            return cell
        with suppress(ValueError, TypeError, OverflowError):
            if isinstance(cell, str) and cell in known:
                return known[cell]
            key = _duration(cell) if are_durations else _key(cell)
            return known.get(key, key if are_durations else str(cell))
        return str(cell)

    if cells.dtype.kind == "m":
        import pandas

        return np.fromiter(pandas.TimedeltaIndex(cells), object, len(cells))
    return np.fromiter(map(match, cells.tolist()), object, len(cells))


def _spellings(category: Any) -> Iterator[Hashable]:
    """How `to_csv`, `to_json` and Parquet write it, in the form that `_key` gives."""
    yield str(category)
    if isinstance(category, Decimal):
        yield float(category)
    elif hasattr(category, "ordinal"):
        yield category.ordinal
        if str(category).isdigit():  # a year, which CSV reads as a number
            yield int(str(category))
    elif hasattr(category, "closed"):
        for brackets in (_BRACKETS[category.closed], None):
            yield brackets, category.left, category.right


def _key(cell: Any) -> Any:
    if isinstance(cell, dict):  # JSON has null for infinity
        left, right = cell.get("left", ""), cell.get("right", "")
        ends = -math.inf if left is None else left, math.inf if right is None else right
        return _BRACKETS.get(cell.get("closed", "")), *ends
    if isinstance(cell, list):
        return tuple(map(_tupled, cell))
    if not isinstance(cell, str):
        return cell
    if interval := _INTERVAL.fullmatch(cell.strip()):
        return interval[1] + interval[4], float(interval[2]), float(interval[3])
    return time.fromisoformat(cell) if ":" in cell else float(cell)


def _tupled(item: object) -> object:
    return tuple(map(_tupled, item)) if isinstance(item, list) else item


def _duration(cell: Any) -> object:
    """A number is milliseconds, as `to_json` writes them."""
    import pandas

    return pandas.Timedelta(cell, "ms") if isinstance(cell, (int, float)) else pandas.Timedelta(cell)
