"""Flat records that pyarrow has read by columns. Import this only once pyarrow is known to be there.

pyarrow is told every key and its type, so it refuses a key that is new or repeated, and a value of another
kind. What it lets pass and the careful reader does not is ruled out here. From version 27 it also
refuses a bare NaN, which leaves such a body to the careful reader.
"""

import codecs
import json
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import json as arrow_json

from ...base import Options
from ...limits import MAX_PARTS
from ...values import SCALARS, DictValue, ListValue, Value, value_of
from ...values.arrays import EXACT_INTEGERS, Array
from ...values.names import fold
from ...values.texts import TextColumn
from ..arrow.gate import has_minus_zero

Record = dict[str, Any]
_BLANKS = b" \t\r\n"
_GAP = b"[%b]*" % _BLANKS
_OPENING = re.compile(_GAP.join([b"", rb"(?:\{", rb'"(\w+)"', b":", rb")?\[", rb"(?=\{)"]))
_SEPARATOR = re.compile(_GAP.join([rb"\}", b",", rb"\{(?=", b'")']))
_BETWEEN = re.compile(r"[\s,]*")
_SAMPLE_RECORDS, _SAMPLE_BYTES = 10, 2**16


def read_document(body: bytes, options: Options) -> Value | None:
    """A list of records, alone or as the only member of an object."""
    body = body.removeprefix(codecs.BOM_UTF8)
    if not (opening := _OPENING.match(body)) or not (sample := _sample(body, opening.end(), options)):
        return None
    key = (opening[1] or b"").decode()
    end = body.rfind(b"]")
    if body[end + 1 :].strip(_BLANKS) != (b"}" if key else b""):
        return None
    lines, count = _as_lines(body[opening.end() : end])
    table = _parse(lines, pa.schema(_fields(sample, options)))
    if table is None or len(table) != count:
        return None
    columns = [column.chunk(0) for column in table.columns]
    if not _is_exact(lines, columns):
        return None
    records = ArrowRecords(sample[0], columns, lambda: json.loads(body)[key] if key else json.loads(body))
    return DictValue({key: records}) if key else records


def _as_lines(items: bytes) -> tuple[bytes, int]:
    """The items of a list with line breaks for the commas between them, and how many there must be.

    pyarrow 27 refuses a JSON value of over 1 MB, so it is not given the list itself. A break that lands
    inside a string is a syntax error, and a comma that was missing shows in the count.
    """
    separator = _SEPARATOR.search(items)
    records = items.split(separator[0]) if separator else [items]
    return b"}\n{".join(records), len(records)


def read_lines(body: bytes, options: Options) -> Value | None:
    body = body.removeprefix(codecs.BOM_UTF8)
    if not body.startswith(b"{") or not (sample := _sample(body, 0, options)):
        return None
    table = _parse(body, pa.schema(_fields(sample, options)))
    if table is None or _count_lines(body) != len(table):
        return None
    columns = [column.chunk(0) for column in table.columns]
    if not _is_exact(body, columns):
        return None
    return ArrowRecords(sample[0], columns, lambda: list(map(json.loads, body.strip().split(b"\n"))))


@dataclass(eq=False)
class ArrowRecords(ListValue):
    """They become Python's objects only if something asks for more than their columns."""

    first: Record
    columns: list[pa.Array]
    parse: Callable[[], list[Record]]

    @cached_property
    def data(self) -> list[Record]:  # type: ignore[override]
        return self.parse()

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.columns[0]),)

    @property
    def as_sent(self) -> Mapping[str, Value]:  # type: ignore[override]
        """So that keeping one column does not make objects of them all."""
        fields = zip(self.fields().items(), self.columns, strict=True)
        return {
            key: TextColumn(cells) if cells.type == pa.large_string() else field
            for (key, field), cells in fields
        }

    def count_rows(self, flat_is_one: bool) -> int:
        return self.shape[0]

    def has_key(self, key: str) -> bool:
        return key in self.first

    def first_record(self) -> Mapping[str, Value] | None:
        return value_of(self.first).members()

    def fields(self) -> Mapping[str, Value]:
        return {key: _Field(self, key, cells) for key, cells in zip(self.first, self.columns, strict=True)}


@dataclass(eq=False)
class _Field(ListValue):
    """One key's value in each record."""

    records: ArrowRecords
    key: str
    cells: pa.Array

    @cached_property
    def data(self) -> list[Any]:  # type: ignore[override]
        if pa.types.is_floating(self.cells.type) and (self._numbers == self._numbers.round()).any():
            return [record[self.key] for record in self.records.data]  # only the text tells 1 from 1.0
        return list(self.cells.to_pylist())

    @cached_property
    def _numbers(self) -> Array:
        return np.asarray(self.cells.to_numpy(zero_copy_only=False, writable=True))

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.cells),)

    def read_column(self, as_floats: bool = False) -> Value:
        cells = self.cells
        if cells.null_count == len(cells):
            return super().read_column()
        if cells.type == pa.large_string():
            return TextColumn(cells)
        if cells.type == pa.float64():
            is_exact = as_floats or (self._numbers != self._numbers.round()).any()
        else:
            is_exact = not cells.null_count or (cells.type == pa.int64() and _is_small(self._numbers))
        return value_of(self._numbers) if is_exact else super().read_column()


