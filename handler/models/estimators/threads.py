"""Makes LightGBM and CatBoost follow OMP_NUM_THREADS, as XGBoost does by itself.

Neither is given a fixed count, since a worker's share of the cores may change after the load.
"""

import inspect
import sys
from functools import wraps
from typing import Any

from ...config.environment import current_threads
from ..holding import parts_of


def follow_thread_count(native: object) -> None:
    """This reaches the models inside a pipeline, an ensemble or what a `model_fn` returns too."""
    lightgbm = getattr(sys.modules.get("lightgbm"), "LGBMModel", ())
    catboost = getattr(sys.modules.get("catboost"), "CatBoost", ())
    for part in parts_of(native) if lightgbm or catboost else ():
        if issubclass(type(part), lightgbm) and (part.n_jobs is None or part.n_jobs < 0):
            part.set_params(n_jobs=0)  # the others count the machine's cores, and 0 asks OpenMP
        elif issubclass(type(part), catboost):
            for name in ("predict", "predict_proba", "predict_log_proba"):
                _supply_thread_count(part, name)


def _supply_thread_count(model: Any, name: str) -> None:
    """CatBoost predicts on every core unless the call itself says otherwise."""
    method: Any = None if name in vars(model) else getattr(model, name, None)
    parameters = list(inspect.signature(method).parameters) if method else []
    if "thread_count" not in parameters:
        return
    place = parameters.index("thread_count")

    @wraps(method)
    def call(*arguments: Any, **named: Any) -> Any:
        if len(arguments) <= place:
            named.setdefault("thread_count", current_threads() or -1)
        return method(*arguments, **named)

    setattr(model, name, call)
