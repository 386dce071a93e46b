"""What the shortcuts share: which estimators and matrices they take, and the step from scores to labels."""

from collections.abc import Callable
from inspect import getattr_static, isfunction
from typing import Any

import numpy as np

from .....serializers.values.arrays import Array

Shortcut = Callable[[Any], Array | None]

_FLOATS = (np.dtype(np.float64), np.dtype(np.float32))
_NUMBERS = (*_FLOATS, np.dtype(np.int64), np.dtype(np.int32))
_LARGEST = float(np.finfo(np.float32).max)


def stock_name(estimator: Any) -> str:
    """The name of its class, if that is a library's own and no method is replaced. Otherwise empty."""
    kind = type(estimator)
    if kind.__module__.partition(".")[0] not in ("sklearn", "xgboost", "lightgbm"):
        return ""
    is_patched = any(
        _is_method(getattr_static(kind, name, None)) for name in getattr(estimator, "__dict__", ())
    )
    return "" if is_patched else kind.__name__


def _is_method(member: object) -> bool:
    """scikit-learn wraps some methods in a descriptor, which holds the function as `__wrapped__`."""
    return isfunction(getattr(member, "__wrapped__", member))


def is_plain(
    matrix: Any,
    width: int,
    *,
    takes_nan: bool,
    sparse: tuple[str, ...] = ("csr_matrix", "csr_array"),
    max_rows: int = 1000,
) -> bool:
    """Whether it is a few rows of numbers within float32's range. More rows gain from a library's threads."""
    if type(matrix) is np.ndarray and matrix.dtype in _NUMBERS:
        values = matrix
    elif type(matrix).__name__ in sparse and matrix.dtype in _FLOATS:
        values = matrix.data
    else:
        return False
    if matrix.shape[1:] != (width,) or not 0 < matrix.shape[0] <= max_rows:
        return False
    maximum = np.fmax if takes_nan else np.maximum  # fmax skips NaN
    return bool(maximum.reduce(np.abs(values), axis=None, initial=0) <= _LARGEST)


def then(first: Shortcut, second: Callable[[Array], Array | None]) -> Shortcut:
    return lambda matrix: None if (found := first(matrix)) is None else second(found)


def labels(scores: Shortcut, classes: Array, is_positive: Callable[..., Array] = np.greater) -> Shortcut:
    """The class with the highest score. A single score for each row is compared with zero."""

    def choose(found: Array) -> Array:
        return classes.take(found.argmax(axis=1) if found.ndim == 2 else is_positive(found, 0))

    return then(scores, choose)


def squeezed(scores: Array) -> Array:
    return scores.ravel() if scores.shape[1] == 1 else scores


def both_classes(positive: Array) -> Array:
    return np.array([1 - positive, positive]).T
