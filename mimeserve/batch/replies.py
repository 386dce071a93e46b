"""Joining the replies to the batches into one file."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple

from ..serializers.base import Options
from ..serializers.formats.csv.layout import decimal_param, delimiter_param, header_param
from ..serializers.media import MediaType
from .files import CSV, LINES, PARQUET, TSV, BatchError, create
from .records import csv_records


class Reply(NamedTuple):
    header: bytes
    body: bytes


def accept_header(output: MediaType, for_hook: bool) -> str:
    """A hook that writes the reply gets no parameter of ours, since it may compare Accept with `==`."""
    params = ({"header": "present"} if output.name in (CSV, TSV) and not for_hook else {}) | dict(
        output.params
    )
    escaped = {name: value.replace("\\", "\\\\").replace('"', '\\"') for name, value in params.items()}
    return output.name + "".join(f'; {name}="{value}"' for name, value in escaped.items())


def split_reply(body: bytes, output: MediaType, rows: int, by_hook: bool) -> Reply:
    """Separates a CSV header from the rows, and checks that each input row has one reply row."""
    header = b""
    if output.name == PARQUET:
        from pyarrow import BufferReader, parquet

        found = parquet.read_metadata(BufferReader(body)).num_rows
    else:
        body = body if body.endswith(b"\n") else body + b"\n"
        found = body.count(b"\n")
        if output.name != LINES:
            options, first = Options(output.params), body[: body.index(b"\n") + 1]
            if b'"' in body:
                usual = "\t" if output.name == TSV else ";" if decimal_param(options) == "," else ","
                lines = body.splitlines(keepends=True)
                records = list(csv_records(lines, delimiter_param(options) or usual, len(body), "the reply"))
                found, first = len(records), records[0][1]
            if found == rows + 1 if by_hook else header_param(options) is not False:
                header, body, found = first, body[len(first) :], found - 1
    if found != rows:
        raise BatchError(f"expected the model to answer each of {rows:,} rows, found {found:,} in its reply")
    return Reply(header, body)


@contextmanager
def joining(path: Path, media_type: str) -> Iterator[Callable[[Reply], None]]:
    """Creates the file, and yields a function that appends a reply to it."""
    with create(path) as file:
        if media_type != PARQUET:
            yield _Text(file).add
            return
        with tempfile.TemporaryFile(dir=path.parent) as spool:
            joined = _Parquet(spool)
            yield joined.add
            joined.write(file)


class _Text:
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._header: bytes | None = None

    def add(self, reply: Reply) -> None:
        if self._header is None:
            self._header = reply.header
            self._file.write(reply.header)
        elif reply.header != self._header:
            raise _other_columns(self._header.decode().strip(), reply.header.decode().strip())
        self._file.write(reply.body)


class _Parquet:
    """A column's type is known only after the last reply, so the replies wait on disk."""

    def __init__(self, spool: IO[bytes]) -> None:
        self._spool = spool
        self._sizes: list[int] = []
        self._schema: Any = None
        self._first: Any = None

    def add(self, reply: Reply) -> None:
        import pyarrow as pa

        table = _read(reply.body)
        self._first = self._first or table.schema
        if table.schema.names != self._first.names:
            raise _other_columns(self._first.names, table.schema.names)
        schema = pa.schema(
            (name, pa.null() if _is_missing(table[name]) else table[name].type) for name in table.schema.names
        )
        try:
            self._schema = pa.unify_schemas([self._schema or schema, schema], promote_options="permissive")
        except pa.ArrowException as error:
            raise _no_one_type(error) from None
        self._sizes.append(self._spool.write(reply.body))

    def write(self, file: IO[bytes]) -> None:
        import pyarrow as pa
        from pyarrow import parquet

        pairs = zip(self._schema or (), self._first or (), strict=True)
        schema = pa.schema(first if found.type == pa.null() else found for found, first in pairs)
        self._spool.seek(0)
        with parquet.ParquetWriter(file, schema) as writer:
            for size in self._sizes:
                table = _read(self._spool.read(size))
                columns = (
                    pa.nulls(len(table), kind) if column.type != kind and _is_missing(column) else column
                    for column, kind in zip(table.columns, schema.types, strict=True)
                )
                try:
                    writer.write_table(pa.table(list(columns), names=schema.names).cast(schema))
                except pa.ArrowInvalid as error:
                    raise _no_one_type(error) from None


def _read(body: bytes) -> Any:
    from pyarrow import BufferReader, parquet

    return parquet.ParquetFile(BufferReader(body)).read(use_threads=False)


def _is_missing(column: Any) -> bool:
    """Whether every value is missing, so that the column's type says nothing."""
    return bool(column.is_null(nan_is_null=True).to_numpy().all())


def _other_columns(first: object, later: object) -> BatchError:
    return BatchError(f"the model answered with the columns {first} at first, and later with {later}")


def _no_one_type(error: Exception) -> BatchError:
    return BatchError(f"a Parquet column has one type, and the replies differ: {error}. Write .jsonl or .csv")
