"""Parquet files."""

from base64 import b64encode
from collections.abc import Iterator
from typing import Any

from ...base import Options, Serializer
from ...budget import Budget, failing_as
from ...errors import CannotHold, last_line, quote, unreadable
from ...limits import MAX_PARTS
from ...values import value_of
from .parquet_pages import Column, read_footer, survey

MAGIC = b"PAR1"


class Parquet(Serializer):
    media_type = "application/vnd.apache.parquet"
    aliases = ("application/x-parquet", "application/parquet")
    needs = ("pyarrow", "pyarrow")
    takes_values = True

    def recognises(self, body: bytes) -> bool:
        return body.startswith(MAGIC)

    def decode(self, body: bytes, options: Options) -> Any:
        if not body.startswith(MAGIC):
            message = f"byte 0: expected {MAGIC!r}, found {quote(body[:4])}"
            raise unreadable("parquet.bad_header", message, byte=0)
        from .columns import data_columns, fixed_width, read_batches, unread_columns

        with failing_as("parquet.corrupt", "a whole and valid Parquet file"):
            footer, file = read_footer(body), _open(body)
            metadata, schema = file.metadata, file.schema_arrow
            columns = survey(body, footer, metadata.schema, Budget(options.limits))
            data_columns(schema, options, "parquet")
            unread = unread_columns(schema, options)
            leaves = [leaf for leaf, path in enumerate(file.reader.column_paths) if path[0] not in unread]
            stored = _without(schema, unread)
            options.limits.check_array(metadata.num_rows * sum(map(fixed_width, stored.types)), 1)
            if any(column.is_delta for column in columns):
                batches = _in_small_batches(file, leaves, columns, options)
            elif options.columns and _is_little_text(columns, options):
                batches = _by_row_group(file, leaves)
            else:
                # Repeated text stays packed until it has been measured.
                texts = [leaf for leaf in leaves if columns[leaf].is_text]
                file = _open(body, metadata=metadata, read_dictionary=texts)
                batches = _by_row_group(file, leaves)
            batches = _counted(batches, metadata.num_rows)
            return read_batches(_without(file.schema_arrow, unread), batches, options, "parquet", stored)

    def encode(self, value: object, options: Options) -> bytes:
        import pyarrow as pa
        from pyarrow import parquet

        from .writer import ColumnCost, to_arrow, write_within

        # At its best, Snappy writes 64 bytes in 3.
        table, schema, text_size = to_arrow(value_of(value), options, ColumnCost(128, compression=22))

        def write(sink: object) -> None:
            with parquet.ParquetWriter(sink, table.schema, store_schema=not text_size) as writer:
                writer.write_table(table)
                if text_size:  # record the schema, so that clients read plain text and not a dictionary
                    writer.add_key_value_metadata({"ARROW:schema": b64encode(schema.serialize())})

        try:
            return write_within(options.room, table, write)
        except pa.ArrowNotImplementedError as error:
            raise CannotHold(f"it lacks the type of a column: {last_line(error)}") from None


def _open(body: bytes, **settings: Any) -> Any:
    from pyarrow import BufferReader, parquet

    return parquet.ParquetFile(
        BufferReader(body),
        pre_buffer=False,
        thrift_container_size_limit=MAX_PARTS,
        page_checksum_verification=True,
        **settings,
    )


def _is_little_text(columns: list[Column], options: Options) -> bool:
    """Whether the text takes little room even if each value is as long as its page."""
    most = sum(column.largest_page * column.values for column in columns if column.is_text)
    return most < options.limits.decompressed_bytes // 16


def _without(schema: Any, names: set[str]) -> Any:
    import pyarrow as pa

    return (
        pa.schema([field for field in schema if field.name not in names], schema.metadata)
        if names
        else schema
    )


def _by_row_group(file: Any, leaves: list[int]) -> Iterator[Any]:
    for group in range(file.num_row_groups):
        yield from file.reader.read_row_group(group, leaves, use_threads=False).to_batches()


def _in_small_batches(file: Any, leaves: list[int], columns: list[Column], options: Options) -> Any:
    """Read batches small enough for the limits, since delta-encoded text cannot be read as a dictionary."""
    texts = [column for column in columns if column.is_text]
    row_size = sum(column.largest_page * (column.values if column.is_list else 1) for column in texts)
    options.limits.check("decompressed_bytes", row_size)
    rows = options.limits.decompressed_bytes // (4 * row_size + 1)
    return file.reader.iter_batches(
        min(max(rows, 1), 2**16), range(file.num_row_groups), leaves, use_threads=False
    )


def _counted(batches: Iterator[Any], promised: int) -> Iterator[Any]:
    found = 0
    for batch in batches:
        found += batch.num_rows
        yield batch
    if found != promised:
        raise ValueError(f"the footer promises {promised} rows, and there are {found}")
