"""Tiny models and scripts as their own tools save them, each with the answers of its own library.

Each module here has `CASES`, which maps a name to a function. That fills a folder, and returns its exchanges.
"""

from collections.abc import Callable
from typing import NamedTuple


class Exchange(NamedTuple):
    body: bytes | str
    content_type: str
    accept: str | None
    check: Callable
    """It asserts on a reply, which has `status`, `content_type`, `headers`, `body` and `json()`."""
