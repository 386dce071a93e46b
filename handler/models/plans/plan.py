"""A pipeline's leading steps as a plan, and its last estimator."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from ....serializers.values.arrays import Array
from ....serializers.values.texts import EARLIEST, LATEST
from ..classifier import sklearn_name, unroll
from ..estimators.features import UNREAD, Feature
from .shortcuts import shortcuts_for
from .shortcuts.base import stock_name
from .steps.base import NotCovered
from .steps.blocks import Declined, Frame, SparseRows, as_matrix
from .steps.composites import Chain

_PLAIN_CELLS = (str, float, int, bool, type(None))


class Plan:
    """`trial.prove` tells it which input to take, and drops the shortcuts that differ."""

    def __init__(self, native: Any, features: Sequence[Feature]) -> None:
        _require_stock(native)
        self.transformers, self.final = unroll(native)
        self._chain = Chain(self.transformers)
        self._unread = {place for place, each in enumerate(features) if each is UNREAD}
        self._untyped = {place for place, each in enumerate(features) if each.dtype is None} - self._unread
        self.has_steps = bool(self._chain.steps)
        self.shortcuts = shortcuts_for(self.final)
        self.takes: object = None
        self.sparse_type: type = object

    def kind_of(self, data: Frame | Array) -> object:
        """The dtypes that it reads. Results are known to be the pipeline's only for those that were tried."""
        if not isinstance(data, Frame):
            return data.dtype, data.shape[1:]
        dtypes = [None if place in self._unread else column.dtype for place, column in enumerate(data)]
        for place in self._untyped:  # its numbers are whole in some requests, and not in others
            dtypes[place] = np.dtype(np.float64) if dtypes[place] == np.int64 else dtypes[place]
        return dtypes

    def transform(self, data: Frame | Array) -> Any:
        """The matrix that the last estimator would get."""
        if self.kind_of(data) != self.takes or not len(data[0] if isinstance(data, Frame) else data):
            raise Declined
        _require_plain(data if isinstance(data, Frame) else [data.ravel()], self._unread)
        block = self._chain(data)
        return block.to_csr(self.sparse_type) if isinstance(block, SparseRows) else as_matrix(block)

    def shortcut(self, method: str, matrix: Any) -> Array | None:
        """The last estimator's answer, or None if it is to be called with the matrix."""
        answer = self.shortcuts[method](matrix) if method in self.shortcuts else None
        if answer is None and not self.has_steps:  # it may want the DataFrame
            raise Declined
        return answer

    def answer(self, method: str, matrix: Any) -> Any:
        answer = self.shortcut(method, matrix)
        return getattr(self.final, method)(matrix) if answer is None else answer


def _require_stock(estimator: Any) -> None:
    """A subclass, or a method that is replaced on the object, may do anything."""
    name = type(estimator).__name__
    if not stock_name(estimator) and not type(estimator).__module__.startswith("catboost."):
        raise NotCovered(
            f"the plan does not cover {name}" + ", which is changed" * bool(sklearn_name(estimator))
        )
    if name == "Pipeline":
        _require_stock(
            next(step for _, step in reversed(estimator.steps) if step not in (None, "passthrough"))
        )
    elif hasattr(estimator, "best_estimator_"):
        _require_stock(estimator.best_estimator_)


def _require_plain(columns: list[Array], unread: Collection[int]) -> None:
    """pandas would convert other cells, or refuse them, as it does half a surrogate pair."""
    cells: set[object] = set()
    try:
        for place, column in enumerate(columns):
            if column.dtype == np.object_:
                cells.update(column.tolist())
            elif column.dtype.kind == "M" and place in unread:
                if ((column < EARLIEST) | (column > LATEST)).any():
                    raise Declined
            elif column.dtype.kind not in "biuf":
                raise Declined
        "".join([cell for cell in cells if type(cell) is str]).encode()
    except (TypeError, UnicodeError):
        raise Declined from None
    if not set(map(type, cells)).issubset(_PLAIN_CELLS):
        raise Declined
