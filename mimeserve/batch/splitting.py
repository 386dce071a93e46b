"""Splitting a file into batches of rows."""

import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from io import BufferedReader
from itertools import chain, islice

from ..serializers.base import Options
from ..serializers.formats.json.array_rows import array_rows, may_be_array
from .batches import ArrowBatch, RowBatch, TextBatch
from .csv_file import CsvFile
from .files import LINES, PARQUET, Source, reading
from .records import BATCH_BYTES, Record, in_groups, read_lines

_HEAD_LINES = 10
Batches = Iterator[tuple[RowBatch, int]]
"""Each batch, and how much of the source's size has been read with it."""
Splitter = Callable[[int], Batches]
"""Reads a file from its start, in batches of at most that many rows."""


def splitter(source: Source, options: Options) -> Splitter:
    """`options` are those with which the model's pipeline reads a request."""
    if source.media.name == PARQUET:
        return partial(_split_parquet, source)
    if source.media.name == LINES:
        return partial(_split_lines, source, options._replace(params=source.media.params))
    with reading(source):
        return CsvFile(source, options._replace(params=source.media.params)).batches


def _split_lines(source: Source, options: Options, rows: int) -> Batches:
    with source.open() as (stream, tell):
        lines = read_lines(stream, source.media.params.get("charset"))
        params = {**options.params, "charset": "utf-8"}
        records = _json_records(lines, options._replace(params=params))
        for numbers, group in in_groups(records, rows):
            yield TextBatch(str(source), numbers, group, LINES, params | {"array": "row"}), tell()


def _json_records(lines: Iterator[bytes], options: Options) -> Iterable[Record]:
    """The lines, or the items of a file that is one array, which is then read whole."""
    head = list(islice(lines, _HEAD_LINES))
    if may_be_array(b"".join(head).lstrip(), options):
        head.extend(lines)
        if rows := array_rows(b"".join(head), options):
            return rows
    return (record for record in enumerate(chain(head, lines), 1) if not record[1].isspace())


def _split_parquet(source: Source, rows: int) -> Batches:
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
                rows = min(rows, BATCH_BYTES * group.num_rows // (group.total_byte_size + 1) + 1)
        for batch in file.iter_batches(rows, use_threads=False) if total else ():
            numbers, done = range(done + 1, done + len(batch) + 1), done + len(batch)
            yield ArrowBatch(str(source), numbers, batch), source.size * done // total
