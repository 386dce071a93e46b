"""A sheet that pyarrow has cut into columns. Import this only once pyarrow is known to be there."""

import codecs
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from ...base import Options
from ...errors import Misfit
from ...limits import MAX_PARTS
from ...values import Value, value_of
from ...values.arrays import EXACT_INTEGERS, Array
from ...values.dates import to_dates
from ...values.texts import TextColumn, offsets_of
from .cells import MISSING, is_number, read_numbers
from .layout import decimal_param, first_rows
from .sheet import Sheet

_LONGEST_NUMERAL = 300
# Any cell with a comma that `find_decimal` could take notice of.
_NUMERAL_WITH_COMMA = r"^[^A-DF-Za-df-z]*,[^A-DF-Za-df-z]*$"


class DeclinedError(Exception):
    """The careful reader might read this body in another way."""


class ArrowSheet(Sheet):
    def __init__(self, body: bytes, options: Options) -> None:
        body = body.removeprefix(codecs.BOM_UTF8)
        try:
            self.text = body.decode()
        except UnicodeDecodeError:
            raise DeclinedError from None
        self._find_layout(self.text, options)
        delimiter, has_header = self.layout.delimiter, self.layout.header is not None
        # Between semicolons, the decimal mark is to be found. Above a header there may be titles.
        if delimiter not in ",\t|" or decimal_param(options) == "," or self.layout.first_row > 1 + has_header:
            raise DeclinedError
        if (
            body.startswith(codecs.BOM_UTF8)
            or body.endswith(b"\x1a")
            or not _has_sound_quotes(body, delimiter)
        ):
            raise DeclinedError
        self._options = options
        self.width = len(self.layout.header or next(first_rows(self.text, delimiter), ()))
        if not 1 < self.width <= MAX_PARTS:
            raise DeclinedError
        self._columns = [_Cells(texts, options) for texts in _cut(body, delimiter, self.width, has_header)]
        rows = len(self._columns[0].lengths)
        if rows * self.width > options.limits.elements or self._has_empty_row():
            raise DeclinedError
        self._find_places(options)

    def _has_empty_row(self) -> bool:
        return not any(cells.lengths.all() for cells in self._columns) and not np.all(
            sum(cells.lengths for cells in self._columns)
        )

    def column(self, place: int) -> list[str]:
        return list(self._columns[place].texts.to_pylist())

    def read(self, place: int, dtype: str | None) -> Value:
        """What the careful reader makes of a column. It may raise a `Misfit`, whose place is not a row."""
        cells = self._columns[place]
        text = TextColumn(cells.texts)
        if dtype == "str":
            return text
        if dtype is not None and dtype.startswith("datetime"):
            order = self._options.choice("dates", "dmy", "mdy")
            return value_of(text.convert(lambda each: to_dates(each.tolist(), np.dtype(dtype), order)))
        if (
            b"," in cells.joined
            and pc.any(pc.match_substring_regex(cells.texts, _NUMERAL_WITH_COMMA)).as_py()
        ):
            raise DeclinedError
        if (numbers := cells.read_plain_numbers()) is not None:
            return value_of(numbers)
        may_be_text = dtype is None and self.names
        if may_be_text and not is_number(cells.texts[0].as_py()):
            return text
        try:
            return value_of(text.convert(lambda each: read_numbers(each.tolist(), ".")))
        except Misfit:
            if not may_be_text:
                raise
        return text


class _Cells:
    """One column's text."""

    def __init__(self, texts: pa.Array, options: Options) -> None:
        offsets = offsets_of(texts)
        self.texts, self.lengths = texts, offsets[1:] - offsets[:-1]
        self.joined: bytes = texts.buffers()[2][offsets[0] : offsets[-1]].to_pybytes()
        self._longest = self.lengths.max()
        if self._longest >= options.limits.cell_length:
            raise DeclinedError
        if b" " in self.joined or b"\t" in self.joined:  # which the careful reader may strip
            ends = np.concatenate([offsets[:-1], offsets[1:] - 1])[np.tile(self.lengths > 0, 2)]
            marks = np.frombuffer(self.joined, np.uint8)[ends - offsets[0]]
            if ((marks == ord(" ")) | (marks == ord("\t"))).any():
                raise DeclinedError

    def read_plain_numbers(self) -> Array | None:
        """Where pyarrow's numerals and ours agree."""
        texts, joined = self.texts, self.joined
        if self._longest > _LONGEST_NUMERAL or b"x" in joined or b"X" in joined:  # pyarrow reads hexadecimal
            return None
        if b"n" in joined or b"N" in joined:  # as every word for a missing value has
            texts = pc.if_else(pc.is_in(pc.ascii_lower(texts), pa.array(MISSING, texts.type)), None, texts)
        elif not self.lengths.all():
            texts = pc.if_else(self.lengths == 0, None, texts)
        is_float = texts.null_count or b"." in joined or b"e" in joined or b"E" in joined
        kind = pa.float64() if is_float else pa.int64()
        with suppress(pa.ArrowInvalid):
            if not joined[:1].isdigit():
                texts[:8].cast(kind)  # pyarrow would go on to refuse every cell, which is slow
            numbers: Array = texts.cast(kind).to_numpy(zero_copy_only=False, writable=True)
            if not is_float:
                return numbers
            if np.count_nonzero(abs(numbers) < EXACT_INTEGERS) + texts.null_count < len(numbers):
                return None
            if b"-" in joined and len(zeros := np.flatnonzero(np.signbit(numbers) & (numbers == 0))):
                # The integer -0 is 0.
                numbers[zeros[np.asarray(pc.match_substring_regex(texts.take(zeros), "^-0+$"))]] = 0
            return numbers
        return None


def _cut(body: bytes, delimiter: str, width: int, has_header: bool) -> list[pa.Array]:
    """Every cell as text. The header is read as a row, since pyarrow skips by lines and not by rows."""
    names = list(map(str, range(width)))
    try:
        table = csv.read_csv(
            pa.BufferReader(body),
            csv.ReadOptions(column_names=names, use_threads=False, block_size=len(body) + 1),
            csv.ParseOptions(delimiter=delimiter, newlines_in_values=True),
            csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string()), check_utf8=False),
        )
    except pa.ArrowInvalid:
        raise DeclinedError from None
    if len(table) <= has_header:
        raise DeclinedError
    return [column.chunk(0)[int(has_header) :] for column in table.combine_chunks().columns]


def _has_sound_quotes(body: bytes, delimiter: str) -> bool:
    """Whether each quote opens a cell, closes one or is doubled. pyarrow lets others pass."""
    if b'"' not in body:
        return True
    marks = np.frombuffer(b"\n%b\n" % body, np.uint8)
    quotes = np.flatnonzero(marks == ord('"'))
    beside = marks[quotes[::2] - 1].tobytes() + marks[quotes[1::2] + 1].tobytes()
    return len(quotes) % 2 == 0 and not beside.translate(None, b'"\r\n' + delimiter.encode())
