"""A sheet that pyarrow cuts into columns. Import this only once pyarrow is known to be there."""

import codecs
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from ...base import Options
from ...errors import Misfit
from ...limits import MAX_PARTS, Limits
from ...values import Value, value_of
from ...values.arrays import EXACT_INTEGERS, Array
from ...values.dates import read_dates
from ...values.texts import TextColumn, offsets_of
from ..arrow.gate import has_minus_zero
from .cells import DOUBTFUL, MISSING, PANDAS_MISSING, infer_column, is_number, numbers_among, read_numbers
from .layout import decimal_param, first_cells
from .sheet import Sheet, read_text

_TEXT, _FLOAT, _INTEGER = pa.large_string(), pa.float64(), pa.int64()
_BLOCK, _LARGE = 2**20, 2**24
_NULLS = {cell for cell in PANDAS_MISSING if cell.lower() in MISSING}
_OPEN_QUOTE = re.compile(rb'[^"\r\n]*(?:"[^"\r\n]*"[^"\r\n]*)*"[^"\r\n]*[\r\n]')  # on the first line
_FRACTION = {mark: re.compile(rf"-?\d+[{mark}]\d+", re.ASCII) for mark in ".,"}
_OF_NUMERAL = r"[-+0-9.,eE'\pZ\pC" + "\u2212]"
# By decimal mark, any cell that `find_decimal` could take for a sign of the other mark.
_OTHER_NUMERAL = {
    ".": rf"^{_OF_NUMERAL}*,{_OF_NUMERAL}*$",
    ",": rf"^{_OF_NUMERAL}*(\.|,{_OF_NUMERAL}*,){_OF_NUMERAL}*$",
}


class DeclinedError(Exception):
    """The careful reader might read this body in another way."""


