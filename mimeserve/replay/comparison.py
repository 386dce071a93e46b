"""How two replies differ. Finite floats are compared with a tolerance, and all else must be equal."""

import math
import re
import sys
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import NamedTuple

import numpy as np

from ..serializers.errors import json_path, quote, quote_all
from ..serializers.media import parse_media_type
from .records import Answer
from .replies import Float64, Numeral, read_reply

# How far a float may move by rounding alone.
FLOAT32_RTOL = 1e-6
FLOAT64_RTOL = 1e-14

Steps = tuple[int | str, ...]
_NUMBERS = (Numeral, float)
_LARGEST_ID = 2**64
_WIDTH = re.compile(r"(?<=[a-z])\d+|half|large_|\bu(?=int)")


class Difference(NamedTuple):
    kind: str
    place: str
    old: str
    new: str


@dataclass
class Comparison:
    """Compares one pair of replies, and keeps the largest errors that it meets."""

    rtol: float | None
    """None picks the tolerance for each pair of floats, by their precision."""
    atol: float
    finds_order: bool = True
    is_printed: bool = True
    """Whether the numbers are text, which may have fewer digits than their values."""
    absolute_error: float = 0
    relative_error: float = 0
    note: str = ""
    """A change that is worth reporting, but does not fail the replay."""
    ambiguities: dict[str, Difference] = field(default_factory=dict)
    """The first example of each kind of change that may or may not be harmless."""

    def compare_answers(self, old: Answer, new: Answer) -> Iterator[Difference]:
        if new.status != old.status and (old.status or not is_success(new)):
            yield Difference("status", "", _outcome(old), _outcome(new))
            return
        old_type, new_type = old.content_type, new.content_type
        if not old_type:  # as from TorchServe's own handlers, which write JSON
            old_type = new_type = new_type or "application/json"
            self.note = "the old reply names no type"
        if parse_media_type(old_type).name != parse_media_type(new_type).name:
            yield Difference("content type", "", quote(old_type), quote(new_type))
        elif (old_type, old.body) != (new_type, new.body):
            old_dtypes: list[str] = []
            new_dtypes: list[str] = []
            # One separator is taken for both, so that a changed one shows.
            mark = ";" if all(b";" in body and b"," not in body for body in (old.body, new.body)) else ","
            before = read_reply(old.body, old_type, old_dtypes, mark)
            after = read_reply(new.body, new_type, new_dtypes, mark)
            self.is_printed = not (old_dtypes and new_dtypes)
            if isinstance(before, bytes) or isinstance(after, bytes):
                before, after = old.body, new.body
            elif sorted(map(_any_width, old_dtypes)) != sorted(map(_any_width, new_dtypes)):
                self.ambiguities["dtype"] = Difference(
                    "dtype", "", quote_all(old_dtypes), quote_all(new_dtypes)
                )
            elif sorted(old_dtypes) != sorted(new_dtypes):
                self.note = "the numbers are stored in another dtype"
            yield from self._compare_values(before, after, ())

    def _compare_values(self, old: object, new: object, path: Steps) -> Iterator[Difference]:
        if isinstance(old, list) and isinstance(new, list):
            if len(old) == len(new):
                yield from self._compare_items(old, new, range(len(old)), path)
            else:
                kind, unit = ("shape", "item") if _is_in_a_row(path) else ("row count", "row")
                yield Difference(kind, json_path(path), _counted(old, unit), _counted(new, unit))
        elif isinstance(old, dict) and isinstance(new, dict):
            if old.keys() != new.keys():
                yield Difference("names", json_path(path), _own_keys(old, new), _own_keys(new, old))
            keys = [key for key in old if key in new]
            yield from self._compare_items([old[key] for key in keys], [new[key] for key in keys], keys, path)
        elif changed := self._kind_of_change(old, new):
            yield _shown(changed, path, old, new)
        elif isinstance(old, _NUMBERS) and isinstance(new, _NUMBERS) and repr(old) != repr(new):
            if _may_be_two_ids(old, new):
                self.ambiguities.setdefault("whole number", _shown("whole number", path, old, new))
            elif old == new and _is_respelled(old, new):
                self.note = "a CSV number has other digits, which matters only if it is a label"

    def _compare_items(
        self, old: list[object], new: list[object], steps: Sequence[int | str], path: Steps
    ) -> Iterator[Difference]:
        firsts: dict[str, Difference] = {}
        for step, before, after in zip(steps, old, new, strict=True):
            for difference in self._compare_values(before, after, (*path, step)):
                firsts.setdefault(difference.kind, difference)
        if firsts and self.finds_order and self._is_reordered(old, new):
            kind = "row order" if isinstance(steps, range) and not _is_in_a_row(path) else "column order"
            yield next(iter(firsts.values()))._replace(kind=kind)
        else:
            yield from firsts.values()

    def _is_reordered(self, old: list[object], new: list[object]) -> bool:
        """Whether two lists that differ hold the same items in another order."""
        trial = Comparison(self.rtol, self.atol, finds_order=False, is_printed=self.is_printed)
        pairs = zip(sorted(old, key=_rank), sorted(new, key=_rank), strict=True)
        return not any(any(trial._compare_values(before, after, ())) for before, after in pairs)

    def _kind_of_change(self, old: object, new: object) -> str | None:
        if isinstance(old, list) or isinstance(new, list):
            return "shape"
        is_float64 = type(old) is type(new) is Float64
        old, new = (float(each) if isinstance(each, Float64) else each for each in (old, new))
        if _is_missing(old) or _is_missing(new):
            return None if _is_missing(old) and _is_missing(new) and type(old) is type(new) else "missing"
        if isinstance(old, _NUMBERS) and isinstance(new, _NUMBERS) and type(old) is not type(new):
            if old % 1 == new % 1 == 0 or max(abs(old), abs(new)) > 2**53:  # they may be ids
                return None if old == new else "label"
            old, new = float(old), float(new)
        if type(old) is not type(new):
            return "type"
        if old == new:
            return None
        if not (isinstance(old, float) and isinstance(new, float)):
            return "bytes" if isinstance(old, bytes) else "label"
        if not math.isfinite(error := abs(new - old)):
            return "number"
        self.absolute_error = max(self.absolute_error, error)
        if old:
            self.relative_error = max(self.relative_error, min(error / abs(old), sys.float_info.max))
        return None if error <= self.atol + self._rtol_of(old, new, is_float64) * abs(old) else "number"

    def _rtol_of(self, old: float, new: float, is_float64: bool) -> float:
        if self.rtol is not None:
            return self.rtol
        is_narrow = not is_float64 and all(_is_float32(each, self.is_printed) for each in (old, new))
        return FLOAT32_RTOL if is_narrow else FLOAT64_RTOL


