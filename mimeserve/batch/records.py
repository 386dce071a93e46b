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


def read_lines(stream: IO[bytes], charset: str | None) -> tuple[Iterator[bytes], str | None]:
    """The lines with their ends, and their charset if it is known. One that is known becomes UTF-8."""
    first = stream.read(_BLOCK)
    mark, charset = next((pair for pair in MARKS if first.startswith(pair[0])), (b"", charset))
    blocks: Iterable[bytes] = chain([first[len(mark) :]], iter(partial(stream.read, _BLOCK), b""))
    if charset:
        to_text(b"", Options({"charset": charset}))  # which refuses an unknown one
        if codecs.lookup(charset).name != "utf-8":
            blocks = map(str.encode, codecs.iterdecode(blocks, charset))
    return chain.from_iterable(_split(blocks)), charset and "utf-8"


def _split(blocks: Iterable[bytes]) -> Iterator[list[bytes]]:
    rest = b""
    for block in filter(None, blocks):
        *lines, rest = (rest + block).splitlines(keepends=True)
        yield lines
    yield [rest] if rest else []


def csv_records(lines: Iterable[bytes], delimiter: str, longest: int, file: str) -> Iterator[Record]:
    """Counting quotes would not do: one inside a cell, as in `5" disk`, opens nothing."""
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


def in_runs(records: Iterable[Record], rows: int, size: int) -> Iterator[tuple[list[int], list[bytes]]]:
    """The numbers and the records, until there are `rows` of them or they take `size` bytes."""
    numbers, run, room = [], [], size
    for number, record in records:
        numbers.append(number)
        run.append(record)
        room -= len(record)
        if room <= 0 or len(run) == rows:
            yield numbers, run
            numbers, run, room = [], [], size
    if run:
        yield numbers, run
