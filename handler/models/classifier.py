"""What a classifier can say of each row, and how to ask one that follows scikit-learn's conventions."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from itertools import combinations
from typing import Any, Literal

import numpy as np

from ...serializers.values.arrays import Array

Result = Literal["label", "probabilities", "score", "prediction"]
"""The last is the model's usual answer, which `Model.predict` adds to those of a classifier."""
Results = dict[Result, Array]
"""For each row: one label, a probability for each class, and one score or several."""
Shortcut = Callable[[str, Any], Array | None]

METHODS: dict[Result, str] = {
    "label": "predict",
    "probabilities": "predict_proba",
    "score": "decision_function",
}
# Their `predict` is the argmax of predict_proba. That of others, such as SVC, may differ from it.
_ARGMAX = ("RandomForestClassifier", "ExtraTreesClassifier", "BaggingClassifier")


def sklearn_name(step: object) -> str:
    """The name of its class if that is scikit-learn's own, and not a subclass. It imports nothing."""
    return type(step).__name__ if type(step).__module__.startswith("sklearn.") else ""


class Classifier(ABC):
    """`Model.predict` calls `run` in place of the model's function if the `Input` wants any results."""

    classes: Array | None = None
    """In the order of the probabilities. Without them, classes are numbered from 0."""
    targets: list[Array] | None = None
    """In place of `classes`, those of each target. The probabilities of all targets stand side by side."""
    results: Collection[Result]
    """What `run` can give."""
    score_names: list[str] | None = None
    """Set if there are several scores, but not one for each class."""

    @abstractmethod
    def run(self, data: Any, wanted: Collection[Result], /, **params: object) -> Results:
        """`data` is what `Model.to_native` made."""


class EstimatorClassifier(Classifier):
    """A pipeline transforms the rows once, however many results are wanted."""

    def __init__(self, native: Any) -> None:
        self._native = native
        self._steps, self.final = unroll(native)
        self.results = [result for result in METHODS if self.can_give(result)]
        classes = getattr(self.final, "classes_", None)
        if classes is not None and np.ndim(classes[0]):
            if sklearn_name(self.final) == "ClassifierChain":  # it has one probability for each target
                classes = np.arange(len(classes))
            else:
                self.targets, classes = list(map(np.asarray, classes)), None
        self.classes = None if classes is None else np.asarray(classes)
        is_argmax = sklearn_name(self.final) in _ARGMAX and "predict" not in vars(self.final)
        self._label_is_argmax = is_argmax and not self.targets
        if classes is not None and getattr(self.final, "decision_function_shape", "") == "ovo":
            self.score_names = [f"{first}_vs_{second}" for first, second in combinations(classes, 2)]

    @staticmethod
    def suits(native: Any) -> bool:
        if not hasattr(native, "predict"):
            return False
        if (classes := getattr(native, "classes_", None)) is None:
            return hasattr(native, "predict_proba") or hasattr(native, "decision_function")
        return len(classes) > 0

    def can_give(self, result: Result) -> bool:
        return hasattr(self.final, METHODS[result])

    def give(self, result: Result, data: Any) -> Array:
        """One result of the last step."""
        return self._as_array(getattr(self.final, METHODS[result])(data))

    def run(self, data: Any, wanted: Collection[Result], /, **params: object) -> Results:
        if params:  # only the whole pipeline knows which step each is for
            methods = {each: getattr(self._native, METHODS[each]) for each in wanted}
            return {each: self._as_array(method(data, **params)) for each, method in methods.items()}
        for step in self._steps:
            data = step.transform(data)
        return self.run_last(data, wanted)

    def run_last(self, data: Any, wanted: Collection[Result], shortcut: Shortcut | None = None) -> Results:
        """The results of the last step alone. `shortcut` may answer for a method, by its name."""
        is_derived = self._label_is_argmax and "label" in wanted and "probabilities" in wanted
        results: Results = {}
        for each in wanted:
            if not (is_derived and each == "label"):
                answer = shortcut(METHODS[each], data) if shortcut else None
                results[each] = self.give(each, data) if answer is None else self._as_array(answer)
        if is_derived:
            results["label"] = np.asarray(self.classes)[results["probabilities"].argmax(axis=1)]
        return results

    def _as_array(self, answer: Any) -> Array:
        if self.targets and isinstance(answer, list):
            return np.column_stack(answer)
        return np.asarray(answer.toarray() if hasattr(answer, "toarray") else answer)


def unroll(native: Any) -> tuple[list[Any], Any]:
    """The transformers and the last step. A subclass may predict in its own way, so it stays whole."""
    if sklearn_name(native).endswith("SearchCV") and hasattr(native, "best_estimator_"):
        return unroll(native.best_estimator_)
    if sklearn_name(native) != "Pipeline":
        return [], native
    *steps, last = (step for _, step in native.steps if step not in (None, "passthrough"))
    inner, final = unroll(last)
    return steps + inner, final
