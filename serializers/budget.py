"""A running total of what a packed body promises to unpack to."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from .errors import RequestError, last_line, unreadable
from .limits import MAX_PARTS, Limits, check_count


@dataclass
class Budget:
    limits: Limits
    elements: int = 0
    size: int = 0
    parts: int = 0

    def spend(self, elements: int = 0, size: int = 0, parts: int = 0) -> None:
        """Call this before allocating. It raises a 413 once a total is past its limit."""
        if min(elements, size) < 0:
            raise ValueError(f"a length of {min(elements, size)}")
        self.elements += elements
        self.size += size
        self.parts += parts
        self.limits.check("elements", self.elements)
        self.limits.check("decompressed_bytes", self.size)
        check_count(self.parts, MAX_PARTS, "separately stored parts")


def extent(shape: Iterable[int]) -> int:
    """The number of elements, counting an empty axis as 1 so that the other axes are still limited."""
    return math.prod(max(length, 1) for length in shape)


@contextmanager
def failing_as(type: str, expected: str) -> Iterator[None]:
    """Turn a library's complaint about a body, whatever its class, into a 400."""
    try:
        yield
    except (RequestError, MemoryError):
        raise
    except Exception as error:
        raise unreadable(type, f"expected {expected}, found a fault: {last_line(error)}") from None
