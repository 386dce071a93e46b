"""A CSV body as a grid of text, which can say where each cell was."""

import csv
import io
import re
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain, islice
from operator import itemgetter
from typing import TypeVar

from ...base import Options
from ...charsets import to_text
from ...errors import RequestError, unreadable
from ...limits import too_large
from .layout import Record, declared_width, find_layout, reader

_Place = TypeVar("_Place")

FALLBACK_CHARSET = "windows-1252"
_INDEX_NAMES = ("", "Unnamed: 0")
_MOST_SPARE = 20_000
_PIECE = 2**17
_bound_lock = threading.RLock()
_EMPTY_ROW = (
    "an empty row may be padding or missing values: add empty_rows=skip or empty_rows=keep to Content-Type"
)


@contextmanager
def _cells_up_to(length: int) -> Iterator[None]:
    """The csv module has one bound for the whole process, so threads take turns, and it is put back."""
    with _bound_lock:
        previous = csv.field_size_limit(min(length, 2**31 - 1))
        try:
            yield
        finally:
            csv.field_size_limit(previous)


def read_text(body: bytes, options: Options) -> str:
    text = to_text(body, options, fallback=FALLBACK_CHARSET).rstrip("\x1a")
    if "\0" in text:
        row = text.count("\n", 0, text.index("\0")) + 1
        message = f"row {row}: expected text, found a zero byte. UTF-16 needs a byte order mark or a charset"
        raise unreadable("csv.syntax", message, row=row)
    return text


class Rows:
    """The body's text and layout, which are enough to say where a cell was."""

    def __init__(self, body: bytes, options: Options) -> None:
        text = read_text(body, options)
        self._find_layout(text, options)
        self.text = unpad(text, self.layout.delimiter)

    def _find_layout(self, text: str, options: Options) -> None:
        self._longest = options.limits.cell_length
        with _cells_up_to(self._longest):
            self.layout = find_layout(text, options)
            if self.layout.header and not options.columns.keys() <= set(self.layout.header):
                self.layout = self.layout._replace(header=self._names_as_trained(text, options))
        # Batch transform joins by line, so there every line is a record.
        self.empty_rows = options.choice("empty_rows", "keep", "skip") or (
            "keep" if options.line_per_row else "skip" if options.refuses_missing else None
        )
        header = self.layout.header
        is_index = header is not None and header[0] in _INDEX_NAMES and any(header[1:])
        self.first_place = int(is_index and _INDEX_NAMES[1] not in options.columns)
        """The position of the first column that holds data, past pandas' index."""

    def _names_as_trained(self, text: str, options: Options) -> list[str]:
        """The header, with pandas' names for blank, padded and repeated cells where the model has them."""
        header = self.layout.header or []
        records = reader(_lines(text), self.layout.delimiter, strict=False, skips_spaces=False)
        written = header
        with suppress(csv.Error, StopIteration):
            cells = next(islice(records, self.layout.first_row - 2, None))[1]
            written = cells if list(map(str.strip, cells)) == header else header
        names, taken = [], set(written)
        repeats: Counter[str] = Counter()
        for place, (name, cell) in enumerate(zip(header, written, strict=True)):
            own = cell or f"Unnamed: {place}"
            if cell and repeats[cell]:
                while (own := f"{cell}.{repeats[cell]}") in taken:
                    repeats[cell] += 1
            repeats[cell] += 1
            names.append(own if own in options.columns else name)
        return names

    def _records(self) -> Iterator[Record]:
        records = reader(_lines(self.text), self.layout.delimiter, strict=True, skips_spaces=False)
        records = islice(records, self.layout.first_row - 1, None)
        return apply_empty_rows(records, self.empty_rows, len(self.layout.header or ()), _ambiguous)

    def fault(self, index: int, place: int, type: str, problem: str, status: int = 400) -> RequestError:
        """An error about the cell in data row `index`, counted from 0, and in the body's column `place`."""
        row = self.layout.first_row + index
        if self.empty_rows == "skip" or _has_empty_line(self.text):
            with _cells_up_to(self._longest):
                row, _ = next(islice(filter(itemgetter(1), self._records()), index, None))
        message = f"row {row}, column {place + 1}: {problem}"
        return RequestError(message, status, type=type, location={"row": row, "column": place + 1})


