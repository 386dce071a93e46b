"""Reading JSON and numeric CSV with simdjson, with no Python object for each number.

A fast path may only decline, by returning None. The plain path defines the behaviour and writes every error.
"""

import re
import threading
from contextlib import suppress
from typing import Any

from ...base import Options
from ...limits import Limits, has_long_digits, kinds_by_level
from ...values import Value
from ...values.arrays import MAX_DIMENSIONS, Array
from . import chunks
from .fast_arrays import Document, read_array

try:
    import simdjson
except ImportError:
    simdjson = None  # type: ignore[assignment]

# Every JSON value that is not a number or a list holds one of these.
NOT_NUMBERS = b'"{ul'
_FAILURES = (ValueError, TypeError, RuntimeError, IndexError, MemoryError)
_ESCAPED_BRACKET = re.compile(rb"\\u005[bB]")
# A parser keeps its largest buffer, so a rare large body gets one of its own.
_KEPT_BYTES = 8 * 2**20
# In a shorter body of named inputs, looking for arrays takes longer than making lists of them.
_SHORT_BYTES = 2000
# A parser is not thread-safe.
_local = threading.local()


def read_json(body: bytes, options: Options) -> object:
    """The plain path's data. Where numbers are expected, a value that has that data and is quick to ask."""
    if not _applies(options):
        return None
    is_long_matrix = len(body) > 2 * chunks.PIECE_BYTES and body.startswith(b"[[") and body.endswith(b"]]")
    if is_long_matrix and options.wants != "json":
        array = _read_pieces(_read_items, chunks.cut(body, b"],", 1, len(body) - 1), options.limits)
        if array is not None:
            return array
    try:
        if has_long_digits(body, options.limits):
            return None
        row = None if options.wants == "json" else _read_long_row(body)
        return _read_document(body, options) if row is None else row
    except _FAILURES:
        return None


def _read_document(body: bytes, options: Options) -> object:
    root, wants_numbers = _parse(body), options.wants == "numbers"
    if isinstance(root, simdjson.Object):
        may_have_arrays = len(body) > _SHORT_BYTES if options.columns else wants_numbers
        value = _with_arrays(root, body, options) if may_have_arrays else None
        return root.as_dict() if value is None else value
    if not isinstance(root, simdjson.Array):
        return None
    if options.wants == "json":
        return root.as_list()
    if numbers := read_array(root):
        return numbers.array if _has_brackets(body, numbers.lists) else None
    if wants_numbers and len(root) and isinstance(root[0], simdjson.Object):
        return _with_arrays(root, body, options) or root.as_list()
    return root.as_list() if any(mark in body for mark in NOT_NUMBERS) else None


def _with_arrays(root: Any, body: bytes, options: Options) -> Value | None:
    # An array would make 1.0 of a kept 1, and an escaped bracket would be missed by the count.
    if options.keep or (b"\\" in body and _ESCAPED_BRACKET.search(body)):
        return None
    found = Document(root)
    below = max(len(list(kinds_by_level(found.plain_parts))), MAX_DIMENSIONS)
    if found.deepest + below > options.limits.depth:
        return None
    return found.value if not found.has_arrays or _has_brackets(body, found.brackets()) else None


def read_rows(body: bytes, options: Options, *, bracketed: bool) -> Array | None:
    """Lines of numbers between commas: CSV, or with a pair of brackets around each, JSON Lines."""
    if not _applies(options):
        return None
    lines = chunks.cut(body, b"\n", 0, len(body) - body.endswith(b"\n"))
    return _read_pieces(_read_json_lines if bracketed else _read_csv_lines, lines, options.limits)


def _read_pieces(read: chunks.Reader, parts: list[memoryview], limits: Limits) -> Array | None:
    def read_within_limits(piece: memoryview) -> Array | None:
        rows = read(piece)  # first, since that brings the piece into the cache
        return None if has_long_digits(piece, limits) else rows

    try:
        return chunks.join(read_within_limits, parts)
    except _FAILURES:
        return None


def _read_csv_lines(lines: memoryview) -> Array | None:
    text = _enclose(lines, b"[[", b"]]")
    # With no opening bracket in a cell, a closing one cannot parse.
    if text is None or text.find(b"[", 2) >= 0:
        return None
    if (row := _read_long_row(text := text.replace(b"\n", b"],["))) is not None:
        return row
    numbers = read_array(_parse(text))
    return numbers.array if numbers else None


def _read_json_lines(lines: memoryview) -> Array | None:
    text = _enclose(lines, b"[", b"]")
    if text is None or b"\n" in (joined := text.replace(b"]\n[", b"],[")):
        return None
    array = _read_list(joined)
    return array if array is not None and array.shape[:-1] == (text.count(b"\n") + 1,) else None


def _enclose(lines: memoryview, opening: bytes, closing: bytes) -> bytes | None:
    """With plain line feeds. To JSON a tab or a lone return is white space, where here it may separate."""
    text = b"".join((opening, lines[:-1] if bytes(lines[-1:]) == b"\r" else lines, closing))
    if b"\r" in text and b"\r" in (text := text.replace(b"\r\n", b"\n")):
        return None
    return None if b"\t" in text else text


def _read_items(items: memoryview) -> Array | None:
    return _read_list(b"".join((b"[", items, b"]")))


def _read_long_row(text: bytes) -> Array | None:
    """A flat list, alone or in another. Parsed whole, it would take ten times the memory of its numbers."""
    if len(text) < 8 * chunks.PIECE_BYTES:
        return None
    depth = 1 + text.startswith(b"[[")
    if not text.startswith(b"[") or not text.endswith(b"]" * depth) or text.find(b"[", depth) >= 0:
        return None

    def read(items: memoryview) -> Array | None:
        numbers = read_array(_parse(b"".join((b"[", items, b"]"))))
        return numbers.array if numbers and numbers.array.size else None

    with suppress(*_FAILURES):  # a comma may have been inside a string
        if (row := chunks.join(read, chunks.cut(text, b",", depth, len(text) - depth))) is not None:
            return row[None] if depth == 2 else row
    return None


def _read_list(text: bytes) -> Array | None:
    if (row := _read_long_row(text)) is not None:
        return row
    numbers = read_array(_parse(text))
    return numbers.array if numbers and _has_brackets(text, numbers.lists) else None


def _applies(options: Options) -> bool:
    is_utf8 = options.params.get("charset", "utf-8").lower() == "utf-8"
    limits = options.limits
    is_roomy = limits.depth >= MAX_DIMENSIONS and limits.cell_length >= 3 * limits.number_length
    return simdjson is not None and is_utf8 and is_roomy


def _parse(body: bytes) -> Any:
    if len(body) > _KEPT_BYTES:
        return simdjson.Parser().parse(body)
    try:
        return _local.parser.parse(body)
    except (AttributeError, RuntimeError):  # none yet, or its last document is still in use
        _local.parser = simdjson.Parser()
        return _local.parser.parse(body)


def _has_brackets(body: bytes, count: int) -> bool:
    """Whether `body` has no more opening brackets than the `count` that it is known to have."""
    if len(body) < 3 * chunks.PIECE_BYTES or count > len(body) // 600:
        return len(body) - len(body.replace(b"[", b"")) == count  # several times quicker than bytes.count
    place, find = -1, body.find  # skipping to each spares a large copy
    for _ in range(count):
        place = find(91, place + 1)
    return find(91, place + 1) < 0
