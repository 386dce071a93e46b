"""JSON lists that simdjson has parsed, but that have not become Python's lists.

Making a Python object of each number takes longer than parsing, and most models only want an array. So
these two kinds of `ListValue` make `data` only when it is read. They override the methods that can be
answered without it, and the model gets the same values either way. `fast_arrays.py` builds them.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import repeat
from typing import Any

import numpy as np

from ...values import ListValue, Table, Value, value_of
from ...values.arrays import Array, Path


def table_of(
    matrix: Array, names: list[str] | None, written_as_floats: Callable[[list[int]], set[int]]
) -> Table:
    """Each column has the dtype that it would have alone. Only the text says whether a 1 was 1.0."""
    table = Table.from_matrix(matrix, names)
    if matrix.dtype.kind == "f":
        places = np.arange(matrix.shape[1])
        for rows in (matrix[:4], matrix):  # the first few rule out most columns
            places = places[(rows[:, places] == rows[:, places].round()).all(axis=0)]
        if whole := places.tolist():
            for place in set(whole) - written_as_floats(whole):
                table.columns[place] = matrix[:, place].astype(np.int64)
    return table


@dataclass(eq=False)
class ParsedNumbers(ListValue):
    """A rectangular list of numbers, of any depth."""

    nodes: Any
    """simdjson's list, or a list of its lists."""
    numbers: Array
    """What the plain lists would give as an array."""

    @cached_property
    def data(self) -> list[Any]:  # type: ignore[override]
        return [node.as_list() for node in self.nodes] if type(self.nodes) is list else self.nodes.as_list()

    def read_array(self, path: Path = ()) -> Array:
        return self.numbers

    def read_number_table(self, names: list[str] | None) -> Table:
        def written_as_floats(places: list[int]) -> set[int]:
            return {place for place in places if any(type(row[place]) is float for row in self.nodes)}

        return table_of(self.numbers, names, written_as_floats)

    def items(self) -> Sequence[Value]:
        rows = self.numbers
        if rows.ndim == 1:
            return super().items()
        # Among floats, a row of whole numbers may have been written as integers.
        is_float = (rows != rows.round()).reshape(len(rows), -1).any(axis=1)
        keeps_dtype = repeat(True) if rows.dtype.kind == "i" else is_float
        found = zip(self.nodes, rows, keeps_dtype, strict=False)
        return [
            ParsedNumbers(node, row) if keeps else ListValue(node.as_list()) for node, row, keeps in found
        ]

    def starts_with_number(self) -> bool:
        return True

    def has_key(self, key: str) -> bool:
        return False

    def first_record(self) -> None:
        return None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.numbers.shape

    def count_rows(self, flat_is_one: bool) -> int:
        return 1 if flat_is_one and self.numbers.ndim == 1 else len(self.numbers)


@dataclass(eq=False)
class ParsedObjects(ListValue):
    """A list that starts with an object. A short one has been read by item, and a long one by key."""

    node: Any
    by_item: Sequence[Value] | None = None
    by_key: Mapping[str, Value] | None = None

    @cached_property
    def data(self) -> list[Any]:  # type: ignore[override]
        return list(self.node.as_list())

    def items(self) -> Sequence[Value]:
        return self.by_item or super().items()

    def has_key(self, key: str) -> bool:
        parts = self.by_key.values() if self.by_key else self.items()
        return key in (self.by_key or ()) or any(part.has_key(key) for part in parts)

    def first_record(self) -> Mapping[str, Value] | None:
        return (self.by_item[0] if self.by_item else value_of(self.node[0].as_dict())).members()

    def fields(self) -> Mapping[str, Value] | None:
        return self.by_key or super().fields()

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.node),)

    def count_rows(self, flat_is_one: bool) -> int:
        return len(self.node)