class ArrowSheet(Sheet):
    def __init__(self, body: bytes, options: Options) -> None:
        self._body, self._options = body.removeprefix(codecs.BOM_UTF8), options
        try:
            self.text = self._body.decode()
        except UnicodeDecodeError:
            self.text = read_text(body, options)
            self._body = self.text.encode()
        self._find_layout(self.text, options)
        self._first = list(map(str.strip, first_cells(self.text, self.layout)))
        self.width = len(self._first)
        if not self._is_regular():
            raise DeclinedError
        self._find_places(options)

    def _is_regular(self) -> bool:
        body, limits, (delimiter, first_row, header, _) = self._body, self._options.limits, self.layout
        return (
            1 < self.width == len(header or self._first) <= MAX_PARTS
            and delimiter in ",;\t|"
            and first_row == 1 + bool(header)
            and not body.startswith(codecs.BOM_UTF8)
            and not body.endswith(b"\x1a")
            and _has_sound_quotes(body, delimiter)
            and limits.number_length <= Limits().number_length
            and (len(body) < limits.cell_length or _longest_line(body) < limits.cell_length)
            # pyarrow skips a line, and not a row.
            and not (header and _OPEN_QUOTE.match(body))
        )

    def _is_blank(self, place: int) -> bool:
        return True  # `cut` declines if it is not

    def cut(self, texts: Collection[int], missing: Mapping[int, frozenset[str]]) -> None:
        """Read the columns in these places as text, and the others as numbers where that is sure."""
        spare = dict.fromkeys(range(self.places[-1] + 1, self.width), pa.string())
        as_text = dict.fromkeys(texts, _TEXT) | spare
        self._decimal = decimal_param(self._options) or self._likely_decimal(as_text)
        own = {place: markers for place, markers in missing.items() if place not in as_text}
        self._nulls = list(_NULLS.intersection(*own.values()))
        as_text |= {place: _TEXT for place, markers in own.items() if numbers_among(markers)}
        is_fraction = _FRACTION[self._decimal].fullmatch
        floats = {place: _FLOAT for place, cell in enumerate(self._first) if is_fraction(cell)}
        try:
            columns = self._parse(floats | as_text)
        except DeclinedError:
            columns = self._parse(as_text := dict.fromkeys(range(self.width), _TEXT))
        self._numbers, doubtful, has_hexadecimal = {}, {}, _has_hexadecimal(self._body)
        for place, column in enumerate(columns):
            if place not in as_text and column.type != pa.string():
                is_sure = place in floats or not has_hexadecimal
                numbers = self._exact(column, is_float=place in floats) if is_sure else None
                if numbers is None:
                    doubtful[place] = _TEXT
                else:
                    self._numbers[place] = numbers
                    columns[place] = pa.nulls(len(column))  # which frees pyarrow's copy
        if doubtful:
            columns = self._parse(floats | as_text | doubtful)
        if not all(_are_blank(columns[place]).all() for place in spare):
            raise DeclinedError
        self._texts = {
            place: column if column.type == _TEXT else column.cast(_TEXT)
            for place, column in enumerate(columns)
            if place not in self._numbers and place not in spare
        }
        longest = self._options.limits.cell_length
        for each in self._texts.values():
            if each.nbytes >= longest and np.diff(offsets_of(each)).max() >= longest:
                raise DeclinedError
        if len(columns[0]) * self.width > self._options.limits.elements or self._may_have_empty_row():
            raise DeclinedError

    def _likely_decimal(self, texts: Collection[int]) -> str:
        """By the first row, or else the separator. `read` declines a cell that speaks for the other mark."""
        cells = [self._first[place] for place in self.places if place not in texts]
        for mark, fraction in _FRACTION.items():
            if any(fraction.fullmatch(cell) and not DOUBTFUL[mark].fullmatch(cell) for cell in cells):
                return mark
        return "," if self.layout.delimiter == ";" else "."

    def _parse(self, types: Mapping[int, pa.DataType]) -> list[pa.Array]:
        names, header = list(map(str, range(self.width))), int(bool(self.layout.header))
        # Blocks take less memory, but pyarrow may cut one inside a quoted line break.
        in_blocks = len(self._body) > _LARGE and not (b'"' in self._body and b"\r" in self._body)
        block = _BLOCK if in_blocks else len(self._body) + 1
        options = (
            csv.ReadOptions(column_names=names, skip_rows=header, use_threads=False, block_size=block),
            csv.ParseOptions(delimiter=self.layout.delimiter, newlines_in_values=True),
            csv.ConvertOptions(
                column_types={names[place]: kind for place, kind in types.items()},
                null_values=self._nulls,
                true_values=[],
                false_values=[],
                check_utf8=False,
                decimal_point=self._decimal,
            ),
        )
        # pyarrow's own pool would keep the blocks' memory after they are joined.
        pool = pa.system_memory_pool() if in_blocks else pa.default_memory_pool()
        try:
            columns = _read(self._body, options, in_blocks, pool).columns
        except pa.ArrowInvalid:
            raise DeclinedError from None
        # The largest first, so that the others fit into the memory that it leaves.
        for place in sorted(range(self.width), key=lambda place: -columns[place].nbytes):
            each = columns[place]
            columns[place] = each.chunk(0) if each.num_chunks == 1 else pa.concat_arrays(each.chunks, pool)
        return list(columns)

    def _exact(self, column: pa.Array, is_float: bool) -> Array | None:
        """The numbers, if they and their dtype are the careful reader's."""
        if column.type not in (_FLOAT, _INTEGER):
            return None
        numbers: Array = column.to_numpy(zero_copy_only=False, writable=True)
        if numbers.dtype.kind == "i":
            return numbers
        if np.count_nonzero(abs(numbers) < EXACT_INTEGERS) + column.null_count < len(numbers):
            return None
        if not numbers.all() and np.signbit(numbers[numbers == 0]).any() and self._has_minus_zero:
            return None
        # To pyarrow +1 is a float.
        return numbers if is_float or (numbers != numbers.round()).any() else None

    @cached_property
    def _has_minus_zero(self) -> bool:
        return has_minus_zero(self._body)

    def _may_have_empty_row(self) -> bool:
        is_empty: Array | bool = True
        for numbers in self._numbers.values():
            if not (is_empty := is_empty & np.isnan(numbers)).any():
                return False
        for texts in self._texts.values():
            if not np.any(is_empty := is_empty & _are_blank(texts)):
                return False
        return bool(np.any(is_empty))

    def read(self, place: int, dtype: str | None, missing: frozenset[str] | None) -> Value:
        """What the careful reader makes of a column. It may raise a `Misfit`, whose place is not a row."""
        if place in self._numbers:
            return value_of(self._numbers[place])
        column = TextColumn(texts := self._texts[place])
        if dtype == "str":
            return _with_gaps(texts, missing)
        if dtype is not None and dtype.startswith("datetime"):
            order = self._options.choice("dates", "dmy", "mdy")
            if (dates := column.read_iso_dates(dtype)) is not None:
                return value_of(dates)
            return value_of(column.convert(lambda each: read_dates(list(map(str.strip, each)), dtype, order)))
        joined = bytes(texts.buffers()[2])
        has_marks = b"," in joined or b"." in joined
        if has_marks and pc.match_substring_regex(texts, _OTHER_NUMERAL[self._decimal]).true_count:
            raise DeclinedError
        if dtype is not None:
            return value_of(column.convert(lambda each: read_numbers(each.tolist(), self._decimal, missing)))
        markers = PANDAS_MISSING if missing is None else missing
        if is_number(first := texts[0].as_py()) or first.strip() in map(str.strip, markers):
            with suppress(Misfit):
                return value_of(
                    column.convert(lambda each: infer_column(each.tolist(), self._decimal, markers))
                )
        if not self.names:
            raise DeclinedError
        return _with_gaps(texts, markers)


