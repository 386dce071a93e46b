"""The values that have no parts: an array, text and bytes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .arrays import Array, Path
from .base import Rows, Value, rows_by_columns, value_of
from .lists import ListValue
from .table import Table
from .zones import to_pandas_times, zone_of


class Text(Value, holds=str):
    data: str


class Bytes(Value, holds=bytes):
    data: bytes

    def describe(self) -> str:
        return "bytes"


class ArrayValue(Value, holds=np.ndarray):
    data: Array
    is_list = True

    def json(self) -> Any:
        return self.data.tolist()

    def read_array(self, path: Path = ()) -> Array:
        return self.data

    def for_pandas(self) -> object:
        return to_pandas_times(self.data, zone) if (zone := zone_of(self.data)) else self.data

    def read_number_table(self, names: list[str] | None) -> Value:
        return Table.from_matrix(self.data, names)

    def items(self) -> Sequence[Value]:
        return list(map(value_of, self.split_rows() or ()))

    def count_rows(self, flat_is_one: bool) -> int:
        array = self.data
        is_row = array.ndim == 1 and flat_is_one and array.dtype.kind in "biuf"
        return 1 if is_row or array.ndim == 0 else len(array)

    def as_array(self) -> Array:
        return self.data if self.data.dtype.kind != "O" else super().as_array()

    def as_matrix(self, rows: int | None) -> Array:
        array = self.data
        if array.dtype.kind == "O" and array.ndim == 1 and ListValue(array[:1].tolist()).is_nested:
            array = ListValue(array.tolist()).cells()
        return rows_by_columns(array, rows, self.describe)

    def split_rows(self) -> Rows | None:
        array = self.data
        if not array.ndim:
            return None
        rows = (
            iter(array.tolist())
            if array.dtype.kind == "O"
            else (array[row, ...] for row in range(len(array)))
        )
        return Rows(len(array), rows)

    def only_row(self) -> Value:
        array = self.data
        if array.shape[:1] != (1,):
            return self
        return value_of(array[0] if array.ndim == 1 and array.dtype.kind == "O" else array[0, ...])
