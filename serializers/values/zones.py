"""Time zones. NumPy has none, so times in a zone are held in UTC, with its name as a mark in the dtype."""

import re
from datetime import datetime, timedelta, timezone, tzinfo
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray

_OFFSET = re.compile(r"([+-])(\d\d):([0-5]\d)", re.ASCII)


def find_zone(name: str) -> tzinfo:
    """The zone of a name such as Europe/Paris or +02:00. Raises `ValueError` if there is none."""
    if offset := _OFFSET.fullmatch(name):
        sign, hours, minutes = offset.groups()
        return timezone(timedelta(hours=int(sign + hours), minutes=int(sign + minutes)))
    try:
        return timezone.utc if name == "UTC" else ZoneInfo(name)
    except (KeyError, OSError):
        raise ValueError(f"there is no time zone {name!r}") from None


def name_of(zone: tzinfo) -> str:
    """What `find_zone` takes. A zone that has neither a name nor a fixed offset is given as UTC."""
    name = getattr(zone, "key", None) or getattr(zone, "zone", None)
    return name or timezone(zone.utcoffset(None) or timedelta(0)).tzname(None).removeprefix("UTC") or "UTC"


def in_zone(times: NDArray[Any], zone: str | None) -> NDArray[Any]:
    """Times in UTC, marked with this zone or with none."""
    plain = np.dtype(times.dtype.str)
    return times.view(np.dtype(plain, metadata={"zone": zone}) if zone else plain)


def zone_of(array: NDArray[Any]) -> str | None:
    return array.dtype.metadata.get("zone") if array.dtype.metadata else None


def to_pandas_times(times: NDArray[Any], zone: str) -> Any:
    import pandas

    return pandas.DatetimeIndex(in_zone(times, None), tz="UTC").tz_convert(find_zone(zone)).array


def local_offset(clock: datetime, zone: tzinfo) -> timedelta | None:
    """None if the zone's clocks skip this time or show it twice."""
    offset = zone.utcoffset(clock)
    return offset if offset == zone.utcoffset(clock.replace(fold=1)) else None
