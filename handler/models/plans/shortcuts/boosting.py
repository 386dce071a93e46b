"""Shortcuts for scikit-learn's gradient boosting."""

from collections.abc import Callable
from copy import copy
from typing import Any

import numpy as np

from .....serializers.values.arrays import Array
from .base import Shortcut, is_plain, labels, squeezed, then
from .trees import as_float32

# Histogram boosting copies the rows for each tree. Past these sizes, a call for each tree is as cheap.
_MAX_CELLS, _MAX_COPIED_CELLS = 1 << 12, 1 << 21


def gradient_boosting(model: Any) -> dict[str, Shortcut]:
    from sklearn.ensemble._gradient_boosting import predict_stages

    if model.init not in (None, "zero"):  # an estimator, whose answer depends on the row
        return {}
    baseline = model._raw_predict_init(np.zeros((1, model.n_features_in_), np.float32))

    def add_stages(rows: Array) -> Array:
        total: Array = baseline.repeat(len(rows), axis=0)
        predict_stages(model.estimators_, rows, model.learning_rate, total)
        return total

    raw = then(as_float32(model.n_features_in_, takes_nan=False), add_stages)
    if hasattr(model, "classes_"):
        return _from_raw_scores(model, raw, np.greater_equal)
    return {"predict": then(raw, squeezed)}


def histogram_boosting(model: Any) -> dict[str, Shortcut]:
    trees = [each for iteration in model._predictors for each in iteration]
    baseline, width = 0.0 + model._baseline_prediction, model.n_features_in_
    joined, categories = _joined(trees, width), model._bin_mapper.make_known_categories_bitsets()
    numbers = np.arange(len(trees))[:, None]
    max_rows = min(_MAX_CELLS, _MAX_COPIED_CELLS // len(trees)) // width

    def raw(matrix: Any) -> Array | None:
        if not is_plain(matrix, width, takes_nan=True, sparse=(), max_rows=max_rows):
            return None
        copies = np.empty((len(trees), len(matrix), width + 1))
        copies[..., :width], copies[..., width] = matrix, numbers
        leaves = joined.predict(copies.reshape(-1, width + 1), *categories, n_threads=1)
        leaves = leaves.reshape(-1, baseline.size, len(matrix))
        leaves[0] += baseline.T
        total: Array = leaves.cumsum(axis=0)[-1].T  # unlike sum, it adds in order
        return total

    if hasattr(model, "classes_"):
        return _from_raw_scores(model, raw, np.greater)
    return {"predict": then(raw, lambda total: model._loss.link.inverse(total.ravel()))}


def _joined(trees: list[Any], column: int) -> Any:
    """One tree whose first splits lead to the tree that a column numbers, so that one call walks them all."""
    joined = copy(trees[0])
    splits = np.zeros(len(trees) - 1, joined.nodes.dtype)
    sizes = [len(each.nodes) for each in trees]
    roots = np.cumsum([len(splits), *sizes[:-1]])
    nodes = np.concatenate([each.nodes for each in trees])
    for side in ("left", "right"):
        nodes[side] = nodes[side] + roots.repeat(sizes)

    def split(place: int, first: int, last: int) -> int:
        """Write a binary search of these trees from this place on, and return its root."""
        if first == last:
            return int(roots[first])
        middle, node = (first + last) // 2, splits[place]
        node["feature_idx"], node["num_threshold"] = column, middle
        node["left"] = split(place + 1, first, middle)
        node["right"] = split(place + 1 + middle - first, middle + 1, last)
        return place

    split(0, 0, len(trees) - 1)
    joined.nodes = np.concatenate([splits, nodes], dtype=splits.dtype)
    return joined


def _from_raw_scores(model: Any, raw: Shortcut, is_positive: Callable[..., Array]) -> dict[str, Shortcut]:
    scores = then(raw, squeezed)
    return {
        "decision_function": scores,
        "predict_proba": then(raw, model._loss.predict_proba),
        "predict": labels(scores, model.classes_, is_positive),
    }
