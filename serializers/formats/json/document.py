"""JSON."""

import json
import math
import re
from collections.abc import Iterator, Set
from contextlib import contextmanager
from itertools import compress, count, islice, repeat
from typing import Any

import numpy as np

from ...base import Options, Serializer
from ...charsets import to_text
from ...errors import RequestError, quote, unreadable
from ...limits import (
    Limits,
    check_brackets,
    check_depth,
    check_digits,
    check_separators,
    has_long_digits,
    too_large,
)
from ...values import value_of
from ...values.arrays import EXACT_INTEGERS, MAX_DIMENSIONS, Array, is_below, to_array
from ...values.names import fold
from ...values.numeral import Numeral
from ..arrow.gate import suits_arrow
from ..numerals import fast_read
from .writer import dump, refuse_bytes

_OPENING = re.compile(rb"(?:\xef\xbb\xbf|\xff\xfe|\xfe\xff)?[\s\0]{0,1000}[\[{]")
_NEXT_LINE = re.compile(rb"[\]}][ \t\r\0]{0,100}\n[\s\0]{0,100}[\[{]")
_STRING = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"?', re.DOTALL)
_EXPECTED = {
    "Expecting value": "expected a value",
    "Expecting ',' delimiter": "expected ',' or a closing bracket",
    "Extra data": "expected nothing more",
}


class Json(Serializer):
    media_type = "application/json"
    aliases = ("text/json", "application/x-json")
    is_text = takes_values = True

    def recognises(self, body: bytes) -> bool:
        return _OPENING.match(body) is not None and not has_lines(body)

    def decode(self, body: bytes, options: Options) -> object:
        """Rectangular lists of numbers become one array, unless a plain value is wanted."""
        check_separators(body, [b","], options.limits)
        if suits_arrow(body, b"{", options):
            from .arrow_records import read_document

            if records := read_document(body, options):
                return records
        check_brackets(body, options.limits)
        value = fast_read.read_json(body, options)
        if value is None:
            value = self._decode_plain(json_text(body, options), options)
        elif type(value) in (list, dict) and body.count(b"[") + body.count(b"{") <= options.limits.depth:
            return value
        if type(value) is not np.ndarray:
            check_depth([value], options.limits)
        elif value.ndim > options.limits.depth:
            options.limits.check("depth", value.ndim)
        return value

    def _decode_plain(self, text: str, options: Options) -> object:
        with _explained(options.limits):
            if options.wants == "json" or any(mark in text for mark in fast_read.NOT_NUMBERS.decode()):
                return _decode_carefully(text, options)
            value = json.loads(text)
            array = _to_array(value)
            if array is not None and (array.dtype.kind != "f" or is_below(array, EXACT_INTEGERS)):
                return array
            # A huge number may have been rounded or have overflowed, so look closer.
            if any(mark in text for mark in ".eE"):
                value = _careful.decode(text)
        exact = None if array is None else to_array(value)
        return value if exact is None or exact.dtype.kind == "O" else exact

    def decode_spelled(self, body: bytes, options: Options) -> object:
        """A body that `decode` has read, with each number as its text."""
        return SPELLED.decode(json_text(body, options))

    def encode(self, value: object, options: Options) -> bytes:
        refuse_bytes(held := value_of(value))
        return dump(held.data, options)


def has_lines(body: bytes) -> bool:
    """Whether the first line ends one value and the next starts another, as only JSON Lines does."""
    end = body.find(b"\n")
    return end > 0 and bool(_OPENING.match(body) and _NEXT_LINE.search(body, max(end - 100, 0), end + 102))


def json_text(body: bytes, options: Options) -> str:
    # JSON starts in ASCII, so zero bytes give away UTF-16 and UTF-32 that have no mark.
    if b"\0" in body[:2] and "charset" not in options.params:
        options = options._replace(params={"charset": json.detect_encoding(body)})
    text = to_text(body, options)
    if not text or text.isspace():
        raise unreadable("body.empty", "the body is empty but for white space")
    if has_long_digits(text.encode() if b"\0" in body[:4] else body, options.limits):
        check_digits(_STRING.sub("", text), options.limits)
    return text


def parse_lines(text: str, options: Options) -> list[Any]:
    try:
        return scan_lines(text, options.limits, _careful)
    except RequestError as error:
        if not options.keep or error.type != "json.out_of_range":
            raise
    _refuse_unless_kept(scan_lines(text, options.limits, _marking), set(map(fold, options.keep)))
    return scan_lines(text, options.limits, json.JSONDecoder())


