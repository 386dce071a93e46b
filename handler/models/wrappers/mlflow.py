"""Calling an MLflow model as MLflow's scoring server would."""

from dataclasses import replace
from typing import Any

import numpy as np

from ....serializers.errors import RequestError, last_line
from ....serializers.values import ArrayValue, DictValue, ListValue, Table, Value, value_of
from ....serializers.values.sparse import SparseValue
from ..base import Device, Input, Model, Wrapper
from ..plans.estimator import PlannedEstimator
from . import mlflow_input
from .mlmodel import MLmodel

PYFUNC = "python_function"
# MLflow reads an object with one of these as a request to a language model, which has no envelope.
_LANGUAGE_KEYS = ("messages", "prompt", "input")
_REFUSALS = ("Failed to enforce schema", "Failed to validate data against type hint")


def flavor_inside(flavors: dict[str, Any]) -> str:
    """The flavor that the `python_function` flavor wraps."""
    return str(flavors.get(PYFUNC, {}).get("loader_module", "")).removeprefix("mlflow.")


class MLflowModel(Wrapper):
    """A flavor's model, with the signature and the parameters that were logged beside it."""

    is_called = False
    """We call the model ourselves: no hook predicts in its place."""

    def __init__(self, inner: Model, described: MLmodel, flavor: str) -> None:
        super().__init__(inner)
        self.described, self.flavor = described, flavor
        self.signature = inner.refine(described.signature())
        self.wants = inner.wants
        has_text = flavor == PYFUNC and any(each["type"] == "string" for each in described.inputs.values())
        if has_text or described.parameter_names:
            self.transform = self._read_bare

    def prepare(self) -> None:
        super().prepare()
        self.is_called = True
        if not self.described.inputs:
            self.transform = self.transform or self.inner.transform

    def _read_bare(self, given: Input) -> Input:
        """Read input that has no envelope: CSV, or a language model's request with parameters beside it."""
        if given.sent or not self.is_called:
            return given
        if isinstance(given.value, Table) and given.origin == "untyped" and self.flavor == PYFUNC:
            return replace(given, value=mlflow_input.blanks_as_missing(given.value))
        members = given.value.members() or {}
        if not any(key in members for key in _LANGUAGE_KEYS):
            return given
        names = self.described.parameter_names - self.described.inputs.keys()
        rest = DictValue({name: item for name, item in members.items() if name not in names})
        params = {name: members[name].json() for name in names if name in members}
        return replace(given, value=rest, params={**given.params, **params})

    def from_sparse(self, rows: SparseValue) -> Value:
        if self.flavor == PYFUNC and "xgboost" in self.described.flavors:  # to which absent means missing
            return ArrayValue(rows.filled(np.nan))
        return super().from_sparse(rows)

    def for_merging(self, given: Input) -> Input | None:
        """Merging drops the envelope, so only an input that means the same without one may merge."""
        if self.flavor == PYFUNC and given.sent and given.origin != "signature":
            return None
        is_own = self._labels(given) or (given.sent and self.described.has_binary)
        return None if is_own else super().for_merging(given)

    def predict(self, given: Input) -> Any:
        params = self.described.parameters(given.params)
        if self.flavor == PYFUNC:  # it fills the defaults by itself
            params = {name: params[name] for name in given.params}
        elif self.flavor != "pytorch":  # MLflow checks them, but does not pass them on
            params = {}
        if given.origin == "signature":
            given = replace(given, value=self._arrange(given))
            if isinstance(given.value, Table) and (labels := self._labels(given)):
                frame = _labelled(self.inner.to_native(given.value), labels)
                given = Input(value_of(frame), "user", wanted=given.wanted)
        elif given.origin != "user" and self.flavor == PYFUNC:
            given = mlflow_input.parse(given, self.described, self.native.metadata, self.limits)
        return self.inner.predict(replace(given, params=params))

    def _arrange(self, given: Input) -> Value:
        """The input in the form that MLflow gives to the flavor."""
        value = mlflow_input.in_logged_types(given.value, given.sent, self.described, self.limits)
        if self.described.has_unnamed_columns:
            is_column = isinstance(value, ArrayValue) and len(value.shape) == 1 and self.flavor == PYFUNC
            value = Table([value.data]) if is_column else value.drop_names()
        return value.stack_columns("float32") if self.flavor == "pytorch" else value

    def _labels(self, given: Input) -> dict[str, list[Any]]:
        if self.flavor == "pytorch" or given.sent is None or given.sent.dialect != "mlflow":
            return {}
        labels = mlflow_input.labels(given.sent, with_columns=self.described.has_unnamed_columns)
        if isinstance(self.inner, PlannedEstimator) and self.inner.plan:  # none of its steps reads an index
            labels.pop("index", None)
        return labels


def _labelled(frame: Any, labels: dict[str, list[Any]]) -> Any:
    if hasattr(frame, "set_axis"):  # an estimator may take its table in another form
        for axis, names in labels.items():
            frame = frame.set_axis(names[: len(getattr(frame, axis))], axis=axis)
    return frame


class PyFunc(Model):
    def __init__(self, native: Any, device: Device = None, raw: Model | None = None) -> None:
        super().__init__(native, device)
        self._raw, self.classifier = raw, raw.classifier if raw else None
        """The library's own model, which classifies, since MLflow's wrapper gives only one result."""

    def predict(self, given: Input) -> Any:
        if given.wanted and self._raw:
            return self._raw.predict(replace(given, params={}))
        value = given.value
        # Objects may be nested input, which only MLflow's schema can arrange.
        has_schema = isinstance(value, ListValue) and self.native.metadata.signature is not None
        is_nested = isinstance(value, DictValue) or has_schema
        data = value.data if given.origin == "user" or is_nested else self.to_native(value)
        try:
            return self.native.predict(data, params=dict(given.params) or None)
        except Exception as error:
            if type(error).__name__ != "MlflowException" or not any(map(str(error).__contains__, _REFUSALS)):
                raise
            problem = last_line(ValueError(str(error).rpartition("rror: ")[2]))
            message = f"the model's schema refused the input: {problem}"
            raise RequestError(message, type="model.refused") from None
