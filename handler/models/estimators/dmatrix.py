"""XGBoost's DMatrix, which is all that a Booster's own `predict` takes."""

import sys
from typing import Any

import numpy as np

from ....serializers.errors import Misfit
from ....serializers.values import Value, value_of
from ..base import as_numbers
from ..holding import parts_of


class _WithDMatrix(Value):
    def __init__(self, data: object, matrix: Any, is_libsvm: bool) -> None:
        self.data, self._matrix, self.is_libsvm = data, matrix, is_libsvm

    @property
    def shape(self) -> tuple[int, ...]:
        return self._matrix.num_row(), self._matrix.num_col()


def dmatrix_value(data: object, content_type: str) -> Value | None:
    """A hook's DMatrix, alone or beside such things as ids. The reply needs to know its number of rows."""
    items = data.values() if isinstance(data, dict) else data if isinstance(data, tuple) else [data]
    matrices = (item for item in items if is_xgboost(item, "DMatrix"))
    return next((_WithDMatrix(data, each, "libsvm" in content_type.lower()) for each in matrices), None)


def require_width(value: Value, width: int) -> None:
    """XGBoost would take the columns that a DMatrix lacks for missing values, which only LIBSVM means."""
    matrix: Any = value.data
    if (found := matrix.num_col()) < width and not (isinstance(value, _WithDMatrix) and value.is_libsvm):
        raise Misfit("input.shape", f"expected rows of {width} columns, found {found}")


def is_xgboost(item: object, class_name: str) -> bool:
    return isinstance(item, getattr(sys.modules.get("xgboost"), class_name, ()))


class DMatrixMaker:
    """Makes the DMatrix for a model that is a Booster, or holds some."""

    def __init__(self, native: object) -> None:
        boosters = [part for part in parts_of(native) if is_xgboost(part, "Booster")]
        widths = {each.num_features() for each in boosters}
        names = {tuple(each.feature_names or ()) for each in boosters}
        self.width: int | None = widths.pop() if len(widths) == 1 else None
        self._names = list(names.pop()) if len(names) == 1 else []

    def __call__(self, data: Any) -> Any:
        import xgboost

        if not hasattr(data, "iloc") and not hasattr(data, "tocsr"):
            data = np.atleast_2d(as_numbers(value_of(data), "float32"))
        # XGBoost would take the columns that a short row lacks for missing values.
        if data.ndim != 2 or data.shape[1] < (self.width or 0):
            expected = f"rows of {self.width} columns" if self.width else "rows of numbers"
            raise Misfit("input.shape", f"expected {expected}, found the shape {list(data.shape)}")
        is_unnamed = not any(isinstance(name, str) for name in getattr(data, "columns", ()))
        names = self._names if is_unnamed and len(self._names) == data.shape[1] else None
        return xgboost.DMatrix(data, feature_names=names, enable_categorical=True)
