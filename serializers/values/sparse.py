"""Rows that list only some of their cells."""

from typing import Any

import numpy as np

from ..errors import Misfit
from ..limits import Limits
from .arrays import Array, Path
from .base import Value


class SparseValue(Value):
    """`data` is a CSR matrix of scipy's."""

    def __init__(self, data: Any, limits: Limits, knows_width: bool = False) -> None:
        self.data, self._limits, self._knows_width = data, limits, knows_width

    def widened(self, width: int) -> "SparseValue":
        """The rows widened to the model's number of columns. If the body states a width, it must match."""
        matrix = self.data
        if self._knows_width and matrix.shape[1] != width:
            raise Misfit("input.shape", f"expected {width} columns, found {matrix.shape[1]}")
        if (beyond := np.flatnonzero(matrix.indices >= width)).size:
            row = int(np.searchsorted(matrix.indptr, beyond[0], side="right")) - 1
            problem = f"expected at most {width} columns, found column {matrix.indices[beyond[0]] + 1}"
            raise Misfit("input.shape", problem, [row])
        parts = (matrix.data, matrix.indices, matrix.indptr)
        return SparseValue(type(matrix)(parts, shape=(matrix.shape[0], width)), self._limits)

    def filled(self, absent: float) -> Array:
        rows, width = self.shape
        self._limits.check_array(rows * width, 8)
        dense, cells = np.full((rows, width), absent), self.data.tocoo()
        dense[cells.row, cells.col] = cells.data
        return dense

    def read_array(self, path: Path = ()) -> Array:
        return self.filled(0.0)

    def json(self) -> Any:
        return self.read_array().tolist()
