"""When to read CSV or JSON with pyarrow. If it fails, the careful readers run and report the error."""

import sys

import numpy as np

from ...base import Options, is_installed
from ...limits import has_long_digits
from ...values.texts import LEAST_ROWS


def may_use_arrow(options: Options) -> bool:
    if not (options.columns or options.keep) or not is_installed("pyarrow"):
        return False
    # A model that takes only numbers should not pay for importing pyarrow.
    has_text = any(str(dtype).startswith(("str", "datetime")) for dtype in options.columns.values())
    return bool(has_text or options.keep or "pyarrow" in sys.modules)


def suits_arrow(body: bytes, row_mark: bytes, options: Options) -> bool:
    if not (options.columns or options.keep) or not _has_rows(body, row_mark) or not may_use_arrow(options):
        return False
    is_utf8 = options.params.get("charset", "utf-8").lower() == "utf-8"
    return is_utf8 and len(body) < 2**30 and b"\0" not in body and not has_long_digits(body, options.limits)


def has_minus_zero(body: bytes) -> bool:
    """Whether the integer -0 may be in it, which Python reads as 0 and pyarrow as -0.0."""
    marks = np.frombuffer(body, np.uint8)
    signs = np.flatnonzero(marks == ord("-"))
    starts_number = np.isin(marks[signs - 1], list(b',;|:" \t\r\n')) | (signs == 0)
    zeros = signs[starts_number & (marks.take(signs + 1, mode="clip") == ord("0"))]
    return bool((marks.take(zeros + 2, mode="clip") != ord(".")).any())


def _has_rows(body: bytes, mark: bytes) -> bool:
    place = 0
    return all(place := body.find(mark, place) + 1 for _ in range(LEAST_ROWS))
