"""Values as Arrow's tables. Import this only once pyarrow is known to be there."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ...base import Options
from ...errors import CannotHold, last_line
from ...room import NoRoom, require_room
from ...values import ArrayValue, Table, Value
from ...values.arrays import Array
from ...values.typed import to_arrow_column

# Up to here, copying a table's text for each row costs less than looking for repeats.
_LITTLE_TEXT, _SHORT_CELL = 2**20, 64
_FEW_COLUMNS = 1000


class ColumnCost(NamedTuple):
    """The least that a format spends on a column."""

    description: int
    """In bytes."""
    compression: int
    """The most times that it can shrink a text."""


class Packed(NamedTuple):
    table: Any
    """Where many rows share long texts, the column is a dictionary, so that they are not copied."""
    schema: Any
    """What the client is to read, where such a column is plain text."""
    text_size: int
    """The fewest bytes that those columns unpack to."""


def to_arrow(value: Value, options: Options, cost: ColumnCost) -> Packed:
    for output in value.outputs("").values():
        _check_width(output, options, cost)
    table = Table.from_output(value, options.rows)
    if not table.has_distinct_names:
        raise CannotHold("it needs distinct names, and the prediction has two columns of one name")
    if not table.parts:
        raise CannotHold("it holds columns, and the prediction has none")
    sizes = [_long_text_size(part, _LITTLE_TEXT // len(table.parts)) for part in table.parts]
    try:
        columns = [
            _pack(part) if size else to_arrow_column(part)
            for part, size in zip(table.parts, sizes, strict=True)
        ]
        packed = pa.table(columns, names=table.labels).unify_dictionaries()
    except (pa.ArrowException, OverflowError, UnicodeError) as error:
        raise CannotHold(f"each of its columns holds one type: {last_line(error)}") from None
    if not any(sizes):
        return Packed(packed, packed.schema, 0)
    plain = (
        column.type.value_type if size else column.type for column, size in zip(columns, sizes, strict=True)
    )
    return Packed(packed, pa.schema(zip(table.labels, plain, strict=True)), sum(sizes))


def _check_width(output: Value, options: Options, cost: ColumnCost) -> None:
    """Refuse an array that is too wide before it is split into columns, each of which takes kilobytes."""
    shape = () if isinstance(output, Table) else output.shape
    if (len(shape) == 2 or options.rows == 1) and shape and shape[-1] > _FEW_COLUMNS:
        with suppress(CannotHold):  # it is records, or is refused further on
            if (matrix := output.as_matrix(options.rows)).size and matrix.dtype.kind != "c":
                text = _text_size(matrix[0]) // cost.compression
                require_room(matrix.shape[1] * cost.description + text, options.room)


def _text_size(cells: Array) -> int:
    is_of_objects = cells.dtype.kind == "O"
    return sum([len(cell) for cell in cells.tolist() if type(cell) in (str, bytes)]) if is_of_objects else 0


def _long_text_size(part: Value, little: int) -> int:
    """The total length of a column of texts or bytes, or 0 if it is not worth a dictionary."""
    size = _text_size(part.data) if type(part) is ArrayValue else 0
    return size if size and size > little + _SHORT_CELL * len(part.data) else 0


def _pack(part: Value) -> Any:
    addresses = np.fromiter(map(id, part.data), np.uintp, len(part.data))
    _, firsts, picks = np.unique(addresses, return_index=True, return_inverse=True)
    return to_arrow_column(ArrayValue(part.data[firsts])).dictionary_encode().take(picks)


def write_within(room: int, table: Any, write: Callable[[Any], None]) -> bytes:
    """What `write` puts in its sink, which ends at the limit if the table is larger than that."""
    if table.get_total_buffer_size() <= room:
        write(sink := pa.BufferOutputStream())
        return bytes(sink.getvalue())
    buffer = pa.allocate_buffer(room)
    try:
        write(sink := pa.FixedSizeBufferWriter(buffer))
    except OSError:
        raise NoRoom(room + 1) from None
    return bytes(buffer[: sink.tell()])
