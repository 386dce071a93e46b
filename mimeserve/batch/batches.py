"""Batches of rows from one file, each of which can be sent as a request."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from ..serializers.formats.arrow.ipc import ArrowStream
from .files import PARQUET


@dataclass
class RowBatch:
    file: str
    numbers: Sequence[int]
    """Where each row starts in its file, counted from 1."""
    unit: ClassVar[str]
    """What those numbers count."""

    def __len__(self) -> int:
        return len(self.numbers)

    def place(self, rows: Sequence[int] | None = None) -> str:
        """Where these rows, or all of them, are in the file."""
        first, last = (self.numbers[rows[end] if rows else end] for end in (0, -1))
        if first == last:
            return f"{self.file}, {self.unit} {first}"
        return f"{self.file}, {self.unit}s {first} to {last}"

    def request(self, rows: Sequence[int], for_hook: bool) -> tuple[bytes, str]:
        """The body and the type of a request for these rows. A hook that reads it gets the file's type."""
        raise NotImplementedError

    def original(self, row: int) -> str:
        """The row as text, for the file of rejects."""
        raise NotImplementedError


@dataclass
class TextBatch(RowBatch):
    records: list[bytes]
    media_type: str
    params: Mapping[str, str]
    """The file's dialect, so that every batch is read alike."""
    header: bytes = b""
    is_totals: bool = False
    """Its one row is the file's totals, which only the whole file could show."""
    unit = "line"

    def request(self, rows: Sequence[int], for_hook: bool) -> tuple[bytes, str]:
        body = b"".join([self.header, *map(self.records.__getitem__, rows)])
        params = "" if for_hook else "".join(f'; {name}="{value}"' for name, value in self.params.items())
        return body, self.media_type + params

    def original(self, row: int) -> str:
        return self.records[row].rstrip(b"\r\n").decode(self.params["charset"], "backslashreplace")


@dataclass
class ArrowBatch(RowBatch):
    arrow: Any
    unit = "row"

    def request(self, rows: Sequence[int], for_hook: bool) -> tuple[bytes, str]:
        import pyarrow as pa
        from pyarrow import parquet

        batch = self.arrow if len(rows) == len(self) else self.arrow.take(list(rows))
        sink = pa.BufferOutputStream()
        with (parquet.ParquetWriter if for_hook else pa.ipc.new_stream)(sink, batch.schema) as writer:
            writer.write_batch(batch)
        return bytes(sink.getvalue()), PARQUET if for_hook else ArrowStream.media_type

    def original(self, row: int) -> str:
        return json.dumps(self.arrow.slice(row, 1).to_pylist()[0], default=str, ensure_ascii=False)
