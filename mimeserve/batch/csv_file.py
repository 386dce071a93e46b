"""Applies the endpoint's CSV rules to a whole file, so that every batch of its rows is read alike."""

import csv
import io
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice

from ..serializers.base import Options
from ..serializers.charsets import utf8_margin
from ..serializers.errors import Misfit, RequestError
from ..serializers.formats.csv.cells import decimal_evidence, find_decimal, may_have_decimal_comma
from ..serializers.formats.csv.layout import first_cells, reader
from ..serializers.formats.csv.serializer import number_cells
from ..serializers.formats.csv.sheet import FALLBACK_CHARSET, Rows, Sheet, apply_empty_rows, unpad
from ..serializers.formats.csv.totals import count_totals, may_be_totals, totals_param
from .batches import TextBatch
from .files import TSV, BatchError, Source, in_flags
from .records import Record, csv_records, in_groups, read_blocks, read_lines

log = logging.getLogger("mimeserve")

_HEAD_LINES, _SCAN_ROWS = 250, 5000
_DELIMITER_NAMES = {",": "comma", "\t": "tab", " ": "space"}
_PADDING = b' \t\r\n\x1a"'


class CsvFile:
    def __init__(self, source: Source, options: Options) -> None:
        """Finds the charset, the layout and the decimal mark, which takes up to three passes."""
        self._source, self._options = source, options
        params = ({"delimiter": "tab"} if source.media.name == TSV else {}) | dict(options.params)
        self._declared_charset = params.get("charset")
        self._charset = params["charset"] = self._find_charset()
        with self._lines() as (lines, _):
            first, *rest = list(islice(lines, _HEAD_LINES)) or [b""]
        # Below the first line, a zero byte or a broken character is the fault of its row alone.
        head = first + self._text(b"".join(rest).replace(b"\0", b"")).encode(self._charset, "replace")
        self._head = Rows(head, options._replace(params=params))
        self._layout = layout = self._head.layout
        self._padding = _PADDING + layout.delimiter.encode()
        self._params = params | {
            "delimiter": _DELIMITER_NAMES.get(layout.delimiter, layout.delimiter),
            "header": "present" if layout.header else "absent",
            "totals": "keep",
        }
        if layout.header:
            self._params["header_rows"] = "1"
        self._totals = totals_param(options)
        if "decimal" not in params:
            self._params["decimal"] = "comma" if self._find_decimal() == "," else "point"

    def batches(self, size: int) -> Iterator[tuple[TextBatch, int]]:
        """Each batch, and how much of the file has been read with it."""
        with self._lines() as (lines, tell):
            records = self._records(lines)
            header = self._header(list(islice(records, self._layout.first_row - 1)))
            totals: list[Record] = []
            for numbers, rows in in_groups(self._above_totals(self._rows(records), totals), size):
                params = dict(self._params)
                if any(map(self._may_be_empty, rows)):  # those that are only padding are already gone
                    params["empty_rows"] = "keep"
                yield (
                    TextBatch(str(self._source), numbers, rows, self._source.media.name, params, header),
                    tell(),
                )
            for number, row in totals if self._totals is None else ():
                name, media_type = str(self._source), self._source.media.name
                yield TextBatch(name, [number], [row], media_type, self._params, header, True), tell()

    def _records(self, lines: Iterator[bytes]) -> Iterator[Record]:
        return csv_records(lines, self._layout.delimiter, self._options.limits.cell_length, self._source)

    def _header(self, above: list[Record]) -> bytes:
        """The header as one row."""
        if self._options.params.get("header_rows") != "2":
            return above[-1][1] if self._layout.header else b""
        csv.writer(text := io.StringIO(), delimiter=self._layout.delimiter).writerow(
            self._layout.header or ()
        )
        return text.getvalue().encode(self._charset)

    def _above_totals(self, rows: Iterator[Record], totals: list[Record]) -> Iterator[Record]:
        """The rows, but for the last one or two if they are totals, which are put into `totals`."""
        before: list[Record] = []  # each is a row that is filled, and the empty ones below it
        held: list[Record] = []
        for row in rows:
            if not self._may_be_empty(row[1]):
                yield from before
                before, held = held, []
            held.append(row)
        if before and self._totals != "keep" and may_be_totals(held[0][1]):
            with suppress(csv.Error):
                cells = self._cells(before[0][1]), self._cells(held[0][1])
                count = count_totals(*cells, self._filled_cells, self._options)
                totals += [each.pop(0) for each in (before, held)[2 - count :]]
        yield from before + held

    def _filled_cells(self) -> Iterator[list[str]]:
        with self._lines() as (lines, _):
            records = islice(self._records(lines), self._layout.first_row - 1, None)
            yield from (self._cells(record) for _, record in records if not self._may_be_empty(record))

    def _rows(self, records: Iterator[Record]) -> Iterator[Record]:
        """The records that the endpoint takes for rows. Only one that may be empty needs to be parsed."""
        width = len(self._layout.header or first_cells(self._head.text, self._layout))
        filled = ["x"]
        parsed = (
            (record, self._cells(record[1]) if self._may_be_empty(record[1]) else filled)
            for record in records
        )
        for (number, record), cells in apply_empty_rows(
            parsed, self._head.empty_rows, width, self._ambiguous
        ):
            if cells:
                yield number, b'""\n' if cells == [""] else record

    def _may_be_empty(self, record: bytes) -> bool:
        return not record.lstrip(self._padding)

    def _cells(self, record: bytes) -> list[str]:
        text = unpad(self._text(record).rstrip("\x1a"), self._layout.delimiter)
        return next(reader([text], self._layout.delimiter, strict=False))[1]

    def _ambiguous(self, record: Record, problem: str) -> BatchError:
        return BatchError(f"{self._source}, line {record[0]}: {in_flags(problem)}")

    def _find_charset(self) -> str:
        with self._source.open() as (stream, _):
            blocks, is_utf8 = read_blocks(stream, self._declared_charset)
            if is_utf8 or sum(utf8_margin(block) for block in blocks if not block.isascii()) >= 0:
                return "utf-8"
        log.warning("%s is not UTF-8, so it is read as %s", self._source, FALLBACK_CHARSET)
        return FALLBACK_CHARSET

    def _find_decimal(self) -> str:
        delimiter = self._layout.delimiter
        with self._source.open() as (stream, _):
            blocks = read_blocks(stream, self._declared_charset)[0]
            if not any(may_have_decimal_comma(self._text(block), delimiter) for block in blocks):
                return "."
        evidence: list[str] = []
        for batch, _ in self.batches(_SCAN_ROWS):
            evidence = decimal_evidence([*evidence, *self._number_cells(batch, range(len(batch)))])
        try:
            return find_decimal(evidence, delimiter)
        except Misfit as doubt:
            line = self._line_of(str(doubt.path[0]))
            raise BatchError(f"{self._source}, line {line}: {in_flags(doubt.problem)}") from None

    def _line_of(self, cell: str) -> int:
        return next(
            batch.numbers[row]
            for batch, _ in self.batches(_SCAN_ROWS)
            for row, record in enumerate(batch.records)
            if cell in self._text(record) and cell in self._number_cells(batch, [row])
        )

    def _number_cells(self, batch: TextBatch, rows: Sequence[int]) -> list[str]:
        """The cells that the endpoint would try to read as numbers, in those rows that it can read."""
        options = self._options._replace(params=batch.params)
        try:
            return number_cells(Sheet(batch.request(rows, for_hook=False)[0], options), options)
        except RequestError:
            if len(rows) == 1:
                return []
        half = len(rows) // 2
        return self._number_cells(batch, rows[:half]) + self._number_cells(batch, rows[half:])

    def _text(self, data: bytes) -> str:
        return data.decode(self._charset, "replace")

    @contextmanager
    def _lines(self) -> Iterator[tuple[Iterator[bytes], Callable[[], int]]]:
        with self._source.open() as (stream, tell):
            yield read_lines(stream, self._declared_charset), tell