class Sheet(Rows):
    def __init__(self, body: bytes, options: Options) -> None:
        super().__init__(body, options)
        with _cells_up_to(self._longest):
            self.cells, self.width = self._read()
        """Row after row, without the header."""
        options.limits.check("elements", len(self.cells))
        self._find_places(options)

    def _find_places(self, options: Options) -> None:
        self.places = list(range(self.first_place, self.width))
        """The positions of the columns that hold data."""
        for place in self.places[:-_MOST_SPARE:-1]:  # spreadsheets pad a sheet to the right
            if not self._is_spare(place, options) or not self._is_blank(place):
                break
            self.places.pop()
        header = self.layout.header
        self.names = None if header is None else [header[place] for place in self.places]

    def _is_spare(self, place: int, options: Options) -> bool:
        if self.layout.header is None:
            return 0 < (declared_width(options) or 0) <= place
        return len(self.places) > 1 and not self.layout.header[place]

    def _is_blank(self, place: int) -> bool:
        return not _is_filled(self.column(place))

    def column(self, place: int) -> list[str]:
        return self.cells[place :: self.width]

    def _read(self) -> tuple[list[str], int]:
        cells: list[str] = []
        width = len(self.layout.header or ())
        row = self.layout.first_row - 1
        try:
            for row, record in self._records():
                if record and len(record) != (width := width or len(record)):
                    raise _ragged(row, width, len(record), self.layout.delimiter)
                cells += record
        except csv.Error as error:
            if "field limit" in str(error):
                raise too_large("cell_length", self._longest, f"more in row {row + 1}") from None
            problem = {"unexpected end of data": "expected a closing quote, found the end of the body"}.get(
                str(error),
                "expected a separator after a closing quote" if "expected after" in str(error) else error,
            )
            raise unreadable("csv.syntax", f"row {row + 1}: {problem}", row=row + 1) from None
        if not cells:
            raise unreadable("body.empty", "the body is empty but for a header or white space")
        return cells, width


def _lines(text: str) -> Iterator[str]:
    """A piece at a time, since StringIO takes four bytes for each character."""

    def pieces(start: int = 0) -> Iterator[io.StringIO]:
        while start < len(text):
            end = text.find("\n", start + _PIECE) + 1 or len(text)
            yield io.StringIO(text[start:end], newline="")
            start = end

    return chain.from_iterable(pieces())


def _has_empty_line(text: str) -> bool:
    return text.startswith(("\r", "\n")) or any(ends in text for ends in ("\n\n", "\r\r", "\n\r"))


def apply_empty_rows(
    records: Iterable[tuple[_Place, list[str]]],
    policy: str | None,
    width: int,
    ambiguous: Callable[[_Place, str], Exception],
) -> Iterator[tuple[_Place, list[str]]]:
    """The records, with no cells in those that are no row. A `width` of 0 stands for the first row's.

    With `keep`, an empty line in a lone column is a missing value. With no policy it is ambiguous
    between two rows, and so is a last row of empty cells.
    """
    rows, blank, last = 0, None, None
    for place, cells in records:
        if policy == "skip":
            cells = cells if _is_filled(cells) else []
        elif cells:
            if blank is not None:
                raise ambiguous(blank, _EMPTY_ROW)
            rows, width, last = (
                rows + 1,
                width or len(cells),
                None if cells[0].strip() or _is_filled(cells) else place,
            )
        elif rows and width == 1:
            if policy == "keep":
                cells = [""]
            elif blank is None:
                blank = place
        yield place, cells
    if policy is None and last is not None and rows > 1 and width > 1:
        raise ambiguous(last, _EMPTY_ROW)


def _is_filled(cells: list[str]) -> bool:
    return any(map(str.strip, cells))


def _ambiguous(row: int, problem: str) -> RequestError:
    return unreadable("csv.ambiguous", f"row {row}: {problem}", row=row)


def _ragged(row: int, expected: int, found: int, delimiter: str) -> RequestError:
    message = f"row {row}: expected {expected} cells, like the rows above, found {found}"
    if found > expected and delimiter == ",":
        message += ". Remove a title that has no header below it, quote a cell's comma, or add decimal=comma"
    return unreadable("csv.ragged", message, row=row)


def unpad(text: str, delimiter: str) -> str:
    """Drop the spaces around a quoted cell, and lines of spaces. Other cells keep theirs, as in pandas."""
    ends, pads = re.escape(delimiter) + r"\r\n", " " if delimiter == "\t" else " \t"
    if not any(pad in text for pad in pads):
        return text
    if delimiter == " ":
        padding = rf"(?<![{pads}])[{pads}]+(?![^{ends}])"
    else:
        padding = rf"(?<![^\r\n])[{pads}]+(?![^\r\n])"
        breaks = [end for end in "\r\n" if end in text]
        has_blank = re.match(padding, text) or any(re.search(end + padding, text) for end in breaks)
        if not has_blank and not ('"' in text and any(mark in text for mark in (' "', '" ', '"\t'))):
            return text
    quoted = rf'(?<![^{ends}]) *("[^"]*(?:""[^"]*)*")(?:[{pads}]+(?![^{ends}]))?'
    # Several times quicker than substituting the group.
    return "".join(filter(None, re.split(f"{quoted}|{padding}" if '"' in text else padding, text)))
