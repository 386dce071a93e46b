"""Shortcuts for scikit-learn's linear models."""

from typing import Any

import numpy as np

from .base import Shortcut, both_classes, is_plain, labels, squeezed, then


def regressor(model: Any) -> dict[str, Shortcut]:
    if type(model.coef_) is not np.ndarray:  # after sparsify()
        return {}
    weights, intercept, width = model.coef_.T, model.intercept_, model.n_features_in_

    def predict(matrix: Any) -> Any:
        return matrix @ weights + intercept if is_plain(matrix, width, takes_nan=False) else None

    return {"predict": predict}


def logistic(model: Any) -> dict[str, Shortcut]:
    from scipy.special import expit
    from sklearn.utils.extmath import softmax

    if not (linear := regressor(model)):
        return {}
    scores = then(linear["predict"], squeezed)
    found = {"decision_function": scores, "predict": labels(scores, model.classes_)}
    # The other schemes give probabilities that depend on scikit-learn's version.
    scheme = getattr(model, "multi_class", None)
    if len(model.classes_) == 2 and scheme != "multinomial":
        found["predict_proba"] = then(scores, lambda each: both_classes(expit(each)).copy())
    elif len(model.classes_) > 2 and scheme not in ("ovr", "warn") and model.solver != "liblinear":
        found["predict_proba"] = then(scores, lambda each: softmax(each, copy=False))
    return found