def _sample(body: bytes, start: int, options: Options) -> list[Record]:
    """The first few records, or none if the body does not suit."""
    text, end = body[start : start + _SAMPLE_BYTES].decode(errors="ignore"), 0
    sample: list[Record] = []
    with suppress(ValueError, RecursionError):
        while len(sample) < _SAMPLE_RECORDS and text.startswith("{", end):
            record, end = json.JSONDecoder().raw_decode(text, end)
            sample.append(record)
            end = _BETWEEN.match(text, end).end()  # type: ignore[union-attr]
    first = sample[0] if sample else {}
    if not 0 < len(first) <= MAX_PARTS or options.limits.depth < 3 or options.wants == "json":
        return []
    keys = "".join(first)
    if not set(map(type, first.values())) <= SCALARS or '"' in keys or not keys.isprintable():
        return []
    # pyarrow gives every column a cell for a record that is empty or null, where a real cell takes bytes.
    return [] if _may_have_more_rows(body, min(options.limits.elements, len(body)) // len(first)) else sample


def _may_have_more_rows(body: bytes, most: int) -> bool:
    """A row is an object, or a null that follows no key."""
    marks, objects = np.frombuffer(body, np.uint8), _count(body, "{")
    if objects + _count(body, "u") <= most:
        return False
    starts = np.flatnonzero(marks[1:-1] == ord("u"))
    nulls = starts[(marks[starts] == ord("n")) & (marks[starts + 2] == ord("l"))]
    return objects + int(((marks[nulls - 1] != ord(":")) & (marks[nulls - 2] != ord(":"))).sum()) > most


def _fields(sample: list[Record], options: Options) -> list[tuple[str, pa.DataType]]:
    kept = set(map(fold, options.keep))
    fields = []
    for key in sample[0]:
        kinds = {type(record.get(key)) for record in sample} - {type(None)}
        declared = options.columns.get(key) or "str"
        if str in kinds or (not kinds and declared.startswith(("str", "datetime"))):
            kind = pa.large_string()
        elif kinds == {bool}:
            kind = pa.bool_()
        else:  # a column of floats may start with whole numbers
            is_whole = kinds == {int} and (not declared.startswith("float") or (kept and fold(key) in kept))
            kind = pa.int64() if is_whole else pa.float64()
        fields.append((key, kind))
    return fields


def _parse(text: bytes, schema: pa.Schema) -> pa.Table | None:
    try:
        table = arrow_json.read_json(
            pa.BufferReader(text),
            arrow_json.ReadOptions(use_threads=False, block_size=len(text) + 1),
            arrow_json.ParseOptions(schema, newlines_in_values=False, unexpected_field_behavior="error"),
        )
        table.validate(full=True)  # the text must be UTF-8
    except pa.ArrowException:
        return None
    return table.combine_chunks()


def _count_lines(body: bytes) -> int | None:
    """None unless each one starts and ends a record, which as records are flat means that none spans two."""
    marks = np.frombuffer(body, np.uint8)[: len(body) - _trailing_breaks(body)]
    feeds = np.flatnonzero(marks == ord("\n"))
    has_return = marks[feeds - 1] == ord("\r")
    if b"\r" in body and np.count_nonzero(marks == ord("\r")) != np.count_nonzero(has_return):
        return None
    ends = np.append(feeds - 1 - has_return, -1)
    return len(ends) if (marks[ends] == ord("}")).all() and (marks[feeds + 1] == ord("{")).all() else None


def _trailing_breaks(body: bytes) -> int:
    return len(tail := body[-100:]) - len(tail.rstrip(b"\r\n"))


def _is_exact(body: bytes, columns: list[pa.Array]) -> bool:
    """Whether every record has every key, and each number is the one that Python would read."""
    has_nan = has_signed_zero = False
    for cells in columns:
        if cells.type == pa.float64():
            numbers = cells.drop_null().to_numpy()
            if not _is_small(numbers):
                return False
            has_nan |= bool(np.isnan(numbers).any())
            has_signed_zero |= bool(np.signbit(numbers[numbers == 0]).any())
    if (has_nan and b"-NaN" in body) or (has_signed_zero and has_minus_zero(body)):
        return False
    if not any(cells.null_count for cells in columns):
        return True
    # An absent key is read as a null. Only the number of quotes gives it away.
    texts = [cells for cells in columns if cells.type == pa.large_string()]
    strings = sum(map(len, columns)) + sum(len(cells) - cells.null_count for cells in texts)
    inner = (pc.sum(pc.count_substring(cells, '"')).as_py() or 0 for cells in texts)
    return bool(_count(body, '"') == 2 * strings + (sum(inner) if b"\\" in body else 0))


def _is_small(numbers: Array) -> bool:
    """No integer can have been rounded to one of these."""
    return not (abs(numbers) >= EXACT_INTEGERS).any()


def _count(body: bytes, mark: str) -> int:
    return int(np.count_nonzero(np.frombuffer(body, np.uint8) == ord(mark)))  # far quicker than bytes.count
