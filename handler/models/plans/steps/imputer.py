"""`SimpleImputer`."""

from numbers import Real
from typing import Any

import numpy as np

from .....serializers.values.arrays import Array
from .base import NotCovered
from .blocks import Block, Declined, as_floats, copy_of, without_infinity


class SimpleImputer:
    def __init__(self, fitted: Any) -> None:
        self._marker, statistics = fitted.missing_values, fitted.statistics_
        if not (self._marker is None or isinstance(self._marker, (str, Real))):
            raise NotCovered(f"the plan does not cover SimpleImputer with missing_values={self._marker!r}")
        self._marks_nan = self._marker != self._marker
        self._keeps_dtype = fitted.strategy in ("most_frequent", "constant")
        # A column that had no value in training is dropped.
        is_kept = (statistics == statistics) | getattr(fitted, "keep_empty_features", False)
        self._kept = None if is_kept.all() else np.flatnonzero(is_kept)
        # From version 1.8, the fillers are rounded to the dtype of training.
        self._fillers = statistics[is_kept].astype(getattr(fitted, "_fill_dtype", statistics.dtype))
        self._indicated = fitted.indicator_.features_ if fitted.add_indicator else None

    def __call__(self, block: Block) -> Block:
        matrix = without_infinity(copy_of(block)) if self._keeps_dtype else as_floats(block)
        if matrix.dtype.kind != "f" and not np.can_cast(self._fillers.dtype, matrix.dtype, "same_kind"):
            raise Declined
        gaps = to_fill = self._gaps(matrix)
        if self._kept is not None:
            matrix, to_fill = matrix[:, self._kept], gaps[:, self._kept]
        if to_fill.any():
            np.copyto(matrix, self._fillers.astype(matrix.dtype), where=to_fill)
        if self._indicated is None:
            return matrix
        return np.hstack((matrix, gaps[:, self._indicated] if len(self._indicated) < gaps.shape[1] else gaps))

    def _gaps(self, matrix: Array) -> Array:
        is_nan: Array = matrix != matrix
        if self._marks_nan:
            return is_nan
        if is_nan.any() or not (matrix.dtype == object or isinstance(self._marker, Real)):
            raise Declined
        return np.asarray(matrix == self._marker)
