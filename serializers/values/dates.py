"""Dates in their usual spellings. Which is the day and which the month is never guessed.

Patterns find the fields, and `datetime` knows the calendar. Ready-made parsers would lose information:
dateutil and pandas guess the order, and NumPy reads 20240229 as a year and wraps a time that does not fit.
"""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import datetime, timedelta, timezone, tzinfo
from fractions import Fraction
from functools import cache
from itertools import count
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from ..errors import Misfit, quote
from .zones import find_zone, in_zone, local_offset, name_of

_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {form: n for n, name in enumerate(_MONTH_NAMES.split(), 1) for form in (name, name[:3], name[:4])}
_TIME = (
    r"(?:(?:t|,? +)(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d{1,9}))?)?"
    r" ?(?P<half>[ap]m)? ?"
    r"(?:(?P<utc>z|utc|gmt)|(?P<sign>[+-])(?P<zone_hours>[01]\d):?(?P<zone_minutes>[0-5]\d)?)?)?"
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
_REMEDY = (
    "write YYYY-MM-DD, declare the column's format, or for CSV add dates=dmy or dates=mdy to Content-Type"
)
_NUMERAL = re.compile(r"-?\d{1,20}(?:[.,]\d{1,20})?", re.ASCII)
_DAY_AND_TIME = re.compile(r"(19|20)\d\d(0\d|1[0-2])[0-3]\d[0-2]\d[0-5]\d")
_NOT_A_TIME = -(2**63)
_EPOCH = datetime(1970, 1, 1)
_SECOND, _DAY = 10**9, 86400 * 10**9
_ONE_SECOND = timedelta(seconds=1)
_DECLARE = "declare the column's {} under handler.input.columns"

COUNTS = {"epoch_s": _SECOND, "epoch_ms": 10**6, "epoch_us": 1000, "epoch_ns": 1, "excel": _DAY}
"""The formats in which a date is a number, each with its unit in nanoseconds."""
ORDERS = ("dmy", "mdy")
AS_SENT = "as sent"
"""In place of a zone: the times keep the one that they came with."""

_Time = tuple[int, int | Literal["Z"] | None]
"""A clock's nanoseconds since 1970, and its offset from UTC in seconds if that was given.

Z is UTC too, but many clients write it for every time, so it does not show that a column has a zone.
"""


class _DateError(ValueError):
    """Its message is for the client, unlike those of `datetime`."""


def to_dates(
    items: list[Any], dtype: np.dtype[Any], format: str | None = None, zone: str | None = None
) -> NDArray[Any]:
    """`format` is strptime's, or one of `ORDERS` or `COUNTS`. With no `zone`, offsets are taken off.

    With no format, some date among `items` must show which is the day and which the month.
    """
    texts = items if set(map(type, items)) == {str} else list(map(_as_text, items, count()))
    ticks = dict.fromkeys(texts, _NOT_A_TIME)
    find_order = cache(lambda: format or _proven_order(ticks))
    per_tick = int(np.timedelta64(1, np.datetime_data(dtype)[0]) / np.timedelta64(1, "ns"))  # type: ignore[call-overload]
    local = find_zone(zone) if zone and zone != AS_SENT else None
    offsets: set[int | str | None] = set()
    for text in ticks:
        try:
            if (time := _read(text, format, find_order)) is None:
                continue
            nanoseconds, offset = time
            if offset not in offsets:
                offsets.add(offset)
                if zone == AS_SENT and len({0 if each == "Z" else each or 0 for each in offsets}) > 1:
                    problem = "expected one offset from UTC in a column that has no zone"
                    raise _DateError(f"{problem}: {_DECLARE.format('zone')}")
            if offset is None and local:
                offset = _offset_in(local, nanoseconds)
            if offset and offset != "Z":
                nanoseconds -= offset * _SECOND
            ticks[text], remainder = divmod(nanoseconds, per_tick)
            if remainder or abs(ticks[text]) >= 2**63:
                raise _DateError(f"expected a time that {dtype} can hold")
        except (ValueError, OverflowError) as error:
            problem = str(error) if isinstance(error, _DateError) else "expected a date that exists"
            raise Misfit("input.not_a_date", f"{problem}; found {quote(text)}", [texts.index(text)]) from None
    if zone == AS_SENT:
        sent = (timezone(timedelta(seconds=each)) for each in offsets if isinstance(each, int))
        zone = next(map(name_of, sent), None)
    return in_zone(np.array([ticks[text] for text in texts], np.int64).view(dtype), zone)


def read_dates(cells: list[str], dtype: str, order: str | None) -> NDArray[Any]:
    """For a decoder, whose `dtype` may name a zone as pandas' does: `datetime64[us, Europe/Paris]`."""
    unit, _, zone = dtype.removesuffix("]").partition(", ")
    return to_dates(cells, np.dtype(f"{unit}]"), order, zone or None)


def _as_text(item: object, index: int) -> str:
    if item is None or item != item:
        return ""
    if isinstance(item, bool) or not isinstance(item, (str, int, float)):
        raise Misfit("input.not_a_date", f"expected a date as text, found {quote(item)}", [index])
    return item if isinstance(item, str) else str(item).removesuffix(".0")


def orders_shown(texts: Iterable[str]) -> set[str]:
    """A number above 12 can only be a day."""
    matches = filter(None, (_EITHER_ORDER.match(text.strip()) for text in texts))
    pairs = {match.group("month", "day") for match in matches}
    return {order for pair in pairs for order, day in zip(ORDERS, pair, strict=True) if int(day) > 12}


def may_need_order(texts: Iterable[str]) -> bool:
    """Whether more dates like these may need an order. They may if all of these are missing."""
    dates = [text for text in map(str.strip, texts) if text.lower() not in _MISSING]
    return not dates or any(map(_EITHER_ORDER.match, dates))


def _proven_order(texts: Iterable[str]) -> str | None:
    """None if no date shows it, or if the dates disagree."""
    return orders.pop() if len(orders := orders_shown(texts)) == 1 else None


def _read(text: str, format: str | None, find_order: Callable[[], str | None]) -> _Time | None:
    """None for a missing date."""
    has_pattern = format and "%" in format
    if format and has_pattern:
        with suppress(ValueError):
            moment = datetime.strptime(text.strip(), format.strip())
            offset = moment.utcoffset()
            return _nanoseconds(
                moment.replace(tzinfo=None)
            ), None if offset is None else offset // _ONE_SECOND
    if _PLAIN_ISO.fullmatch(text):
        return _nanoseconds(datetime.fromisoformat(text.removesuffix("Z"))), "Z" if text[-1] == "Z" else None
    text = text.strip().lower()
    if text in _MISSING:
        return None
    if _NUMERAL.fullmatch(text) and (format in COUNTS or not (len(text) == 8 and text.isdigit())):
        return _from_count(text, format if format in COUNTS else None)
    for spelling in _SPELLINGS[:1] if has_pattern else _SPELLINGS:
        if match := spelling.fullmatch(text):
            break
    else:
        if has_pattern:
            raise _DateError(f"expected a date in the format {format} or in ISO 8601")
        raise _DateError("expected a date with a four-digit year, such as 2024-03-31")
    year, month, day = match.group("year", "month", "day")
    if spelling is _EITHER_ORDER and (order := find_order()) != "mdy":
        if order != "dmy" and int(month) != int(day):
            raise _DateError(f"cannot tell the day from the month: {_REMEDY}")
        month, day = day, month
    midnight = _nanoseconds(datetime(int(year), _MONTHS.get(month) or int(month), int(day)))
    return (midnight + _since_midnight(match), _offset(match)) if match["hour"] else (midnight, None)


def _from_count(text: str, format: str | None) -> _Time:
    """With no format, a number is milliseconds, as pandas writes them, unless it may well be another unit."""
    number = Fraction(text.replace(",", "."))
    if format == "excel":
        if number < 61:  # Excel counts a 29 February 1900
            raise _DateError("expected an Excel date serial from March 1900 on")
        return round((number - 25569) * 86400) * _SECOND, None
    if format is None:
        is_midnight = number % 86_400_000 == 0
        if abs(number) >= 10**13:
            raise _unknown_count("microseconds or nanoseconds since 1970", "epoch_us or epoch_ns")
        if 0 < number < 10**6:
            raise _unknown_count("an Excel date serial", "excel")
        if abs(number) < 10**10 and not is_midnight:
            raise _unknown_count("epoch seconds or milliseconds", "epoch_s or epoch_ms")
        if _DAY_AND_TIME.fullmatch(text) and not is_midnight:
            raise _unknown_count("a day and a time, or epoch milliseconds", "%Y%m%d%H%M or epoch_ms")
    # A float's last digits are noise, so a fraction is read to the microsecond.
    nanoseconds = number * COUNTS[format or "epoch_ms"]
    return int(nanoseconds if number.denominator == 1 else round(nanoseconds, -3)), "Z"


def _unknown_count(guess: str, formats: str) -> _DateError:
    cure = _DECLARE.format(f"format as {formats}")
    return _DateError(f"expected a date, and this number may be {guess}: write YYYY-MM-DD, or {cure}")


def _since_midnight(match: re.Match[str]) -> int:
    hour, half = int(match["hour"]), match["half"]
    minutes, seconds = int(match["minute"]), int(match["second"] or 0)
    if hour > (12 if half else 23) or minutes > 59 or seconds > 59:
        raise ValueError("no such time")
    if half:
        hour = hour % 12 + (12 if half == "pm" else 0)
    return ((hour * 60 + minutes) * 60 + seconds) * _SECOND + int((match["fraction"] or "").ljust(9, "0"))


def _offset(match: re.Match[str]) -> int | Literal["Z"] | None:
    if sign := match["sign"]:
        return int(sign + match["zone_hours"]) * 3600 + int(sign + (match["zone_minutes"] or "0")) * 60
    return "Z" if match["utc"] else None


def _offset_in(zone: tzinfo, nanoseconds: int) -> int:
    offset = local_offset(_EPOCH + timedelta(seconds=nanoseconds // _SECOND), zone)
    if offset is None:
        problem = f"this time is ambiguous or does not exist in {zone}, whose clocks change then"
        raise _DateError(f"{problem}: add its offset from UTC")
    return offset // _ONE_SECOND


def _nanoseconds(moment: datetime) -> int:
    since = moment - _EPOCH
    return (since.days * 86400 + since.seconds) * _SECOND + since.microseconds * 1000
