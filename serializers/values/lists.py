"""A list: numbers, texts, rows or records."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..errors import CannotHold, Misfit
from ..limits import kinds_by_level
from .arrays import Array, to_array
from .base import SCALARS, Value, one_array, rows_by_columns, value_of
from .table import Table, have_same_keys

_JSON = {*SCALARS, list, dict}


def is_json(items: list[object]) -> bool:
    return SCALARS.issuperset(map(type, items)) or all(map(_JSON.issuperset, kinds_by_level(items)))


class ListValue(Value, holds=list):
    data: list[Any]
    is_list = True

    def describe(self) -> str:
        return "a mixed or nested list"

    def json(self) -> Any:
        return self.data if is_json(self.data) else [item.json() for item in self.items()]

    def items(self) -> Sequence[Value]:
        return list(map(value_of, self.data))

    def has_key(self, key: str) -> bool:
        has_objects = any(dict in kinds for kinds in kinds_by_level(self.data))
        return has_objects and any(item.has_key(key) for item in self.items())

    def first_record(self) -> Mapping[str, Value] | None:
        return value_of(self.data[0]).members() if self.data else None

    def fields(self) -> Mapping[str, Value] | None:
        if self.first_record() is None or not have_same_keys(self.data):
            return None
        if len(self.data) == 1:
            return {key: ListValue([cell]) for key, cell in self.data[0].items()}
        return {key: ListValue([record[key] for record in self.data]) for key in self.data[0]}

    def starts_with_number(self) -> bool:
        """Or with a null, at any depth."""
        first: object = self.data
        while isinstance(first, list) and first:
            first = first[0]
        return first is None or isinstance(first, (int, float))

    @property
    def is_nested(self) -> bool:
        return bool(self.data) and isinstance(self.data[0], (list, tuple, np.ndarray))

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.data), *value_of(self.data[0]).shape) if self.data else (0,)

    def count_rows(self, flat_is_one: bool) -> int:
        is_of_numbers = self.data and not isinstance(self.data[0], (list, np.ndarray, dict, str))
        return 1 if is_of_numbers and flat_is_one else len(self.data)

    def as_array(self) -> Array:
        is_of_arrays = self.data and all(isinstance(item, np.ndarray) for item in self.data)
        return one_array(self.items(), axis=0) if is_of_arrays else super().as_array()

    def as_named(self, unnamed: str) -> Mapping[str, Value]:
        if self.first_record() is None:
            return super().as_named(unnamed)
        return Table.from_output(self, None).as_named(unnamed)

    def as_matrix(self, rows: int | None) -> Array:
        return rows_by_columns(self.cells(), rows, self.describe)

    def cells(self) -> Array:
        """An array that, unlike `as_array`, may mix text and numbers."""
        try:
            return self.as_array() if self.is_nested else self.read_array()
        except (Misfit, CannotHold):
            try:
                return to_array([list(row) if isinstance(row, tuple) else row for row in self.data])
            except Misfit:
                problem = "it holds rows by columns, and the prediction's rows differ in length"
                raise CannotHold(problem) from None

    def as_columns(self, rows: int | None) -> tuple[Sequence[Value], list[str] | None]:
        if self.first_record() is None:
            return super().as_columns(rows)
        try:
            table = Table.from_records(self.data)
        except Misfit:
            raise CannotHold("it holds rows by columns, and the prediction's records differ") from None
        return value_of(table.fields()).as_columns(len(table))

    def split_rows(self) -> list[Any]:
        return self.data

    def only_row(self) -> Value:
        return value_of(self.data[0]) if len(self.data) == 1 else self