def scan_lines(text: str, limits: Limits, decoder: json.JSONDecoder) -> list[Any]:
    lines, values = text.split("\n"), []
    scan = decoder.scan_once  # type: ignore[attr-defined]  # raw_decode, less a Python call for each line
    with _explained(limits):
        try:
            for item in filter(None, _stripped(lines)):
                try:
                    value, end = scan(item, 0)
                except StopIteration as stop:
                    raise json.JSONDecodeError("Expecting value", item, stop.value) from None
                if end < len(item):
                    raise json.JSONDecodeError("Extra data", item, end)
                values.append(value)
        except json.JSONDecodeError as error:
            number = place_of_line(lines, len(values))
            start = sum(map(len, lines[:number])) + number
            place = start + lines[number].index(item) + error.pos
            raise json.JSONDecodeError(error.msg, text[: start + len(lines[number]) + 1], place) from None
    if text.count("[") + text.count("{") > limits.depth:
        check_depth(values, limits)
    return values


def place_of_line(lines: list[str], index: int) -> int:
    """Where the value `index` is among the lines, some of which may be blank."""
    return next(islice(compress(count(), _stripped(lines)), index, None))


def _stripped(lines: list[str]) -> Iterator[str]:
    return map(str.strip, lines, repeat(" \t"))


def _float(text: str) -> float:
    number = float(text)
    if math.isinf(number):
        raise out_of_range(text)
    return number


def out_of_range(text: str) -> RequestError:
    return unreadable("json.out_of_range", f"expected a number that float64 can hold, found {quote(text)}")


_careful = json.JSONDecoder(parse_float=_float)
_marking = json.JSONDecoder(parse_float=lambda text: Numeral(text) if math.isinf(float(text)) else 0.0)
SPELLED = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str)


def _decode_carefully(text: str, options: Options) -> object:
    try:
        return _careful.decode(text)
    except RequestError:
        if not options.keep:
            raise
    _refuse_unless_kept(_marking.decode(text), set(map(fold, options.keep)))
    return json.loads(text)


def _refuse_unless_kept(value: object, kept: Set[str]) -> None:
    """A number too large for a float64 may stand only in a kept column, which is repeated from its text."""
    if isinstance(value, Numeral):
        raise out_of_range(value.text)
    if isinstance(value, dict):
        names, rows = value.get("columns"), value.get("data")
        if isinstance(names, list) and isinstance(rows, list):  # pandas' `split` form
            rows = [
                dict(zip(map(str, names), row, strict=False)) if type(row) is list else row for row in rows
            ]
            value = value | {"data": rows}
        value = [item for key, item in value.items() if fold(key) not in kept]
    for item in value if isinstance(value, list) else ():
        _refuse_unless_kept(item, kept)


def _to_array(value: Any) -> Array | None:
    try:
        array = np.array(value)
    except ValueError:
        return None
    return array if array.size and 0 < array.ndim <= MAX_DIMENSIONS and array.dtype.kind in "iuf" else None


@contextmanager
def _explained(limits: Limits) -> Iterator[None]:
    try:
        yield
    except json.JSONDecodeError as error:
        raise _syntax_error(error) from None
    except RecursionError:
        raise too_large("depth", limits.depth) from None
    except ValueError:
        raise unreadable("json.out_of_range", "found an integer with thousands of digits") from None


def _syntax_error(error: json.JSONDecodeError) -> RequestError:
    rest = error.doc[error.pos : error.pos + 20]
    found = quote(rest) if rest else "the end of the body"
    if rest.startswith("```"):
        found = "a Markdown code fence: remove it"
    elif rest.startswith(("//", "/*", "#")):
        found += ". JSON has no comments"
    elif rest.startswith(("]", "}")) and error.doc[: error.pos].rstrip().endswith(","):
        found += ". JSON allows no trailing comma"
    others = error.msg.replace("Expecting", "expected").removesuffix(" at").removesuffix(" starting")
    byte = len(error.doc[: error.pos].encode())
    place = f"line {error.lineno}, column {error.colno} (byte {byte})"
    message = f"{place}: {_EXPECTED.get(error.msg, others)}, found {found}"
    return unreadable("json.syntax", message, byte=byte, line=error.lineno, column=error.colno)
