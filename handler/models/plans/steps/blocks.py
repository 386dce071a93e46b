"""What passes from one step to the next, with the dtype and the memory order that scikit-learn would give it.

The order matters because BLAS adds in another order for another layout, which changes the last digit.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .....serializers.values.arrays import Array

_NUMBERS = {float, int, bool}


class Declined(Exception):
    """The plan does not answer these rows, so the pipeline itself does. Its argument names the step."""


class Frame(list[Array]):
    """The columns of what would have been a DataFrame."""


class SparseRows(NamedTuple):
    """A sparse matrix with the same number of entries in each row. One whose column is -1 is absent."""

    values: Array
    columns: Array
    width: int

    @classmethod
    def of(cls, block: "Block") -> "SparseRows":
        if isinstance(block, SparseRows):
            return block
        values = as_matrix(block)
        values = as_floats(values) if values.dtype == object else values
        return cls(values, np.where(values != 0, np.arange(values.shape[1]), -1), values.shape[1])

    @classmethod
    def side_by_side(cls, parts: Sequence["SparseRows"]) -> "SparseRows":
        columns, width = [], 0
        for part in parts:
            columns.append(np.where(part.columns < 0, -1, part.columns + width))
            width += part.width
        return cls(np.hstack([part.values for part in parts]), np.hstack(columns), width)

    def to_dense(self) -> Array:
        rows = len(self.values)
        dense = np.zeros(rows * self.width + 1, self.values.dtype)  # absent entries go to the extra cell
        places = self.columns + np.arange(rows)[:, None] * self.width
        dense[np.where(self.columns < 0, -1, places)] = self.values
        return dense[:-1].reshape(rows, self.width)

    def to_csr(self, kind: type) -> Any:
        is_stored = self.columns >= 0
        starts = np.zeros(len(is_stored) + 1, np.int32)
        np.cumsum(is_stored.sum(axis=1), out=starts[1:])
        parts = self.values[is_stored], self.columns[is_stored].astype(np.int32), starts
        return kind(parts, shape=(len(is_stored), self.width))


Block = Frame | Array | SparseRows


def columns_of(block: Block) -> Sequence[Array]:
    if isinstance(block, SparseRows):
        raise Declined
    return block if isinstance(block, Frame) else list(block.T)


def as_matrix(block: Block) -> Array:
    """As `np.asarray` makes it. A DataFrame's lies column by column, and mixes booleans only as objects."""
    if isinstance(block, Frame):
        kinds = {column.dtype.kind for column in block}
        return np.array(block, object if "b" in kinds and len(kinds) > 1 else None).T
    return block.to_dense() if isinstance(block, SparseRows) else block


def copy_of(block: Block) -> Array:
    """As `check_array` makes it, in the dtype that the columns share."""
    if isinstance(block, SparseRows):
        raise Declined
    return np.array(block).T if isinstance(block, Frame) else block.copy(order="K")


def as_floats(block: Block) -> Array:
    """A copy, in float32 if that is the shared dtype and otherwise in float64. NaN may be among them."""
    matrix = copy_of(block)
    if matrix.dtype == np.float16 or (matrix.dtype == object and not set(map(type, matrix.flat)) <= _NUMBERS):
        raise Declined
    if matrix.dtype.kind != "f":
        try:
            matrix = matrix.astype(np.float64)
        except OverflowError:
            raise Declined from None
    return without_infinity(matrix)


def without_infinity(matrix: Array) -> Array:
    if matrix.dtype.kind == "f" and np.isinf(matrix).any():
        raise Declined
    return matrix
