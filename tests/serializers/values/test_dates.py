"""Dates as text: their values, and which fault is reported."""

import random
import tracemalloc
from datetime import datetime, timedelta, timezone

import numpy as np
import pytest

from mimeserve.serializers.errors import Misfit
from mimeserve.serializers.values.dates import to_dates

UNREADABLE = "expected a date with a four-digit year"
AMBIGUOUS = "cannot tell the day from the month"
NO_SUCH_DATE = "expected a date that exists"
CANNOT_HOLD = "expected a time that datetime64"
NOT_TEXT = "expected a date as text"

VALUES = {
    "2024-03-31": "2024-03-31",
    "2024/3/1": "2024-03-01",
    "20240229": "2024-02-29",
    "2000.2.29": "2000-02-29",
    "31. 3. 2024": "2024-03-31",
    "4/4/2024": "2024-04-04",
    "1st Sept. 2024": "2024-09-01",
    "02-MAY-2024": "2024-05-02",
    "Wednesday, December 25th, 2024": "2024-12-25",
    "Mar, 3 Jun 2024": "2024-06-03",
    "Sun, 31 Mar 2024 01:02:03 GMT": "2024-03-31T01:02:03",
    "\u00a0 2024-03-31\n": "2024-03-31",
    "2024-03-31,   9:05": "2024-03-31T09:05",
    "2024-03-31 12:30 AM": "2024-03-31T00:30",
    "2024-03-31 12:30pm": "2024-03-31T12:30",
    "2024-03-31 1:30 pmUTC": "2024-03-31T13:30",
    "2024-03-31T23:59:59,05Z": "2024-03-31T23:59:59.05",
    "1969-12-31T23:59:59.000000001": "1969-12-31T23:59:59.000000001",
    "2024-03-01T00:00+19:59": "2024-02-29T04:01",
    "2024-12-31T23:00-0130": "2025-01-01T00:30",
    "20240331T10:00 +05": "2024-03-31T05:00",
    "1677-09-21T00:12:43.145224193": "1677-09-21T00:12:43.145224193",
    "2262-04-11T23:47:16.854775807": "2262-04-11T23:47:16.854775807",
    **dict.fromkeys(["", " ", "NaT", "nan", "NA", "n/a", "NULL", "None", "#N/A", None, float("nan")], "NaT"),
}
FAULTS = {
    UNREADABLE: [
        *("x", "24-03-31", "NNNN-NN-NN", "2024-03-31X2024-03-31", "2024-03-31\n2024-03-31", "2024-03-31\0"),
        *("\uff12024-03-31", "\ud800", "Wednesdays, 1 May 2024", "2024-03-31T01:02:03.0123456789"),
        *("2024-03-31T00:00+20:00", "2024-03-31T00:00-01:60", "2024-03-31T00:00 CET"),
    ],
    AMBIGUOUS: ["1/2/2024"],
    NO_SUCH_DATE: [
        *("0000-01-01", "2024-00-01", "2024-13-01", "2024-01-00", "2024-04-31", "2023-02-29", "1900-02-29"),
        *("1 Mayo 2024", "2024-03-31 24:00", "2024-03-31 13:00 pm", "2024-03-31 0:60", "2024-03-31 0:00:60"),
        "2024-03-31T24:00:00",
    ],
    CANNOT_HOLD: [
        *("0001-01-01", "9999-12-31", "2600-01-01", "1677-09-21T00:12:43.145224191"),
        *("1677-09-21T00:12:43.145224192", "2262-04-11T23:47:16.854775808", "2262-04-11T23:47:16.854775809"),
    ],
    NOT_TEXT: [b"20240331", True, ["2024-03-31"]],
}


def read(items, unit="ns", order=None):
    dates = to_dates(items, np.dtype(f"datetime64[{unit}]"), order)
    assert dates.dtype == f"datetime64[{unit}]"
    return dates.view(np.int64).tolist()


def ticks(iso_texts, unit="ns"):
    return np.array(iso_texts, f"datetime64[{unit}]").view(np.int64).tolist()


def assert_refused(items, problem, index, unit="ns", order=None):
    with pytest.raises(Misfit) as caught:
        read(items, unit, order)
    assert (caught.value.type, caught.value.path) == ("input.not_a_date", (index,))
    assert type(caught.value.path[0]) is int
    assert caught.value.problem.startswith(problem)


@pytest.mark.parametrize(("item", "expected"), VALUES.items())
def test_each_spelling(item, expected):
    assert read([item]) == ticks([expected])


@pytest.mark.parametrize("repeats", [0, 1, 3])
def test_spellings_share_a_column(repeats):
    assert read([*VALUES] * repeats) == ticks([*VALUES.values()] * repeats)


