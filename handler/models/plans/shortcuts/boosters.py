"""Shortcuts for the scikit-learn wrappers of XGBoost and LightGBM, which call the booster directly."""

from numbers import Real
from typing import Any

from .....serializers.values.arrays import Array
from .base import Shortcut, both_classes, is_plain, labels, then

_SPARSE = ("csr_matrix",)  # both libraries convert a csr_array by another route
_THREAD_PARAMETERS = ("num_threads", "num_thread", "nthread", "nthreads")


def xgboost(model: Any) -> dict[str, Shortcut]:
    if model.booster == "gblinear" or not isinstance(model.missing, Real):
        return {}
    booster, width = model.get_booster(), model.n_features_in_
    rounds = (0, getattr(model, "best_iteration", -1) + 1)  # (0, 0) means all

    def predict(matrix: Any) -> Any:
        if not is_plain(matrix, width, takes_nan=True, sparse=_SPARSE):
            return None
        return booster.inplace_predict(
            matrix, iteration_range=rounds, missing=model.missing, validate_features=False
        )

    if not hasattr(model, "predict_proba"):
        return {"predict": predict}
    if model.objective == "multi:softprob" and model.n_classes_ > 2:
        return {"predict_proba": predict, "predict": labels(predict, model.classes_)}
    if model.objective == "binary:logistic" and model.n_classes_ == 2:
        # With several labels for each row, there is a column for each.
        return {
            "predict_proba": then(predict, lambda found: both_classes(found) if found.ndim == 1 else found),
            "predict": then(predict, lambda found: (found > 0.5).astype(int if found.ndim == 1 else float)),
        }
    return {}


def lightgbm(model: Any) -> dict[str, Shortcut]:
    params = model.get_params()
    if callable(model.objective_) or any("pred" in name for name in params):  # such as pred_early_stop
        return {}
    booster, width = model.booster_, model.n_features_in_
    options = {name: params[name] for name in ("verbose", "verbosity", *_THREAD_PARAMETERS) if name in params}
    if options.keys().isdisjoint(_THREAD_PARAMETERS):
        options["num_threads"] = max(model.n_jobs or 0, 0)  # 0 asks OpenMP at each call

    def predict(matrix: Any) -> Any:
        # LightGBM makes float32 of an array of integers, but float64 of a DataFrame's.
        is_taken = is_plain(matrix, width, takes_nan=True, sparse=_SPARSE) and matrix.dtype.kind == "f"
        return booster.predict(matrix, **options) if is_taken else None

    def for_each_class(found: Array) -> Array | None:
        return found if found.ndim == 2 else both_classes(found) if model.n_classes_ == 2 else None

    if not hasattr(model, "predict_proba"):
        return {"predict": predict}
    probabilities = then(predict, for_each_class)
    return {"predict_proba": probabilities, "predict": labels(probabilities, model.classes_)}
