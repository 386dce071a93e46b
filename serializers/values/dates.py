"""Dates in their usual spellings. Which is the day and which the month is never guessed.

Patterns find the fields, and `datetime` knows the calendar. Ready-made parsers would lose information:
dateutil and pandas guess the order, and NumPy reads 20240229 as a year and wraps a time that does not fit.
"""

import re
from collections.abc import Callable, Iterable
from datetime import datetime
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import Misfit, quote

_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {form: n for n, name in enumerate(_MONTH_NAMES.split(), 1) for form in (name, name[:3], name[:4])}
_TIME = (
    r"(?:(?:t|,? +)(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d{1,9}))?)?"
    r" ?(?P<half>[ap]m)? ?(?:z|utc|gmt|(?P<sign>[+-])(?P<zone_hours>[01]\d):?(?P<zone_minutes>[0-5]\d)?)?)?"
)
_WEEKDAY = r"(?:[a-z]{3,9}, )?"
_SPELLINGS = [
    re.compile(date + _TIME, re.ASCII)
    for date in (
        r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)",
        r"(?P<year>\d{4})(?P<month>\d\d)(?P<day>\d\d)",
        r"(?P<month>\d\d?)[-/.] ?(?P<day>\d\d?)[-/.] ?(?P<year>\d{4})",
        _WEEKDAY + r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?[- ](?P<month>[a-z]+)\.?,?[- ](?P<year>\d{4})",
        _WEEKDAY + r"(?P<month>[a-z]+)\.? (?P<day>\d\d?)(?:st|nd|rd|th)?,? (?P<year>\d{4})",
    )
]
_EITHER_ORDER = _SPELLINGS[2]
# What `datetime.fromisoformat` reads alike on every version of Python.
_PLAIN_ISO = re.compile(r"\d{4}-\d\d-\d\d(?:[T ](?!24)\d\d:\d\d:\d\d(?:\.\d{3}|\.\d{6})?Z?)?", re.ASCII)
_MISSING = {"", "nat", "nan", "na", "n/a", "null", "none", "#n/a"}
_REMEDY = "write YYYY-MM-DD, or for CSV add dates=dmy or dates=mdy to Content-Type"
_NOT_A_TIME = -(2**63)
_EPOCH = datetime(1970, 1, 1)


class _DateError(ValueError):
    """Its message is for the client, unlike those of `datetime`."""


def to_dates(items: list[Any], dtype: np.dtype[Any], order: str | None = None) -> NDArray[Any]:
    """`order` is dmy or mdy. Without it, some date among `items` must show which of the two they are."""
    for index, item in enumerate(items):
        if not isinstance(item, str) and item is not None and item == item:
            raise Misfit("input.not_a_date", f"expected a date as text, found {quote(item)}", [index])
    texts = [item if isinstance(item, str) else "" for item in items]
    ticks = dict.fromkeys(texts, _NOT_A_TIME)
    find_order = cache(lambda: order or _proven_order(ticks))
    per_tick = int(np.timedelta64(1, np.datetime_data(dtype)[0]) / np.timedelta64(1, "ns"))  # type: ignore[call-overload]
    for text in ticks:
        try:
            if (nanoseconds := _read(text, find_order)) is not None:
                ticks[text], remainder = divmod(nanoseconds, per_tick)
                if remainder or abs(ticks[text]) >= 2**63:
                    raise _DateError(f"expected a time that {dtype} can hold")
        except ValueError as error:
            problem = error if isinstance(error, _DateError) else "expected a date that exists"
            raise Misfit("input.not_a_date", f"{problem}; found {quote(text)}", [texts.index(text)]) from None
    return np.array([ticks[text] for text in texts], np.int64).view(dtype)


def _proven_order(texts: Iterable[str]) -> str | None:
    """A number above 12 can only be a day. None if no date has one, or if the dates disagree."""
    matches = filter(None, (_EITHER_ORDER.match(text.strip()) for text in texts))
    pairs = {match.group("month", "day") for match in matches}
    day_first = any(int(first) > 12 for first, _ in pairs)
    month_first = any(int(second) > 12 for _, second in pairs)
    return None if day_first == month_first else "dmy" if day_first else "mdy"


def _read(text: str, find_order: Callable[[], str | None]) -> int | None:
    """Nanoseconds since 1970 in UTC, or None for a missing date."""
    if _PLAIN_ISO.fullmatch(text):
        return _nanoseconds(datetime.fromisoformat(text.removesuffix("Z")))
    text = text.strip().lower()
    if text in _MISSING:
        return None
    for spelling in _SPELLINGS:
        if match := spelling.fullmatch(text):
            break
    else:
        raise _DateError("expected a date with a four-digit year, such as 2024-03-31")
    year, month, day = match.group("year", "month", "day")
    if spelling is _EITHER_ORDER and (order := find_order()) != "mdy":
        if order is None and int(month) != int(day):
            raise _DateError(f"cannot tell the day from the month: {_REMEDY}")
        month, day = day, month
    midnight = _nanoseconds(datetime(int(year), _MONTHS.get(month) or int(month), int(day)))
    return midnight + _time_in_utc(match) if match["hour"] else midnight


def _time_in_utc(match: re.Match[str]) -> int:
    """Nanoseconds since midnight."""
    hour, half, sign = int(match["hour"]), match["half"], match["sign"]
    minutes, seconds = int(match["minute"]), int(match["second"] or 0)
    if hour > (12 if half else 23) or minutes > 59 or seconds > 59:
        raise ValueError("no such time")
    if half:
        hour = hour % 12 + (12 if half == "pm" else 0)
    if sign:
        hour -= int(sign + match["zone_hours"])
        minutes -= int(sign + (match["zone_minutes"] or "0"))
    return ((hour * 60 + minutes) * 60 + seconds) * 10**9 + int((match["fraction"] or "").ljust(9, "0"))


def _nanoseconds(moment: datetime) -> int:
    since = moment - _EPOCH
    return (since.days * 86400 + since.seconds) * 10**9 + since.microseconds * 1000
