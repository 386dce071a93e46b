"""`Pipeline` and `ColumnTransformer`, and the step for any fitted object."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...classifier import sklearn_name
from .base import NotCovered, Step
from .blocks import Block, Declined, Frame, SparseRows, as_matrix
from .encoders import OneHotEncoder, OrdinalEncoder
from .imputer import SimpleImputer
from .scalers import MaxAbsScaler, MinMaxScaler, RobustScaler, StandardScaler


class Chain:
    def __init__(self, fitted: Sequence[Any]) -> None:
        self.steps = [step_for(each) for each in fitted if not is_passthrough(each)]

    def __call__(self, block: Block) -> Block:
        for step in self.steps:
            try:
                block = step(block)
            except Declined as declined:
                declined.args = declined.args or (type(step).__name__,)
                raise
        return block


class ColumnTransformer:
    def __init__(self, fitted: Any) -> None:
        self._is_sparse, self._parts = fitted.sparse_output_, []
        weights = fitted.transformer_weights or {}
        for name, part, chosen in fitted.transformers_:
            # `chosen` is as the user gave it: names, a mask, a slice or a function.
            if part != "drop" and len(places := fitted._transformer_to_input_indices[name]):
                index = chosen if isinstance(chosen, slice) else np.array(places)
                self._parts.append((Chain([part]), list(places), index, weights.get(name)))

    def __call__(self, block: Block) -> Block:
        if isinstance(block, SparseRows):
            raise Declined
        results = []
        for step, places, index, weight in self._parts:
            result = step(
                Frame([block[each] for each in places]) if isinstance(block, Frame) else block[:, index]
            )
            results.append(result if weight is None else _times(result, weight))
        if self._is_sparse:
            return SparseRows.side_by_side(list(map(SparseRows.of, results)))
        return np.concatenate(list(map(as_matrix, results)), axis=1)


_STEPS: dict[str, Callable[[Any], Step]] = {
    "Pipeline": lambda fitted: Chain([step for _, step in fitted.steps]),
    "ColumnTransformer": ColumnTransformer,
    "SimpleImputer": SimpleImputer,
    "StandardScaler": StandardScaler,
    "MinMaxScaler": MinMaxScaler,
    "RobustScaler": RobustScaler,
    "MaxAbsScaler": MaxAbsScaler,
    "OneHotEncoder": OneHotEncoder,
    "OrdinalEncoder": OrdinalEncoder,
}


def step_for(fitted: Any) -> Step:
    name = type(fitted).__name__
    if sklearn_name(fitted) not in _STEPS or "transform" in vars(fitted):
        raise NotCovered(f"the plan does not cover {name}")
    return _STEPS[name](fitted)


def is_passthrough(fitted: Any) -> bool:
    """A fitted `ColumnTransformer` holds such a `FunctionTransformer` in place of the word."""
    if sklearn_name(fitted) == "FunctionTransformer":
        return fitted.func is None and not fitted.validate
    return fitted is None or fitted == "passthrough"


def _times(block: Block, weight: float) -> Block:
    if isinstance(block, SparseRows):
        return block._replace(values=block.values * weight)
    return Frame([column * weight for column in block]) if isinstance(block, Frame) else block * weight
