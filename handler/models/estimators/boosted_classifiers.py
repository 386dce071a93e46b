"""Labels, probabilities and margins from XGBoost, LightGBM and CatBoost."""

import json
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from ....serializers.values.arrays import Array
from ..classifier import Classifier, EstimatorClassifier, Result, Results
from .boosters import library_of

_MARGIN: dict[str | None, dict[str, object]] = {
    "xgboost": {"output_margin": True},
    "lightgbm": {"raw_score": True},
    "catboost": {"prediction_type": "RawFormulaVal"},
}
_WITH_PROBABILITIES = (
    *("binary:logistic", "multi:softprob", "multi:softmax"),
    *("binary", "cross_entropy", "multiclass", "multiclassova"),
)
_WITHOUT_PROBABILITIES = ("binary:logitraw", "binary:hinge")


class WrappedClassifier(EstimatorClassifier):
    """A scikit-learn wrapper, alone or as the last step. Its margins come from `predict`."""

    def __init__(self, native: Any) -> None:
        super().__init__(native)
        if library_of(self.final) == "xgboost":
            learner = json.loads(self.final.get_booster().save_config())["learner"]
            if (count := int(learner["learner_model_param"].get("num_target", 1))) > 1:
                self.classes = np.arange(count)  # it has one probability for each target

    def can_give(self, result: Result) -> bool:
        return True

    def give(self, result: Result, data: Any) -> Array:
        return self._ask(self.final, result, data)

    def run(self, data: Any, wanted: Collection[Result], /, **params: object) -> Results:
        if not params:
            return super().run(data, wanted)
        return {each: self._ask(self._native, each, data, **params) for each in wanted}

    def _ask(self, model: Any, result: Result, data: Any, /, **params: object) -> Array:
        if result == "score":
            return np.asarray(model.predict(data, **_MARGIN[library_of(self.final)] | params))
        if type(self.final).__name__ == "CatBoost":  # the base class answers with margins unless it is told
            kind = "Class" if result == "label" else "Probability"
            answer = np.asarray(model.predict(data, prediction_type=kind, **params))
        else:
            answer = np.asarray((model.predict if result == "label" else model.predict_proba)(data, **params))
        return answer[:, 0] if result == "label" and answer.shape[1:] == (1,) else answer


class BareClassifier(Classifier):
    """A Booster has no labels, so its classes are numbers. It picks one as its wrapper would."""

    def __init__(self, predict: Callable[..., Array], margin: dict[str, object], objective: str) -> None:
        self._predict, self._margin, self._objective = predict, margin, objective
        has_probabilities = objective in _WITH_PROBABILITIES
        self.results = ("label", "probabilities", "score") if has_probabilities else ("label", "score")

    def run(self, data: Any, wanted: Collection[Result], /, **params: object) -> Results:
        found: Results = {}
        is_by_margin = self._objective in (*_WITHOUT_PROBABILITIES, "multi:softmax")
        if "score" in wanted or is_by_margin:
            found["score"] = self._predict(data, **self._margin | params)
        if self._objective in _WITHOUT_PROBABILITIES:
            found["label"] = (found["score"] > 0).astype(np.int64)
        elif set(wanted) != {"score"}:
            shares = _softmax(found["score"]) if is_by_margin else self._predict(data, **params)
            found["probabilities"] = np.stack([1 - shares, shares], axis=1) if shares.ndim == 1 else shares
            found["label"] = found["probabilities"].argmax(axis=1)
        return {each: found[each] for each in wanted}


def bare_classifier(booster: Any, predict: Callable[..., Array]) -> Classifier | None:
    """None for a regressor, a ranker or a model of several targets."""
    margin = _MARGIN[library_of(booster)]
    if library_of(booster) == "lightgbm":
        objective = booster.dump_model(num_iteration=1).get("objective", "").partition(" ")[0]
    else:
        learner = json.loads(booster.save_config())["learner"]
        has_one_target = learner["learner_model_param"].get("num_target", "1") == "1"
        objective = learner["objective"]["name"] if has_one_target else ""
        margin = {"predict_type": "margin"} if predict == booster.inplace_predict else margin
    is_classifier = objective in (*_WITH_PROBABILITIES, *_WITHOUT_PROBABILITIES)
    return BareClassifier(predict, margin, objective) if is_classifier else None


def _softmax(margins: Array) -> Array:
    powers: Array = np.exp(margins - margins.max(axis=1, keepdims=True))
    return np.asarray(powers / powers.sum(axis=1, keepdims=True))
