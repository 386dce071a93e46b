"""Splitting a file into batches of rows."""

import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from io import BufferedReader

from ..serializers.base import Options
from .batches import ArrowBatch, RowBatch, TextBatch
from .csv_file import CsvFile
from .files import LINES, PARQUET, Source, reading
from .records import BATCH_BYTES, in_groups, read_lines

Batches = Iterator[tuple[RowBatch, int]]
"""Each batch, and how much of the source's size has been read with it."""
Splitter = Callable[[int], Batches]
"""Reads a file from its start, in batches of at most that many rows."""


def splitter(source: Source, options: Options) -> Splitter:
    """`options` are those with which the model's pipeline reads a request."""
    if source.media.name == PARQUET:
        return partial(_split_parquet, source)
    if source.media.name == LINES:
        return partial(_split_lines, source)
    with reading(source):
        return CsvFile(source, options._replace(params=source.media.params)).batches


def _split_lines(source: Source, rows: int) -> Batches:
    with source.open() as (stream, tell):
        lines = read_lines(stream, source.media.params.get("charset"))
        records = (record for record in enumerate(lines, 1) if not record[1].isspace())
        params = {**source.media.params, "charset": "utf-8"}
        for numbers, group in in_groups(records, rows):
            yield TextBatch(str(source), numbers, group, LINES, params), tell()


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
