"""How large a request, and what it unpacks to, may be."""

import re
from functools import cache
from typing import NamedTuple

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
        """For what a header promises, before it is allocated."""
        self.check("elements", elements)
        self.check("decompressed_bytes", elements * item_size)


def has_long_digits(body: bytes, limits: Limits) -> bool:
    """Whether a run of digits may be past the limit. It would fill a whole block, so few bytes are read."""
    block = max(limits.number_length // 2, 1)
    return len(body) > limits.number_length and _digit_block(block).match(body) is not None


@cache
def _digit_block(size: int) -> re.Pattern[bytes]:
    return re.compile(rb"(?s)(?:.{%d})*?\d{%d}" % (size, size))


def too_large(name: str, limit: int, found: str = "more") -> RequestError:
    message = f"expected at most {limit:,} {_UNITS[name]} (the setting max_{name}), found {found}"
    return RequestError(message, 413, type=f"limit.{name}")
