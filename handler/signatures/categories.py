"""Columns that reach the model as pandas' categories."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from ...serializers.errors import Misfit, quote
from ...serializers.values import Table, Value
from ...serializers.values.arrays import Array, Path, is_missing
from ...serializers.values.table import TableOfParts
from ...serializers.values.texts import convert
from .base import Spec


class CategoryTable(TableOfParts):
    def __init__(self, table: Table, categories: Mapping[str, Sequence[object]]) -> None:
        super().__init__(table.parts, table.names)
        self.categories = categories
        """By label. A column with none listed has those that the request holds."""

    @property
    def data(self) -> Table:
        return self

    def to_pandas(self) -> Any:
        import pandas

        frame = super().to_pandas()
        for key, label, column in zip(frame.columns, self.labels, self.parts, strict=True):
            if listed := self.categories.get(label):
                codes = convert(column, partial(codes_of, categories=listed, name=label))
                frame[key] = pandas.Categorical.from_codes(codes, list(listed))
            elif label in self.categories:
                frame[key] = frame[key].astype("category")
        return frame

    def with_parts(self, parts: Sequence[Value], names: list[str] | None) -> Table:
        return CategoryTable(TableOfParts(parts, names), self.categories)


class TextOrInteger(Spec):
    """A category of CatBoost's, to which 7 and "7" are the same, and "007" is another. True is 1."""

    def cast(self, array: Array, path: Path = ()) -> Array:
        # A missing value has made floats of the integers around it.
        kinds = {float} if array.dtype.kind == "f" and np.isnan(array).any() else {int, bool}
        cells = array.ravel().tolist()
        if not kinds.isdisjoint(map(type, cells)):
            cells = [str(int(cell)) if type(cell) in kinds and cell % 1 == 0 else cell for cell in cells]
            array = np.fromiter(cells, dtype=object, count=array.size).reshape(array.shape)
        return super().cast(array, path)


def codes_of(column: Array, categories: Sequence[object], name: str) -> Array:
    """Each cell's place among the categories, or -1 if it is missing."""
    codes, items = {category: code for code, category in enumerate(categories)}, column.tolist()
    for row, item in enumerate(items):
        if not is_missing(item) and item not in codes:
            problem = f"expected a category that the model was trained on, found {quote(item)}"
            raise Misfit("model.refused", problem, (row, name))
    return np.array([codes.get(item, -1) for item in items], dtype=np.int64)