def _read(body: bytes, options: tuple[object, ...], in_blocks: bool, pool: pa.MemoryPool) -> pa.Table:
    if in_blocks:
        with suppress(pa.ArrowInvalid):  # this keeps the first block's types, which a later one may not fit
            return csv.open_csv(pa.BufferReader(body), *options, memory_pool=pool).read_all()
    return csv.read_csv(pa.BufferReader(body), *options, memory_pool=pool)


def _with_gaps(texts: pa.Array, missing: frozenset[str] | None) -> TextColumn:
    if missing and (gaps := pc.is_in(texts, pa.array(missing, _TEXT))).true_count:
        texts = pc.if_else(gaps, None, texts)
    return TextColumn(texts, np.nan)


def _are_blank(texts: pa.Array) -> Array:
    return np.asarray(pc.or_(pc.equal(pc.binary_length(texts), 0), pc.utf8_is_space(texts)))


def _has_sound_quotes(body: bytes, delimiter: str) -> bool:
    """Whether each quote opens a cell, closes one or is doubled. pyarrow lets others pass."""
    if b'"' not in body:
        return True
    marks = np.frombuffer(b"\n%b\n" % body, np.uint8)
    quotes = np.flatnonzero(marks == ord('"'))
    beside = marks[quotes[::2] - 1].tobytes() + marks[quotes[1::2] + 1].tobytes()
    return len(quotes) % 2 == 0 and not beside.translate(None, b'"\r\n' + delimiter.encode())


def _has_hexadecimal(body: bytes) -> bool:
    """Whether a cell may start with 0x, which pyarrow would read as an integer."""
    marks = np.frombuffer(body, np.uint8)
    for letter in b"xX":
        if letter in body:
            places = np.flatnonzero(marks == letter)
            before = marks.take(places[marks[places - 1] == ord("0")] - 2, mode="wrap").tobytes()
            if body.startswith(bytes([48, letter])) or any(mark in before for mark in b',;|"\t\r\n -+'):
                return True
    return False


def _longest_line(body: bytes) -> int:
    feeds = np.flatnonzero(np.frombuffer(body, np.uint8) == ord("\n"))
    return int(np.diff(feeds, prepend=0, append=len(body)).max())
