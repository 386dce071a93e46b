"""Dates in their usual spellings. Which is the day and which the month is never guessed."""

import re
from datetime import datetime, timedelta
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .errors import Misfit, quote

_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {form: n for n, name in enumerate(_MONTH_NAMES.split(), 1) for form in (name, name[:3], name[:4])}
_TIME = (
    r"(?:(?:t|,? +)(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d{1,9}))?)?"
    r" ?(?P<half>[ap]m)? ?(?:z|utc|gmt|(?P<sign>[+-])(?P<zone_hours>[01]\d):?(?P<zone_minutes>[0-5]\d)?)?)?"
)
_SPELLINGS = [
    re.compile(date + _TIME, re.ASCII)
    for date in (
        r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)",
        r"(?P<year>\d{4})(?P<month>\d\d)(?P<day>\d\d)",
        r"(?P<first>\d\d?)[-/.] ?(?P<other>\d\d?)[-/.] ?(?P<year>\d{4})",
        r"(?:[a-z]{3,9}, )?(?P<day>\d\d?)(?:st|nd|rd|th|\.)?[- ](?P<month>[a-z]+)\.?,?[- ](?P<year>\d{4})",
        r"(?:[a-z]{3,9}, )?(?P<month>[a-z]+)\.? (?P<day>\d\d?)(?:st|nd|rd|th)?,? (?P<year>\d{4})",
    )
]
_MISSING = {"", "nat", "nan", "na", "n/a", "null", "none", "#n/a"}
_REMEDY = "write YYYY-MM-DD, or for CSV add dates=dmy or dates=mdy to Content-Type"
_EPOCH = datetime(1970, 1, 1)
_NOT_A_TIME = np.iinfo(np.int64).min


def to_dates(items: list[Any], dtype: np.dtype[Any], order: str | None = None) -> NDArray[Any]:
    """`order` is dmy or mdy. Without it, some date among `items` must show which of the two they are."""
    for index, item in enumerate(items):
        if not isinstance(item, str) and item is not None and item == item:
            raise Misfit("input.not_a_date", f"expected a date as text, found {quote(item)}", [index])
    texts = [item if isinstance(item, str) else "" for item in items]
    parts = {}
    for text in dict.fromkeys(texts):
        if (spelled := text.strip().lower()) not in _MISSING:
            parts[text] = _split(spelled)
            if parts[text] is None:  # no need to read the others
                parts = {text: None}
                break
    order = order or _proven_order([each for each in parts.values() if each and each.get("first")])
    per_tick = int(np.timedelta64(1, np.datetime_data(dtype)[0]) / np.timedelta64(1, "ns"))  # type: ignore[call-overload]
    ticks = {}
    for text, fields in parts.items():
        try:
            ticks[text], rest = divmod(_nanoseconds(fields, order), per_tick)
            if rest or abs(ticks[text]) >= 2**63:
                raise ValueError(f"expected a time that {dtype} can hold")
        except ValueError as error:
            raise Misfit("input.not_a_date", f"{error}; found {quote(text)}", [texts.index(text)]) from None
    return np.array([ticks.get(text, _NOT_A_TIME) for text in texts], np.int64).view(dtype)


def _split(text: str) -> dict[str, Any] | None:
    for spelling in _SPELLINGS:
        if match := spelling.fullmatch(text):
            return match.groupdict()
    return None


def _proven_order(dates: list[dict[str, Any]]) -> str | None:
    day_first, month_first = (any(int(date[key]) > 12 for date in dates) for key in ("first", "other"))
    return None if day_first == month_first else "dmy" if day_first else "mdy"


def _nanoseconds(fields: dict[str, Any] | None, order: str | None) -> int:
    if fields is None:
        raise ValueError("expected a date with a four-digit year, such as 2024-03-31")
    day, month = fields.get("day"), fields.get("month")
    if day is None or month is None:
        day, month = fields["first"], fields["other"]
        if order is None and int(day) != int(month):
            raise ValueError(f"cannot tell the day from the month: {_REMEDY}")
        day, month = (month, day) if order == "mdy" else (day, month)
    hour, minute, second, zone_hours, zone_minutes = (
        int(fields[key] or 0) for key in ("hour", "minute", "second", "zone_hours", "zone_minutes")
    )
    if fields["half"]:
        hour = hour % 12 + (12 if fields["half"] == "pm" else 0) if hour <= 12 else 24
    try:
        local = datetime(
            int(fields["year"]), _MONTHS.get(month) or int(month), int(day), hour, minute, second
        )
    except ValueError:
        raise ValueError("expected a date that exists") from None
    zone = timedelta(hours=zone_hours, minutes=zone_minutes) * (-1 if fields["sign"] == "-" else 1)
    return (local - _EPOCH - zone) // timedelta(seconds=1) * 10**9 + int(
        (fields["fraction"] or "").ljust(9, "0")
    )
