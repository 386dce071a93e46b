"""JSON."""

import json
import math
import re
from typing import Any

import numpy as np

from .arrays import EXACT_INTEGERS, MAX_DIMENSIONS, Array, to_array
from .base import Options, Serializer
from .errors import RequestError, quote, unreadable
from .json_writer import dump
from .text import to_text

_OPENING = re.compile(rb"(?:\xef\xbb\xbf|\xff\xfe|\xfe\xff)?[\s\0]{0,1000}[\[{]")
# Every JSON value that is not a number or a list holds one of these.
_NOT_NUMBERS = '"{ul'


class Json(Serializer):
    media_type = "application/json"
    aliases = ("text/json", "application/x-json")
    is_text = True

    def recognises(self, body: bytes) -> bool:
        return _OPENING.match(body) is not None

    def decode(self, body: bytes, options: Options) -> Any:
        return parse(to_text(body, options), options)

    def encode(self, value: Any, options: Options) -> bytes:
        return dump(value, options)


def parse(text: str, options: Options) -> Any:
    """Rectangular lists of numbers become one array, unless a plain value is wanted."""
    try:
        if options.wants == "json" or any(mark in text for mark in _NOT_NUMBERS):
            return json.loads(text, parse_float=_float)
        value = json.loads(text)
        array = _to_array(value)
        if array is not None and (array.dtype.kind != "f" or not (abs(array) >= EXACT_INTEGERS).any()):
            return array
        # A huge number may have been rounded or have overflowed, so look closer.
        value = json.loads(text, parse_float=_float)
        exact = None if array is None else to_array(value)
        return value if exact is None or exact.dtype.kind == "O" else exact
    except json.JSONDecodeError as error:
        raise _syntax_error(error) from None
    except RecursionError:
        raise RequestError("the value is nested too deeply", 413, type="limit.depth") from None
    except ValueError:
        raise unreadable("json.out_of_range", "found an integer with thousands of digits") from None


def _float(text: str) -> float:
    number = float(text)
    if math.isinf(number):
        raise unreadable("json.out_of_range", f"expected a number that float64 can hold, found {quote(text)}")
    return number


def _to_array(value: Any) -> Array | None:
    try:
        array = np.array(value)
    except ValueError:
        return None
    return array if array.size and 0 < array.ndim <= MAX_DIMENSIONS and array.dtype.kind in "iuf" else None


def _syntax_error(error: json.JSONDecodeError) -> RequestError:
    rest = error.doc[error.pos : error.pos + 20]
    found = quote(rest) if rest else "the end of the body"
    expected = {
        "Expecting value": "expected a value",
        "Expecting ',' delimiter": "expected ',' or a closing bracket",
        "Extra data": "expected the end of the body",
    }.get(error.msg, error.msg.replace("Expecting", "expected").removesuffix(" at").removesuffix(" starting"))
    byte = len(error.doc[: error.pos].encode())
    message = f"line {error.lineno}, column {error.colno} (byte {byte}): {expected}, found {found}"
    if not error.doc.strip():
        return unreadable("body.empty", "the body is empty but for white space")
    return unreadable("json.syntax", message, byte=byte, line=error.lineno, column=error.colno)
