"""Rows by columns, where each column has a dtype of its own."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from itertools import count
from typing import Any

import numpy as np

from ..errors import CannotHold, Misfit, last_line, quote, quote_all
from ..limits import MAX_PARTS, check_count
from .arrays import Array, cast, is_missing, stack, to_column, to_numbers
from .base import Rows, Value, one_array, value_of
from .categories import padded_spellings, refuse_excel_errors


class Table(Value):
    """Each column is a flat array, or a value that becomes one on demand, such as a column of Arrow's."""

    def __init__(
        self,
        columns: Sequence[Array | Value],
        names: list[str] | None = None,
        *,
        categories: Mapping[str, Sequence[object]] | None = None,
    ) -> None:
        self.names = names
        self.categories = categories or {}
        """The columns that `to_pandas` makes categorical. One with none listed takes its own cells."""
        self._matrix: Array | None = None
        self._parts: list[Value] | None = None
        if any(issubclass(kind, Value) for kind in set(map(type, columns))):
            self._parts = [column if isinstance(column, Value) else value_of(column) for column in columns]
        else:
            self.columns = list(columns)  # type: ignore[arg-type]

    def __len__(self) -> int:
        if self._parts:
            return self._parts[0].shape[0]
        return len(self.columns[0]) if self.columns else 0

    def __repr__(self) -> str:
        return f"Table(columns={self.columns!r}, names={self.names!r})"

    @cached_property
    def columns(self) -> list[Array]:
        """Flat arrays of one length. Text is held as objects."""
        return [part.data for part in self._parts or ()]

    @property
    def parts(self) -> Sequence[Value]:
        """The columns as values. Unlike `columns`, it converts nothing."""
        return self._parts or list(map(value_of, self.columns))

    @property
    def labels(self) -> list[str]:
        """The names, or else the positions."""
        return self.names or list(map(str, range(len(self._parts or self.columns))))

    @staticmethod
    def from_output(value: Value, rows: int | None) -> "Table":
        """A prediction as rows by columns, or `CannotHold`."""
        return Table(*value.as_columns(rows))

    @staticmethod
    def from_input(value: Value) -> "Table | None":
        """An input that is a table or a list of records."""
        if isinstance(value, Table):
            return value
        return None if value.first_record() is None else Table.from_records(value.data)

    @classmethod
    def from_matrix(cls, matrix: Array, names: list[str] | None) -> "Table":
        table = cls(list(matrix.T), names)
        table._matrix = matrix
        return table

    @classmethod
    def from_records(cls, records: Sequence[Any]) -> "Table":
        """Columns in the first record's order. Every record must have the same keys."""
        first = records[0]
        check_count(len(first), MAX_PARTS, "columns in a table")
        if not have_same_keys(records):
            _check_each(records)
        return cls([to_column([record[name] for record in records]) for name in first], list(first))

    def with_parts(self, parts: Sequence[Array | Value], names: list[str] | None) -> "Table":
        """Other columns, with the same categories."""
        return Table(parts, names, categories=self.categories)

    def to_records(self) -> list[dict[str, Any]]:
        labels = self.labels
        rows = zip(*(column.tolist() for column in self.columns), strict=True)
        return [dict(zip(labels, row, strict=True)) for row in rows]

    def to_matrix(self, dtype: str | None = None) -> Array:
        """The columns side by side, as `dtype` or else as the type that they share."""
        if self._matrix is not None:
            with suppress(Misfit):  # casting each column gives an error that names it
                return to_numbers(self._matrix) if dtype is None else cast(self._matrix, dtype)
        if not self.columns:
            raise Misfit("input.shape", "expected at least one column, found none")
        return stack([cast_column(column, dtype, key) for key, column in self._keyed()], axis=1)

    def to_pandas(self) -> Any:
        import pandas

        if not self.has_distinct_names:
            raise Misfit("input.names", f"expected distinct column names, found {quote_all(self.labels)}")
        try:
            cells = [part.for_pandas() for part in self.parts]
            frame = pandas.DataFrame(dict(zip(self.names or count(), cells, strict=False)))
        except (ValueError, OverflowError) as error:  # a time out of range, or half a surrogate pair
            problem = f"expected values that a DataFrame can hold: {last_line(error)}"
            raise Misfit("input.dtype", problem) from None
        if self.categories:
            for key, label, part in zip(frame.columns, self.labels, self.parts, strict=True):
                if listed := self.categories.get(label):
                    codes = part.map_cells(partial(codes_of, categories=listed, name=label))
                    frame[key] = pandas.Categorical.from_codes(codes, list(listed))
                elif label in self.categories:
                    frame[key] = frame[key].astype("category")
        return frame

    def _keyed(self) -> Iterable[tuple[int | str, Array]]:
        return zip(self.names, self.columns, strict=True) if self.names else enumerate(self.columns)

    # The rest is the table as a `Value`.

    @property
    def data(self) -> "Table":
        """A table of plain arrays, so that a change which user code makes to `columns` takes effect."""
        return Table(self.columns, self.names, categories=self.categories) if self._parts else self

    @property
    def has_distinct_names(self) -> bool:
        return len(set(self.labels)) == len(self.labels)

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self), len(self.labels)

    def json(self) -> Any:
        return self.to_records() if self.names else [list(row.values()) for row in self.to_records()]

    def drop_names(self) -> Value:
        return Table(self.columns)

    def stack_columns(self, dtype: str | None = None) -> Value:
        return value_of(self.to_matrix(dtype))

    def fields(self) -> dict[str, Value]:
        return dict(zip(self.labels, self.parts, strict=True))

    def as_array(self) -> Array:
        return one_array(self.parts, axis=1)

    def as_named(self, unnamed: str) -> Mapping[str, Value]:
        if not self.has_distinct_names:
            raise CannotHold("it needs distinct names, and the prediction has two columns of one name")
        return self.fields() if self.names else super().as_named(unnamed)

    def as_columns(self, rows: int | None) -> tuple[Sequence[Value], list[str] | None]:
        return self.parts, self.names

    def split_rows(self) -> Rows:
        rows = zip(*(part.split_rows() or () for part in self.parts), strict=True)
        labels = self.labels
        return Rows(len(self), (dict(zip(labels, row, strict=True)) for row in rows))

    def only_row(self) -> Value:
        return value_of(self.fields()).only_row() if len(self) == 1 and self.has_distinct_names else self


