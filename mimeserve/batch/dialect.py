"""What is settled once for a CSV file, since its pieces might each guess otherwise."""

import csv
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice

from ..serializers.base import Options
from ..serializers.formats.csv.layout import Layout, reader
from ..serializers.formats.csv.sheet import Rows
from ..serializers.values.names import match_names
from .files import BatchError
from .records import Record, csv_records

_HEAD_LINES, _ENOUGH_PROOFS = 250, 200
_SPACE = b" \t\r\n\x1a"
_FRACTION = re.compile(rb"[.,]\d")
# Three digits after the only mark, as in 1,234, prove nothing.
_PROOF = re.compile(
    r"(?![+-]?[1-9]\d?\d?[.,]\d{3}$)[+-]?(?:[\d ']*|[\d,]+(?=\.)|[\d.]+(?=,))([.,])\d+(?:[eE][+-]?\d+)?"
)


class CsvFile:
    def __init__(self, name: str, lines: Iterator[bytes], options: Options) -> None:
        self._name, self._options = name, options
        head = list(islice(lines, _HEAD_LINES))
        # A zero byte or a bad one in a row is that row's fault.
        sample = b"".join([*head[:1], *(line.replace(b"\0", b"") for line in head[1:])])
        sample = sample.decode(guess_charset(sample) or "utf-8", "replace").encode()
        self.layout: Layout = Rows(sample, options).layout
        records = csv_records(chain(head, lines), self.layout.delimiter, options.limits.cell_length, name)
        above = list(islice(records, self.layout.first_row - 1))
        self.header = above[-1][1] if self.layout.header else b""
        self._records = records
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
        for number, record in self._records:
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
                raise BatchError(f"{self._name}, line {number}: {problem}")
            yield number, record if record.strip(_SPACE) else b'""\n'

    def cells(self, record: bytes) -> list[str]:
        with suppress(csv.Error):
            return next(reader([record.decode(errors="replace")], self.layout.delimiter, strict=False))[1]
        return []

    def find_decimal(self) -> str | None:
        """The mark that most of the first fractions have, however late they come. It uses up the rows."""
        marks = list(islice(self._marks(record for _, record in self._records), _ENOUGH_PROOFS))
        commas = 2 * marks.count(",")
        return None if commas == len(marks) else "comma" if commas > len(marks) else "point"

    def _marks(self, records: Iterable[bytes]) -> Iterator[str]:
        declared, header = self._options.columns, self.layout.header
        places = dict(enumerate(declared.values())) if header is None else {}
        if header and (matched := match_names(declared, header)):
            dtypes = {sent: declared[name] for name, sent in matched.items()}
            places = {place: dtypes.get(name, "str") for place, name in enumerate(header)}
        texts = {place for place, dtype in places.items() if str(dtype).startswith(("str", "datetime"))}
        if self._options.wants == "text" or (texts and len(texts) == len(places)):
            return
        has_commas = self.layout.delimiter == ","
        for record in records:
            if (not has_commas or b"." in record or b'"' in record) and _FRACTION.search(record):
                cells = (cell.strip() for place, cell in enumerate(self.cells(record)) if place not in texts)
                yield from (proof[1] for proof in map(_PROOF.fullmatch, cells) if proof)


def guess_charset(text: bytes) -> str | None:
    """None for ASCII, which settles nothing. A few broken characters do not outvote good ones."""
    if text.isascii():
        return None
    decoded = text.decode(errors="replace")
    beyond_ascii = len(decoded) - len(decoded.encode("ascii", "ignore"))
    broken = decoded.count("\ufffd") - text.count("\ufffd".encode())
    return "utf-8" if 2 * broken <= beyond_ascii else "windows-1252"
