"""The model's own answers, to a DataFrame that no stage of ours has touched."""

import warnings
from collections.abc import Callable, Sequence
from numbers import Number
from typing import Any

import numpy as np
from pandas import CategoricalDtype

from ..handler.common.errors import LoadError
from ..handler.hosts.local import LocalModel
from ..handler.signatures import Columns
from ..serializers.values import from_prediction


class Reference:
    def __init__(self, model: LocalModel) -> None:
        info = model.info
        if info.hooks.reads or info.has_own_handle:
            raise LoadError("the model's own code reads the request, so a signature would change nothing")
        native: Any = info.model
        self._estimator = estimator = info.estimator
        self.features = estimator.by_name if estimator else {}
        self.names = list(info.signature.specs) if isinstance(info.signature, Columns) else []
        """The columns that it is known to take. A hook may take others than its estimator does."""
        self._calls: dict[str, Callable[[Any], object]] = {}
        if hook := info.hooks.predict_fn:
            self._calls["prediction"] = lambda frame: hook(model.request(b"", {}).context, frame, native)
        elif estimator:
            self._calls["prediction"] = estimator.function
            if "probabilities" in info.outputs and hasattr(estimator.native, "predict_proba"):
                self._calls["probabilities"] = lambda frame: _side_by_side(
                    estimator.native.predict_proba(frame)
                )
        elif hasattr(native, "predict") or (callable(native) and not hasattr(native, "forward")):
            self._calls["prediction"] = getattr(native, "predict", native)
        else:
            raise LoadError(f"expected a model that takes a DataFrame, found a {type(native).__name__}")

    def answers(self, frame: Any) -> dict[str, Any]:
        """Its prediction, and a classifier's probabilities, as JSON values."""
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return {
                name: from_prediction(call(self.argument(frame))).json() for name, call in self._calls.items()
            }

    def argument(self, frame: Any) -> Any:
        """A copy, with what the fitted steps record and no file holds: a category's dtype, or its class."""
        frame = frame.copy()
        for name in self.features.keys() & set(frame.columns):
            feature = self.features[name]
            if objects := {
                str(each): each for each in feature.categories if not isinstance(each, (str, Number))
            }:
                frame[name] = frame[name].map(lambda cell, known=objects: known.get(cell, cell))
            if feature.is_category:
                frame[name] = frame[name].astype(object).astype(CategoricalDtype(feature.categories))
        reads_documents = self._estimator and self._estimator.reads_documents and frame.shape[1] == 1
        return frame.iloc[:, 0] if reads_documents else frame

    def needless(self, frame: Any, candidates: Sequence[str]) -> list[str]:
        """The columns without which it gives the same answers."""
        expected, found = repr(self.answers(frame)), list[str]()
        for name in candidates:
            try:
                if (
                    len(found) + 1 < frame.shape[1]
                    and repr(self.answers(frame.drop(columns=[*found, name]))) == expected
                ):
                    found.append(name)
            except Exception:
                continue
        return found


def _side_by_side(probabilities: Any) -> Any:
    """A classifier of several targets gives a matrix for each."""
    return np.column_stack(probabilities) if isinstance(probabilities, list) else probabilities
