"""Cutting a file into pieces."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from io import BufferedReader

from ..serializers.base import Options
from .dialect import CsvFile, DecimalMark, guess_charset
from .files import LINES, PARQUET, TSV, Source, reading
from .pieces import ArrowPiece, Piece, TextPiece
from .records import in_runs, read_lines

_PIECE_BYTES = 8 * 2**20
_MARK_NAMES = {",": "comma", "\t": "tab", " ": "space"}

Cuts = Iterator[tuple[Piece, int]]
"""Each piece, and how much of the source's size has been read with it."""


def cut(source: Source, options: Options, rows: int) -> Cuts:
    """`options` are those with which the model's pipeline reads a request."""
    cutter = {PARQUET: _cut_parquet, LINES: _cut_lines}.get(source.media.name, _cut_csv)
    with reading(source):
        yield from cutter(source, options._replace(params=source.media.params), rows)


def _cut_lines(source: Source, options: Options, rows: int) -> Cuts:
    with source.open() as (stream, tell):
        lines, _ = read_lines(stream, options.params.get("charset"))
        records = (record for record in enumerate(lines, 1) if not record[1].isspace())
        params = {**options.params, "charset": "utf-8"}
        for numbers, run in in_runs(records, rows, _PIECE_BYTES):
            yield TextPiece(str(source), numbers, run, LINES, params), tell()


def _cut_csv(source: Source, options: Options, rows: int) -> Cuts:
    params = ({"delimiter": "tab"} if source.media.name == TSV else {}) | dict(options.params)
    declared = params.pop("charset", None)
    options = options._replace(params=dict(params))
    decimal = None
    if "decimal" not in params:
        with source.open() as (stream, _):
            decimal = DecimalMark(CsvFile(str(source), read_lines(stream, declared)[0], options))
        params["decimal"] = "comma" if decimal.mark == "," else "point"
    with source.open() as (stream, tell):
        lines, charset = read_lines(stream, declared)
        file = CsvFile(str(source), lines, options)
        params["delimiter"] = _MARK_NAMES.get(file.layout.delimiter, file.layout.delimiter)
        params["header"] = "present" if file.header else "absent"
        for numbers, run in in_runs(file.rows(), rows, _PIECE_BYTES):
            if decimal:
                decimal.check(zip(numbers, run, strict=True))
            charset = charset or guess_charset(b"".join([file.header, *run]))
            own = params | {"charset": charset or "utf-8"}
            if any(map(file.is_empty, run)):
                own["empty_rows"] = "keep"
            yield TextPiece(str(source), numbers, run, source.media.name, own, file.header), tell()


def _cut_parquet(source: Source, options: Options, rows: int) -> Cuts:
    from pyarrow import parquet

    with source.open() as (stream, _), ExitStack() as stack:
        if not isinstance(stream, BufferedReader):  # Parquet is read from its end, which takes seeking
            shutil.copyfileobj(stream, copy := stack.enter_context(tempfile.TemporaryFile()))
            stream = copy
        file = parquet.ParquetFile(
            stream, buffer_size=2**18, pre_buffer=False, page_checksum_verification=True
        )
        done, total = 0, file.metadata.num_rows
        for group in map(file.metadata.row_group, range(file.num_row_groups)):
            if group.num_rows:
                rows = min(rows, _PIECE_BYTES * group.num_rows // (group.total_byte_size + 1) + 1)
        for batch in file.iter_batches(rows, use_threads=False) if total else ():
            numbers, done = range(done + 1, done + len(batch) + 1), done + len(batch)
            yield ArrowPiece(str(source), numbers, batch), source.size * done // total