@pytest.mark.parametrize(("problem", "item"), [(key, item) for key in FAULTS for item in FAULTS[key]])
def test_each_fault(problem, item):
    assert_refused([item], problem, 0)
    assert_refused(["2024-03-31", None, "2024-03-31", item, "1 May 2024", item], problem, 3)


def test_a_fault_is_quoted_as_it_was_sent():
    with pytest.raises(Misfit, match=r"^\$\[1\]: expected a date that exists; found ' 30 FEB 2024'$"):
        read(["2024-03-31", " 30 FEB 2024"])


@pytest.mark.parametrize(
    ("items", "problem", "index"),
    [
        (["x", True], NOT_TEXT, 1),
        (["2024-03-31", "x", "2024-02-30", "x"], UNREADABLE, 1),
        (["9999-01-01", "2024-02-30", "1/2/2024"], CANNOT_HOLD, 0),
        (["2024-02-30", "1/2/2024", "9999-01-01"], NO_SUCH_DATE, 0),
        (["1/2/9999 25:00"], AMBIGUOUS, 0),
        (["9999-02-30"], NO_SUCH_DATE, 0),
        (["1/1/2024", "13/1/2024", "1/13/2024"], AMBIGUOUS, 1),
        (["2024-01-13", "13 May 2024", "1/2/2024"], AMBIGUOUS, 2),
        (["1/2/2024", "31/2/2024"], NO_SUCH_DATE, 1),
    ],
)
def test_which_of_several_faults_is_reported(items, problem, index):
    assert_refused(items, problem, index)


@pytest.mark.parametrize(
    ("other", "order", "expected"),
    [
        ("13/1/2024", None, ["2024-02-01", "2024-01-13"]),
        ("1/13/2024", None, ["2024-01-02", "2024-01-13"]),
        ("2024-03-04", "dmy", ["2024-02-01", "2024-03-04"]),
        ("4 Mar 2024", "mdy", ["2024-01-02", "2024-03-04"]),
    ],
)
def test_the_order_is_given_or_shown_by_another_date(other, order, expected):
    assert read(["1/2/2024", other], order=order) == ticks(expected)


def test_a_given_order_is_not_overruled():
    assert_refused(["1/2/2024", "13/1/2024"], NO_SUCH_DATE, 1, order="mdy")


@pytest.mark.parametrize(
    ("unit", "held", "too_fine"),
    [
        ("D", "0001-01-01", "1969-12-31T00:00:01"),
        ("D", "9999-12-31", "2024-03-31T00:00:00.1"),
        ("D", "2024-03-31", "2024-03-31T00:00+01"),
        ("s", "9999-12-31T23:59:59", "2024-03-31T00:00:00.5"),
        ("ms", "0001-01-01T00:00:00.001", "2024-03-31T00:00:00.0001"),
        ("us", "9999-12-31T23:59:59.999999", "2024-03-31T00:00:00.0000001"),
    ],
)
def test_a_time_is_never_rounded(unit, held, too_fine):
    assert read([held, None], unit) == ticks([held, "NaT"], unit)
    assert_refused([held, too_fine], f"{CANNOT_HOLD}[{unit}] can hold", 1, unit)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("order", "numeric"), [("dmy", "{0.day}.{0.month}."), ("mdy", "{0:%m/%d/}")])
def test_random_columns_agree_with_datetime(seed, order, numeric):
    dates = ["{1}-{0:%m-%d}", "{1}/{0.month}/{0.day}", "{1}{0:%m%d}", numeric + "{1}"]
    dates += ["{0:%a}, {0.day} {0:%b} {1}", "{0:%B %d}, {1}"]
    times = {
        "": {"hour": 0, "minute": 0, "second": 0, "microsecond": 0, "tzinfo": timezone.utc},
        " %I:%M %p": {"second": 0, "microsecond": 0, "tzinfo": timezone.utc},
        " %H:%M:%S %z": {"microsecond": 0},
        "T%H:%M:%S.%f%z": {},
    }
    rng, texts, expected = random.Random(seed), [], []
    for _ in range(2000):
        zone = timezone(timedelta(minutes=rng.randint(-1199, 1199)))
        moment = datetime.min.replace(tzinfo=zone) + rng.random() * (datetime.max - datetime.min)
        time = rng.choice(list(times))
        moment = moment.replace(**times[time])
        texts.append(rng.choice(dates).format(moment, f"{moment.year:04}") + moment.strftime(time))
        expected.append((moment - datetime(1970, 1, 1, tzinfo=timezone.utc)) // timedelta(microseconds=1))
    assert read(texts, "us", order) == expected


def test_one_long_cell_does_not_widen_the_others():
    days = np.arange(1000).astype("datetime64[D]").astype(str).tolist()
    tracemalloc.start()
    try:
        dates = read([*days, "2024-03-31" + " " * 100_000 + "1:00"])
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert dates == ticks([*days, "2024-03-31T01:00"])
    assert peak < 10_000_000
