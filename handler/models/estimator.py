"""What a fitted scikit-learn object, or one that follows its conventions, knows about its input."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ...serializers.arrays import is_missing
from ..signatures import Columns, Signature, Spec, Tensor
from .base import Input, Model
from .parameters import blaming

Dtypes = list[str | None]
"""One for each column. None leaves a column as it was sent."""

# Where a wrapper keeps the estimators that get its input unchanged.
_DELEGATES = ("best_estimator_", "regressor_", "_preprocessor", "calibrated_classifiers_", "estimators_")


def is_estimator(native: Any) -> bool:
    follows_conventions = hasattr(native, "get_params") or hasattr(native, "n_features_in_")
    return follows_conventions and (hasattr(native, "predict") or hasattr(native, "transform"))


class Estimator(Model):
    def __init__(self, native: Any, device: Any = None, method: str | None = None) -> None:
        super().__init__(native, device)
        self._method = method or ("predict" if hasattr(native, "predict") else "transform")
        self.signature = _signature_of(native)

    @property
    def function(self) -> Callable[..., Any]:
        function: Callable[..., Any] = getattr(self.native, self._method)
        return function

    def predict(self, given: Input) -> Any:
        with blaming(given.params):
            return super().predict(given)


def _signature_of(estimator: Any) -> Signature | None:
    names = getattr(estimator, "feature_names_in_", None)
    if names is not None:
        names = list(map(str, names))
        return Columns(dict(zip(names, map(Spec, _dtypes(estimator, len(names))), strict=True)))
    count = getattr(estimator, "n_features_in_", None)
    if isinstance(count, (int, np.integer)) and count > 0:
        return Tensor(Spec(_shared(_dtypes(estimator, int(count))), (-1, int(count))))
    return Tensor(Spec("str", (-1,))) if _reads_documents(estimator) else None


def _reads_documents(step: Any) -> bool:
    step = getattr(step, "best_estimator_", step)
    steps = getattr(step, "steps", None) or getattr(step, "transformer_list", None)
    return _reads_documents(steps[0][1]) if isinstance(steps, list) else hasattr(step, "build_analyzer")


def _dtypes(step: Any, count: int) -> Dtypes:
    """What the first step to read each column was fitted on."""
    if _reads_documents(step):
        return ["str"] * count
    if step is None or not type(step).__module__.startswith("sklearn.") or hasattr(step, "func"):
        return [None] * count
    if hasattr(step, "steps"):
        return _dtypes(
            next((each for _, each in step.steps if each not in (None, "passthrough")), None), count
        )
    if hasattr(step, "transformers_"):
        return _by_column(step, count)
    if hasattr(step, "categories_"):
        return [_dtype_of(categories) for categories in step.categories_]
    if hasattr(step, "statistics_") and step.statistics_.dtype.kind == "O":  # an imputer of text
        return [_dtype_of(step.statistics_[index : index + 1]) for index in range(count)]
    if delegates := _delegates(step, count):
        return [_shared(each) for each in zip(*(_dtypes(one, count) for one in delegates), strict=True)]
    if type(step).__module__ == "sklearn.dummy":
        return [None] * count
    # Clusterers that were fitted on float32 refuse anything else.
    return [getattr(step, "cluster_centers_", np.empty(0)).dtype.name] * count


def _delegates(step: Any, count: int) -> list[Any]:
    if hasattr(step, "transformer_list"):
        return [each for _, each in step.transformer_list if each != "drop"]
    held: Any = next((each for name in _DELEGATES if (each := getattr(step, name, None)) is not None), [])
    if hasattr(step, "estimators_features_"):  # each of these gets its own choice of columns
        return []
    items = held if isinstance(held, list) else [held]
    items = [each.estimator if hasattr(each, "calibrators") else each for each in items]
    return [each for each in items if getattr(each, "n_features_in_", None) == count]


def _by_column(transformer: Any, count: int) -> Dtypes:
    readers: list[Dtypes] = [[] for _ in range(count)]
    for name, step, _ in transformer.transformers_:
        # The public attribute has the columns as the user chose them: by name, mask, slice or function.
        positions = getattr(transformer, "_transformer_to_input_indices", {}).get(name, ())
        if len(positions) and not isinstance(step, str):
            for position, dtype in zip(positions, _dtypes(step, len(positions)), strict=False):
                readers[position].append(dtype)
    return [_shared([dtype for dtype in dtypes if dtype]) for dtypes in readers]


def _dtype_of(categories: Any) -> str | None:
    if categories.dtype.kind in "biuf":
        return {"b": "bool", "f": "float64"}.get(categories.dtype.kind, "int64")
    is_text = {isinstance(each, str) for each in categories.tolist() if not is_missing(each)} == {True}
    return "str" if is_text else None


def _shared(dtypes: Any) -> str | None:
    distinct = set(dtypes)
    return distinct.pop() if len(distinct) == 1 else None
