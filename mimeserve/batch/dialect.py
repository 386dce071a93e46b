"""What is settled once for a CSV file, since its pieces might each guess otherwise."""

import csv
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice

from ..serializers.base import Options
from ..serializers.errors import Misfit, quote
from ..serializers.formats.csv.cells import find_decimal, is_number
from ..serializers.formats.csv.layout import Layout, reader
from ..serializers.formats.csv.sheet import Rows
from ..serializers.values.names import match_names
from .files import BatchError
from .records import Record, csv_records

_HEAD_LINES, _ENOUGH_PROOFS = 250, 200
_SPACE = b" \t\r\n\x1a"
_EITHER = re.compile(r"[+-]?[1-9]\d?\d?([.,])\d{3}")  # as in 1,234, which proves nothing


class CsvFile:
    def __init__(self, name: str, lines: Iterator[bytes], options: Options) -> None:
        self.name, self._options = name, options
        head = list(islice(lines, _HEAD_LINES))
        # A zero byte or a bad one in a row is that row's fault.
        sample = b"".join([*head[:1], *(line.replace(b"\0", b"") for line in head[1:])])
        sample = sample.decode(guess_charset(sample) or "utf-8", "replace").encode()
        self.layout: Layout = Rows(sample, options).layout
        records = csv_records(chain(head, lines), self.layout.delimiter, options.limits.cell_length, name)
        above = list(islice(records, self.layout.first_row - 1))
        self.header = above[-1][1] if self.layout.header else b""
        self.records = records
        self._padding = _SPACE + b'"' + self.layout.delimiter.encode()

    def is_empty(self, record: bytes) -> bool:
        return not record.strip(self._padding)

    def rows(self) -> Iterator[Record]:
        """Only the whole file shows which of its empty rows are padding."""
        policy = self._options.choice("empty_rows", "keep", "skip") or (
            "skip" if self._options.refuses_missing else None
        )
        width, padding = len(self.layout.header or ()), self._padding
        empty: list[Record] = []
        for number, record in self.records:
            if not record.lstrip(padding):
                if policy != "skip" and (width == 1 or record.strip(_SPACE)):
                    empty.append((number, record))
                continue
            width = width or len(self.cells(record))
            if empty:
                yield from self._kept(empty, is_doubtful=not policy and width == 1)
                empty = []
            yield number, record
        if policy or width != 1:
            yield from self._kept(empty, is_doubtful=not policy)
        else:
            yield from (each for each in empty if each[1].strip(_SPACE))

    def _kept(self, empty: list[Record], is_doubtful: bool) -> Iterator[Record]:
        for number, record in empty:
            if is_doubtful and b'"' not in record:
                remedy = "add --content-type empty_rows=skip or --content-type empty_rows=keep"
                problem = f"an empty row may be padding or missing values: {remedy}"
                raise BatchError(f"{self.name}, line {number}: {problem}")
            yield number, record if record.strip(_SPACE) else b'""\n'

    def cells(self, record: bytes) -> list[str]:
        with suppress(csv.Error):
            return next(reader([record.decode(errors="replace")], self.layout.delimiter, strict=False))[1]
        return []

    def fractions(self, records: Iterable[Record], mark: str = "") -> Iterator[tuple[int, str]]:
        """The numbers that have this mark, or else either, each with its line."""
        declared, header = self._options.columns, self.layout.header
        places = dict(enumerate(declared.values())) if header is None else {}
        if header and (matched := match_names(declared, header)):
            dtypes = {sent: declared[name] for name, sent in matched.items()}
            places = {place: dtypes.get(name, "str") for place, name in enumerate(header)}
        elif header:
            places = {header.index(sent): "str" for sent in match_names(self._options.keep, header).values()}
        texts = {place for place, dtype in places.items() if str(dtype).startswith(("str", "datetime"))}
        if self._options.wants == "text" or (texts and len(texts) == len(header or places)):
            return
        may_have_one = re.compile("|".join(map(self._sign_of, mark or ".,")).encode()).search
        for number, record in records:
            if may_have_one(record):
                for place, cell in enumerate(map(str.strip, self.cells(record))):
                    if place not in texts and any(each in cell for each in mark or ".,") and is_number(cell):
                        yield number, cell

    def _sign_of(self, mark: str) -> str:
        """A quick test of a whole record, which passes over dates such as 31.03.2024."""
        if mark == self.layout.delimiter:
            return r'"[ +-]*[\d. \'\xc2\xa0\xe2\x80\xaf]*,\d'
        return rf"[{mark}](?<![{mark}]\d\d[{mark}])(?:\d{{3}}|\d\d?(?![\d{mark}]))"


class DecimalMark:
    """A file's first fractions settle it by the endpoint's rule, and later ones must not put it in doubt."""

    def __init__(self, file: CsvFile) -> None:
        """It uses up the file's rows."""
        self._file, self._proofs = file, list[tuple[int, str]]()
        doubtful: dict[str, tuple[int, str]] = {}
        for number, cell in file.fractions(file.records):
            if either := _EITHER.fullmatch(cell):
                doubtful.setdefault(either[1], (number, cell))
            elif len(self._proofs) < _ENOUGH_PROOFS:
                self._proofs.append((number, cell))
            else:
                break
        self._proofs += doubtful.values()
        self.mark = self._judge(self._proofs)
        self._other = "." if self.mark == "," else ","
        self._has_thousands = self._shows_thousands(self._proofs)

    def check(self, records: Iterable[Record]) -> None:
        if not self._has_thousands and (found := list(self._file.fractions(records, self._other))):
            self._judge(self._proofs + found)
            self._has_thousands = self._shows_thousands(found)

    def _shows_thousands(self, fractions: list[tuple[int, str]]) -> bool:
        """Then the other mark is known to group them, and a number that misuses it is only a bad row."""
        return any(self._other in cell and sum(map(cell.count, ".,")) > 1 for _, cell in fractions)

    def _judge(self, fractions: list[tuple[int, str]]) -> str:
        try:
            return find_decimal([cell for _, cell in fractions], self._file.layout.delimiter)
        except Misfit as doubt:
            number, cell = next(each for each in fractions if each[1] == doubt.path[0])
            remedy = "add --content-type decimal=point or --content-type decimal=comma"
            problem = f"cannot tell the decimal mark of {quote(cell)}: {remedy}"
            raise BatchError(f"{self._file.name}, line {number}: {problem}") from None


def guess_charset(text: bytes) -> str | None:
    """None for ASCII, which settles nothing. A few broken characters do not outvote good ones."""
    if text.isascii():
        return None
    decoded = text.decode(errors="replace")
    beyond_ascii = len(decoded) - len(decoded.encode("ascii", "ignore"))
    broken = decoded.count("\ufffd") - text.count("\ufffd".encode())
    return "utf-8" if 2 * broken <= beyond_ascii else "windows-1252"