def _is_float32(number: float, is_printed: bool) -> bool:
    """Whether it is a float32, or with `is_printed`, a float32 rounded to any number of digits."""
    with np.errstate(over="ignore", under="ignore"):
        nearest = np.float32(number)
    if (exact := float(nearest)) == number:
        return True
    if not is_printed:
        return False
    digits = len("".join(map(str, Decimal(repr(float(number))).as_tuple().digits)).rstrip("0"))
    return number in (float(f"{exact:.{digits}g}"), float(np.format_float_scientific(nearest)))


def _may_be_two_ids(old: float, new: float) -> bool:
    """Whether two numbers within the tolerance are unequal whole numbers, which may be ids."""
    if not old % 1 == new % 1 == 0:
        return False
    if _is_like_a_label(old) and _is_like_a_label(new):  # a cell may have more digits than a float holds
        return Decimal(repr(old)) != Decimal(repr(new))
    return old != new and abs(old) < _LARGEST_ID


def _is_respelled(old: float, new: float) -> bool:
    is_same_text = repr(old).lstrip("-") == repr(new).lstrip("-")
    return not is_same_text and _is_like_a_label(old) and _is_like_a_label(new)


def _is_like_a_label(number: float) -> bool:
    """Whether it may be a code such as 1.10: no exponent, and fewer than the six decimals of C's %f."""
    return bool(re.fullmatch(r"-?\d+(\.\d{1,5})?", repr(number)))


def _any_width(dtype: str) -> str:
    return _WIDTH.sub("", dtype).replace("double", "float")


def is_success(answer: Answer) -> bool:
    return answer.status is None or 200 <= answer.status < 300


def _outcome(answer: Answer) -> str:
    if is_success(answer):
        return str(answer.status or "a reply")
    return f"{answer.status} {answer.body[:300].decode(errors='replace')!r}"


def _counted(items: list[object], unit: str) -> str:
    """The length and the first item, which reveals an added header row or another separator."""
    count = f"{len(items):,} {unit}{'s' * (len(items) != 1)}"
    return f"{count}, starting with {quote(items[0])}" if items else count


def _own_keys(keys: Iterable[object], others: Container[object]) -> str:
    return f"keys that only it has: {quote_all(key for key in keys if key not in others)}"


def _is_in_a_row(path: Steps) -> bool:
    """Whether the path leads into a row. The outermost list holds the rows, even inside an envelope."""
    return any(isinstance(step, int) for step in path)


def _is_missing(value: object) -> bool:
    return value is None or (isinstance(value, float) and math.isnan(value))


def _rank(value: object) -> tuple[object, ...]:
    """An order for values of any type, in which close floats lie together."""
    if isinstance(value, dict):
        return 0, sorted((str(key), _rank(item)) for key, item in value.items())
    if isinstance(value, list):
        return 1, list(map(_rank, value))
    return (2, value) if isinstance(value, _NUMBERS) and not _is_missing(value) else (3, repr(value))


def _shown(kind: str, path: Steps, old: object, new: object) -> Difference:
    place = json_path(path)
    if isinstance(old, (str, bytes)) and isinstance(new, type(old)) and max(len(old), len(new)) > 50:
        unequal = (index for index, (a, b) in enumerate(zip(old, new, strict=False)) if a != b)
        start = next(unequal, min(len(old), len(new)))
        place, old, new = f"{place}, from offset {start}", old[start : start + 40], new[start : start + 40]
    return Difference(kind, place, quote(old), quote(new))
