"""Shortcuts for scikit-learn's trees and forests."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from .....serializers.values.arrays import Array
from .base import Shortcut, is_plain, labels, stock_name, then

_MAX_DENSE_CELLS = 1 << 20


def tree(model: Any) -> dict[str, Shortcut]:
    return _from_leaves(model, [model], model.tree_.predict)


def forest(model: Any) -> dict[str, Shortcut]:
    leaves_of = [each.tree_.predict for each in model.estimators_]

    def mean(rows: Array) -> Array:
        total: Array = 0.0 + leaves_of[0](rows)  # the library starts from zero, which turns -0.0 into 0.0
        for leaves in leaves_of[1:]:
            total += leaves(rows)
        return total / len(leaves_of)

    return _from_leaves(model, model.estimators_, mean)


def _from_leaves(model: Any, trees: list[Any], leaves: Callable[[Array], Array]) -> dict[str, Shortcut]:
    if not all(map(stock_name, trees)):
        return {}
    values = then(as_float32(model.n_features_in_, _takes_nan(trees[0])), leaves)
    if not hasattr(model, "classes_"):
        return {"predict": then(values, lambda found: found[..., 0])}
    return (
        {"predict_proba": values, "predict": labels(values, model.classes_)} if model.n_outputs_ == 1 else {}
    )


def _takes_nan(tree: Any) -> bool:
    """Found by one trial, since it depends on the tree's options and on scikit-learn's version."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree.predict(np.full((1, tree.n_features_in_), np.nan))
    except ValueError:
        return False
    return True


def as_float32(width: int, takes_nan: bool) -> Shortcut:
    """The dense rows that a tree reads. A tree refuses a sparse matrix with NaN or with 64-bit indices."""

    def convert(matrix: Any) -> Array | None:
        is_dense = type(matrix) is np.ndarray
        if not is_plain(matrix, width, takes_nan=takes_nan and is_dense):
            return None
        if is_dense:
            return np.ascontiguousarray(matrix, np.float32)
        is_usual = matrix.indices.dtype == matrix.indptr.dtype == np.int32 and matrix.has_canonical_format
        is_small = matrix.shape[0] * width <= _MAX_DENSE_CELLS
        return np.ascontiguousarray(matrix.toarray(), np.float32) if is_usual and is_small else None

    return convert
