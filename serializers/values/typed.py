"""Columns of pandas, Arrow and polars, which keep their nulls, categories and types until a format asks."""

import decimal
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import chain
from typing import Any, Literal

import numpy as np

from ..errors import CannotHold
from .arrays import Array
from .base import Value, value_of
from .copies import copy_rows
from .numeral import as_numbers
from .single import ArrayValue
from .texts import TextColumn

Plain = Callable[[object], object]
"""Turns one cell into something that encoders know."""


class Column(ArrayValue):
    def __init__(self, source: Any, library: Literal["pandas", "pyarrow", "polars"], plain: Plain) -> None:
        self._source, self.library, self._plain = source, library, plain

    @cached_property
    def data(self) -> Array:  # type: ignore[override]
        """A column with nulls is held as objects, so that no integer has to become a float."""
        cells = _READERS[self.library](self._source)
        if isinstance(cells, np.ndarray):
            return cells
        return np.fromiter(map(self._cell, cells), object, len(cells))

    @property
    def type_name(self) -> str:
        return str(self._source.type if self.library == "pyarrow" else self._source.dtype)

    def as_arrow(self) -> Any:
        import pyarrow as pa

        if self.library == "pyarrow":
            return self._source
        if self.library == "polars":  # to_arrow() would write the addresses of Python objects
            return _array_to_arrow(self.data) if self.type_name == "Object" else self._source.to_arrow()
        if self.type_name != "category":
            return pa.array(self._source)
        cells = self._source.array
        categories = value_of(self._plain(cells.categories.to_series(index=range(len(cells.categories)))))
        codes = pa.array(cells.codes, mask=cells.codes < 0)
        return pa.DictionaryArray.from_arrays(codes, to_arrow_column(categories), ordered=cells.ordered)

    def categories(self) -> tuple[list[object], Array] | None:
        """The categories and each row's code among them, or None if the column is not categorical."""
        if self.type_name == "category":
            return list(map(repr, self._source.array.categories)), self._source.array.codes
        if not self.type_name.startswith("dictionary"):
            return None
        cells = self._source if self.library == "pyarrow" else self._source.array.__arrow_array__()
        cells = cells.combine_chunks() if hasattr(cells, "chunks") else cells
        return cells.dictionary.to_pylist(), cells.indices.cast("int64").fill_null(-1).to_numpy()

    def copy_between(self, start: int, end: int) -> "Column":
        return Column(copy_rows(self._source, start, end), self.library, self._plain)

    def _cell(self, cell: object) -> object:
        if isinstance(cell, list):
            return list(map(self._cell, cell))
        if isinstance(cell, dict):
            return {key: self._cell(item) for key, item in cell.items()}
        if not isinstance(cell, decimal.Decimal):
            return self._plain(cell)
        has_point = "." in f"{cell:f}"
        if has_point and decimal.Decimal(repr(float(cell))) == cell:
            return float(cell)
        return int(cell) if cell == cell.to_integral_value() else cell  # which only Arrow will take

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self._source),)

    def as_array(self) -> Array:
        cells = self.data.tolist() if self.data.dtype.kind == "O" else []
        while cells and all(isinstance(cell, list) for cell in cells):
            cells = list(chain.from_iterable(cells))
        if None in cells and not {int, bool}.isdisjoint(map(type, cells)):
            raise CannotHold("it has no null, and the prediction has one among integers or booleans")
        return super().as_array()

    def as_unnamed_columns(self, rows: int | None) -> Sequence[Value]:
        if rows != 1 or self.shape == (1,):
            return [self]
        cells = getattr(self._source, "iloc", self._source)
        return [Column(cells[row : row + 1], self.library, self._plain) for row in range(self.shape[0])]

    def only_row(self) -> Value:
        row = super().only_row()
        if row.shape:
            return row
        cell = Value(row.data)
        cell.column = self
        return cell


def to_arrow_column(column: Value) -> Any:
    """One column of a table as pyarrow's."""
    if isinstance(column, TextColumn) and column.has_text and column.texts.nbytes < 2**31:
        return column.texts.cast("string")
    return column.as_arrow() if isinstance(column, Column) else _array_to_arrow(column.read_array())


def _array_to_arrow(column: Array) -> Any:
    import pyarrow as pa

    if column.dtype.kind == "O":
        return pa.array(
            [None if type(cell) is float and cell != cell else cell for cell in as_numbers(column.tolist())]
        )
    # pyarrow would cut fixed-width text at its first NUL.
    return pa.array(column.tolist() if column.dtype.kind in "US" else np.ascontiguousarray(column))


def _from_pandas(column: Any) -> list[object]:
    return list(column.astype(object).where(column.notna(), None))


def _from_arrow(column: Any) -> Array | list[object]:
    import pyarrow.compute as pc
    from pyarrow import types

    if types.is_dictionary(column.type):
        if str(column.type.value_type).endswith(("string", "binary", "_view")):
            return list(share_texts(getattr(column, "chunks", [column])))
        column = column.cast(column.type.value_type)
    kind = column.type
    is_numpy = types.is_primitive(kind) and not types.is_interval(kind)
    if hasattr(kind, "permutation"):  # tensors, which are stored flat
        order = kind.permutation or range(len(kind.shape))
        cells = column.to_pylist()
        return [
            cell and np.array(cell, object).reshape(kind.shape).transpose(order).tolist() for cell in cells
        ]
    if types.is_time(kind):
        column = column.cast("string")
    elif getattr(kind, "tz", None):
        column = pc.strftime(column, "%Y-%m-%dT%H:%M:%S%Ez")
    elif is_numpy and (types.is_temporal(kind) or not column.null_count):
        return np.asarray(column.to_numpy(zero_copy_only=False))
    return list(column.to_pylist())


def share_texts(chunks: Sequence[Any]) -> Array:
    """Arrow's dictionary-encoded texts as objects. Each is made once, however many rows have it."""
    known: dict[object, object] = {}
    cells = [np.empty(0, object)]
    for chunk in chunks:
        texts = [*chunk.dictionary.to_numpy(zero_copy_only=False), None]
        shared = map(known.setdefault, texts, texts) if len(chunks) > 1 else texts
        picks = chunk.indices.cast("int64").fill_null(-1).to_numpy()
        cells.append(np.fromiter(shared, object, len(texts))[picks])
    return np.concatenate(cells)


def _from_polars(column: Any) -> Array | list[object]:
    kind = column.dtype
    if str(kind) == "Time":
        column = column.dt.to_string("%H:%M:%S%.f")
    elif getattr(kind, "time_zone", None):
        column = column.dt.to_string("%Y-%m-%dT%H:%M:%S%.f%:z")
    elif str(kind).startswith(("Categorical", "Enum")):  # each text is made once
        distinct = column.unique()
        texts = dict(zip(distinct.to_physical(), distinct, strict=True))
        return [texts[code] for code in column.to_physical()]
    elif kind.is_nested() and "'ns'" in str(kind):  # Python's times would drop the nanoseconds
        return [kind] * len(column)
    elif kind.is_temporal() or (str(kind) in _POLARS_NUMBERS and not column.null_count()):
        return np.asarray(column.to_numpy())
    return list(column.to_list())


_READERS = {"pandas": _from_pandas, "pyarrow": _from_arrow, "polars": _from_polars}
_POLARS_NUMBERS = {
    "Boolean",
    *(f"{kind}{bits}" for kind in ("Int", "UInt", "Float") for bits in (8, 16, 32, 64)),
}
