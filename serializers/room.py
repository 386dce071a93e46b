"""Keeping a reply within its limit while it is written, so that one which cannot fit is never built."""

import io
import sys
from collections.abc import Iterable, Iterator

UNLIMITED = sys.maxsize
BLOCK = 2**16
"""How many cells are written at a time."""
WIDEST_NUMBER = 26
"""In characters, with its separator."""
_FEWEST_ROWS = 256  # each block of a table takes a call for each column


class NoRoom(Exception):
    """The reply takes `size` bytes or more. It is raised only once the format is known to hold the value."""

    def __init__(self, size: int, label: str = "application/json", is_exact: bool = False) -> None:
        self.size, self.label, self.is_exact = size, label, is_exact

    def __str__(self) -> str:
        return f"{'' if self.is_exact else 'at least '}{self.size:,} as {self.label}"


def require_room(size: int, room: int) -> None:
    if size > room:
        raise NoRoom(size)


def gather(pieces: Iterable[bytes | memoryview], room: int) -> bytes:
    """Join the pieces, or raise `NoRoom`. The last piece may pass the limit, so the exact size is known."""
    body, size = io.BytesIO(), 0
    for piece in pieces:
        if size > room:
            raise NoRoom(size + len(piece))
        size += body.write(piece)
    return body.getvalue()


def blocks(rows: int, width: int, fewest: int = _FEWEST_ROWS) -> Iterator[slice]:
    step = max(BLOCK // max(width, 1), fewest)
    return (slice(start, start + step) for start in range(0, rows, step))