def cast_column(column: Array, dtype: str | None, key: int | str) -> Array:
    """Cast one column, so that a fault is placed by row and then column."""
    try:
        return to_numbers(column) if dtype is None else cast(column, dtype)
    except Misfit as misfit:
        raise Misfit(misfit.type, misfit.problem, (*misfit.path[:1], key, *misfit.path[1:])) from None


def codes_of(column: Array, categories: Sequence[object], name: str) -> Array:
    """Each cell's place among the categories, or -1 if it is missing."""
    codes, items = {category: code for code, category in enumerate(categories)}, column.tolist()
    for cell, own in padded_spellings(items, codes).items():
        codes[cell] = codes.get(own, -1)
    for row, item in enumerate(items):
        if not is_missing(item) and item not in codes:
            refuse_excel_errors(column, codes, [name])
            problem = f"expected a category that the model was trained on, found {quote(item)}"
            raise Misfit("model.refused", problem, (row, name))
    return np.array([codes.get(item, -1) for item in items], dtype=np.int64)


def have_same_keys(records: Sequence[Any]) -> bool:
    return set(map(type, records)) == {dict} and all(map(records[0].keys().__eq__, map(dict.keys, records)))


def _check_each(records: Sequence[Any]) -> None:
    first = records[0]
    for row, record in enumerate(records):
        if not isinstance(record, Mapping):
            raise Misfit("input.ragged", f"expected an object, like the first, found {quote(record)}", [row])
        if record.keys() != first.keys():
            problem = f"expected the first record's keys ({quote_all(first)}), found {quote_all(record)}"
            raise Misfit("input.ragged", problem, [row])
