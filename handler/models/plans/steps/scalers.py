"""The scalers. Each does the library's operations in the library's order, so that it rounds alike."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from .....serializers.values.arrays import Array
from .blocks import Block, Declined, SparseRows, as_floats


class Scaler(ABC):
    takes_sparse = True
    divisors: Array | None
    bounds: tuple[float, float] | None = None

    def __call__(self, block: Block) -> Block:
        if not isinstance(block, SparseRows):
            self.scale(matrix := as_floats(block))
            return self._clipped(matrix)
        if not self.takes_sparse:
            raise Declined
        values = as_floats(block.values)
        if self.divisors is not None:
            values *= (1 / self.divisors)[block.columns]
        return block._replace(values=self._clipped(values))

    @abstractmethod
    def scale(self, matrix: Array) -> None:
        """Scale a dense matrix in place."""

    def _clipped(self, matrix: Array) -> Array:
        if self.bounds:
            np.clip(matrix, *np.array(self.bounds, matrix.dtype), out=matrix)
        return matrix


class StandardScaler(Scaler):
    def __init__(self, fitted: Any) -> None:
        self.means = fitted.mean_ if fitted.with_mean else None
        self.divisors = fitted.scale_ if fitted.with_std else None
        self.takes_sparse = not fitted.with_mean

    def scale(self, matrix: Array) -> None:
        if self.means is not None:
            matrix -= self.means.astype(matrix.dtype, copy=False)
        if self.divisors is not None:
            matrix /= self.divisors.astype(matrix.dtype, copy=False)


class RobustScaler(Scaler):
    def __init__(self, fitted: Any) -> None:
        self.centres = fitted.center_ if fitted.with_centering else None
        self.divisors = fitted.scale_ if fitted.with_scaling else None

    def scale(self, matrix: Array) -> None:
        if self.centres is not None:
            matrix -= self.centres
        if self.divisors is not None:
            matrix /= self.divisors


class MinMaxScaler(Scaler):
    takes_sparse = False

    def __init__(self, fitted: Any) -> None:
        self.factors, self.offsets = fitted.scale_, fitted.min_
        self.bounds = fitted.feature_range if fitted.clip else None

    def scale(self, matrix: Array) -> None:
        matrix *= self.factors
        matrix += self.offsets


class MaxAbsScaler(Scaler):
    divisors: Array

    def __init__(self, fitted: Any) -> None:
        self.divisors = fitted.scale_
        self.bounds = (-1, 1) if getattr(fitted, "clip", False) else None

    def scale(self, matrix: Array) -> None:
        matrix /= self.divisors
