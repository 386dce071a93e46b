"""From a stream of text to its records, each with the number of its first line."""

import codecs
import re
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain
from typing import IO

from ..serializers.base import Options
from ..serializers.charsets import MARKS, to_text
from .files import BatchError

Record = tuple[int, bytes]
_BLOCK = 2**20
BATCH_BYTES = 8 * 2**20


def read_blocks(stream: IO[bytes], charset: str | None) -> tuple[Iterator[bytes], bool]:
    """Blocks of whole lines, and whether their charset is known. If it is, they are recoded to UTF-8."""
    first = stream.read(_BLOCK)
    mark, charset = next((pair for pair in MARKS if first.startswith(pair[0])), (b"", charset))
    blocks: Iterable[bytes] = chain([first[len(mark) :]], iter(partial(stream.read, _BLOCK), b""))
    if charset:
        to_text(b"", Options({"charset": charset}))  # which refuses an unknown one
        if codecs.lookup(charset).name != "utf-8":
            blocks = map(str.encode, codecs.iterdecode(blocks, charset))
    return _whole_lines(blocks), bool(charset)


def read_lines(stream: IO[bytes], charset: str | None) -> Iterator[bytes]:
    """The lines of `read_blocks`, with their ends."""
    return chain.from_iterable(block.splitlines(keepends=True) for block in read_blocks(stream, charset)[0])


def _whole_lines(blocks: Iterable[bytes]) -> Iterator[bytes]:
    rest = b""
    for block in blocks:
        rest += block
        # A carriage return at the very end may be the first half of CRLF.
        end = max(rest.rfind(b"\n"), rest.rfind(b"\r", 0, -1)) + 1
        yield rest[:end]
        rest = rest[end:]
    yield rest


def csv_records(lines: Iterable[bytes], delimiter: str, longest: int, file: object) -> Iterator[Record]:
    """Joins the lines of a quoted cell, without the cost of splitting a record into cells.

    Only a quote at the start of a cell opens one, so that `5" disk` is plain text.
    """
    mark, quoted = re.escape(delimiter), ' *"[^"]*(?:""[^"]*)*'
    cell = f'(?:{quoted}"(?!")|(?! *"))[^{mark}]*{mark}'
    ends_in_quotes = re.compile(f"(?:{cell})*{quoted}".encode()).fullmatch
    quote, numbered = ord('"'), enumerate(lines, 1)
    for number, line in numbered:
        if quote in line and ends_in_quotes(line):
            record = bytearray(line)
            for _, more in numbered:
                record += more
                if not ends_in_quotes(b'"' + more):
                    break
                if len(record) > longest:
                    raise BatchError(f"{file}, line {number}: a quote is not closed in {longest:,} bytes")
            else:
                if record[len(line) :].strip():  # the rows below would all pass for one bad row
                    raise BatchError(f"{file}, line {number}: a quote is never closed")
            line = bytes(record)
        yield number, line


def in_groups(records: Iterable[Record], rows: int) -> Iterator[tuple[list[int], list[bytes]]]:
    """Line numbers and records, in groups that end after `rows` records or `BATCH_BYTES` bytes."""
    numbers, group, room = [], [], BATCH_BYTES
    for number, record in records:
        numbers.append(number)
        group.append(record)
        room -= len(record)
        if room <= 0 or len(group) == rows:
            yield numbers, group
            numbers, group, room = [], [], BATCH_BYTES
    if group:
        yield numbers, group
