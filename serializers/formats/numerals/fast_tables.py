"""Writing the rows of a table as text, a column at a time. A fast path may only decline, by returning None.

The format's careful writer spells the numbers and any unusual text. pyarrow only puts the cells together.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...base import is_installed
from ...errors import CannotHold
from ...room import NoRoom, blocks, gather, require_room
from ...values import Value
from ...values.arrays import Array
from ...values.texts import TextColumn, offsets_of
from ...values.typed import Column

FEWEST_ROWS = 400
"""Below this, pyarrow's calls cost more than they save."""


class Spelling(NamedTuple):
    numbers: Callable[[Array], bytes]
    """The cells of a flat array, with a line break between each two."""
    text: Callable[[str | None], bytes]
    unusual: str
    """A pattern for RE2. It finds each text that `text` would do more to than put `quote` around."""
    quote: bytes = b""


def write_rows(
    parts: Sequence[Value], around: Sequence[bytes], spelling: Spelling, room: int
) -> bytes | None:
    """Each row is its cells, with one of `around` before each and the last at its end."""
    if not parts or (height := parts[0].shape[0]) < FEWEST_ROWS or not is_installed("pyarrow"):
        return None

    def in_blocks() -> Iterator[memoryview]:
        for rows in blocks(height, len(parts)):
            cells = (_spell(column[rows], spelling, room // len(parts)) for column in columns)
            lines = _join(*(each for pair in zip(around, cells, strict=False) for each in pair), around[-1])
            yield memoryview(lines.buffers()[2])[: offsets_of(lines)[-1]]

    try:
        require_room(height * (len(parts) + sum(map(len, around))), room)
        columns = list(map(_source, parts))
        body = gather(in_blocks(), room)
    except (CannotHold, NoRoom, UnicodeError):  # the careful writer knows which fault comes first
        return None
    return body if len(body) <= room else None


def _source(part: Value) -> Any:
    """Arrow's own text as it is, and any other column as NumPy's."""
    if isinstance(part, TextColumn) and not part.texts.null_count:  # its nulls may stand for NaN
        return part.texts
    if (
        isinstance(part, Column)
        and part.library == "pyarrow"
        and part.type_name in ("string", "large_string")
    ):
        return part.as_arrow()
    if part.data.ndim != 1 or part.data.dtype.kind not in "biufUO":
        raise CannotHold("only numbers and text are written by columns")
    return part.data


def _spell(column: Any, spelling: Spelling, room: int) -> Any:
    import pyarrow as pa
    import pyarrow.compute as pc

    if isinstance(column, np.ndarray) and column.dtype.kind in "biuf":
        return pc.split_pattern(pa.array([spelling.numbers(column)], pa.large_binary()), b"\n").values
    texts = _texts(column, room)
    cells = texts.cast(pa.large_binary())
    if spelling.quote:
        cells = _join(spelling.quote, cells, spelling.quote)
    is_unusual = pc.match_substring_regex(texts, spelling.unusual).fill_null(True)
    if not is_unusual.true_count:
        return cells
    unusual = texts.filter(is_unusual).dictionary_encode(null_encoding="encode")
    spelled = pa.array(list(map(spelling.text, unusual.dictionary.to_pylist())), pa.large_binary())
    return pc.replace_with_mask(cells, is_unusual, spelled.take(unusual.indices))


def _texts(column: Any, room: int) -> Any:
    import pyarrow as pa

    if not isinstance(column, np.ndarray):
        require_room(column.nbytes, room)
        return column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    items = column.tolist()
    if not set(map(type, items)) <= {str, type(None)}:
        raise CannotHold("only numbers and text are written by columns")
    require_room(sum(map(len, filter(None, items))), room)  # a text that rows share is about to be copied
    return pa.array(items, pa.large_string())


def _join(*pieces: Any) -> Any:
    """Row by row. Each piece is a column, or the bytes that every row has there."""
    import pyarrow as pa
    import pyarrow.compute as pc

    return pc.binary_join_element_wise(
        *(pa.scalar(each, pa.large_binary()) if isinstance(each, bytes) else each for each in (*pieces, b""))
    )
