"""How large a request, and what it unpacks to, may be."""

import math
import re
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import chain
from typing import Any, NamedTuple

from .errors import RequestError

_UNITS = {
    "body_bytes": "bytes in the body",
    "decompressed_bytes": "bytes once unpacked",
    "depth": "levels of nesting",
    "number_length": "digits in a row",
    "cell_length": "characters in a cell",
    "elements": "elements",
    "reply_bytes": "bytes in the reply",
}
# Parsing costs are counted in bytes of digits. One bracket costs as much as 50 of those.
_SLOW_TO_PARSE, _BRACKET_COST = 8_000_000, 50
_SAMPLE_STEP = 4999  # a prime, so that the samples do not fall at the same place in every row
_CONTAINERS = (list, dict)
_STEPS = bytes.maketrans(b'[{]}"', b"\1\1\xff\xff\0")
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[{]}"'))
# Each column, chunk or array takes time to handle even if it is empty, so their number is limited.
MAX_PARTS = 50_000
MAX_ARRAYS = 10_000


class Limits(NamedTuple):
    """Each is the setting of its name with `max_` in front."""

    body_bytes: int = 64 * 2**20
    decompressed_bytes: int = 256 * 2**20
    depth: int = 128
    number_length: int = 4000
    cell_length: int = 2**23
    elements: int = 80_000_000

    def check(self, name: str, found: int) -> None:
        if found > getattr(self, name):
            raise too_large(name, getattr(self, name), f"{found:,}")

    def check_array(self, elements: int, item_size: int) -> None:
        """Check the size that a header declares, before the array is allocated."""
        self.check("elements", elements)
        self.check("decompressed_bytes", elements * item_size)


def check_count(found: int, most: int, what: str) -> None:
    if found > most:
        raise RequestError(f"expected at most {most:,} {what}, found more", 413, type="limit.parts")


def check_empty_rows(shape: Sequence[int]) -> None:
    """Limit the shape of an empty array. Its rows take no bytes to send, but still take time to answer."""
    if 0 in shape:
        check_count(math.prod(shape[: shape.index(0)]), MAX_PARTS, "rows with nothing in them")
        check_count(max(shape), MAX_PARTS, "places along an axis of an empty array")
        check_count(math.prod(filter(None, shape)), 20 * MAX_PARTS, "places in a row of an empty array")


def check_separators(body: bytes, marks: Sequence[bytes], limits: Limits) -> None:
    """Count the elements of text before it is parsed."""
    if len(body) > limits.elements:
        limits.check("elements", 1 + sum(body.count(mark, 0, -1) for mark in marks))


def check_depth(values: list[Any], limits: Limits) -> None:
    for depth, kinds in enumerate(kinds_by_level(values)):
        limits.check("depth", depth + (not kinds.isdisjoint(_CONTAINERS)))


def kinds_by_level(level: list[Any]) -> Iterator[set[type]]:
    """The types in nested lists and dicts, a level at a time, which is far quicker than by recursion."""
    while True:
        yield (kinds := set(map(type, level)))
        if kinds.isdisjoint(_CONTAINERS):
            return
        lists, objects = (_of_type(kind, level, kinds) for kind in _CONTAINERS)
        level = list(chain.from_iterable(chain(lists, map(dict.values, objects))))


def _of_type(kind: type, items: list[Any], kinds: set[type]) -> list[Any]:
    if kind not in kinds:
        return []
    return items if len(kinds) == 1 else [item for item in items if type(item) is kind]


def check_brackets(body: bytes, limits: Limits) -> None:
    """Check the depth of UTF-8 JSON from its brackets, if the body would take long to parse."""
    if len(body) * _BRACKET_COST < _SLOW_TO_PARSE or b"\0" in body[:4]:
        return
    sample = body[::_SAMPLE_STEP]
    brackets = _SAMPLE_STEP * (sample.count(b"[") + sample.count(b"{"))
    if len(body) + _BRACKET_COST * brackets < _SLOW_TO_PARSE:
        return
    import numpy as np  # not at the top, since the ASGI server's own process has no other use for it

    unescaped = body.replace(b"\\\\", b"").replace(b'\\"', b"") if b"\\" in body else body
    steps = np.frombuffer(unescaped.translate(_STEPS, _NOT_STRUCTURE), np.int8)
    in_string = np.logical_xor.accumulate(steps == 0)
    limits.check("depth", int(np.cumsum(steps[~in_string], dtype=np.int32).max(initial=0)))


def check_digits(text: str, limits: Limits) -> None:
    digits = text.encode().translate(bytes.maketrans(b"123456789", b"0" * 9))
    if len(text) > limits.number_length and b"0" * (limits.number_length + 1) in digits:
        raise too_large("number_length", limits.number_length)


def has_long_digits(body: bytes | memoryview, limits: Limits) -> bool:
    """Whether a run of digits may be past the limit."""
    return len(body) > limits.number_length and _digit_probe(limits.number_length).match(body) is not None


@cache
def _digit_probe(limit: int) -> re.Pattern[bytes]:
    """A pattern that samples short windows, spaced so that any run of digits past the limit fills one."""
    window = max(limit // 8, min(limit // 2, 32)) + 1  # if it can be, longer than any usual float
    return re.compile(rb"(?s)(?:.{%d})*?\d{%d}" % (limit + 2 - window, window))


def too_large(name: str, limit: int, found: str = "more") -> RequestError:
    message = f"expected at most {limit:,} {_UNITS[name]} (the setting max_{name}), found {found}"
    return RequestError(message, 413, type=f"limit.{name}")
