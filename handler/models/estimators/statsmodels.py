"""Calling the results of a statsmodels fit, such as OLS, GLM or Logit."""

import ast
from collections.abc import Callable
from typing import Any

import numpy as np

from ....serializers.errors import Misfit, RequestError, last_line
from ....serializers.values import Value
from ...signatures import Signature
from ..base import Input
from .estimator import Estimator
from .features import Feature, of_column

_NAMES_REMOVED = (
    "remove_data dropped the model's column names: declare the columns under handler.input.columns, "
    "in the order of training, or send rows without names"
)


def is_regression(native: Any) -> bool:
    """Whether it is results that predict from rows. Those of a time series take a start and an end."""
    if not type(native).__module__.startswith("statsmodels.") or not hasattr(native, "model"):
        return False
    is_series = any(kind.__module__.startswith("statsmodels.tsa.") for kind in type(native.model).__mro__)
    return hasattr(native, "predict") and hasattr(native.model, "data") and not is_series


class Regression(Estimator):
    """Without a formula, `predict` takes columns by position, whatever their names."""

    refuses_missing = False

    def _describe(self) -> tuple[list[str], list[Feature]]:
        model = self.native.model
        # A formula model keeps its training data even after `remove_data`, to rebuild the formula from.
        if hasattr(model, "formula"):
            frame = _as_frame(model.data.frame)
            used = _variables(getattr(model.data, "model_spec", None) or model.data.design_info)
            names = [name for name in frame.columns if name in used]
            return names, [of_column(frame[name]) for name in names]
        # Some models list further parameters, such as alpha, after the columns.
        count = len(self.native.params) - getattr(model, "k_extra", 0)
        names = (model.exog_names or [])[:count] if self._had_names else []
        return list(map(str, names)), [Feature("float64")] * count

    @property
    def _had_names(self) -> bool:
        return type(self.native.model.data).__name__ == "PandasData"

    def use_signature(self, signature: Signature | None) -> None:
        if self._had_names and not self.names and signature == self.signature:
            self.transform = _refuse_names

    @property
    def function(self) -> Callable[..., Any]:
        return self._predict

    def _predict(self, data: Any, **params: Any) -> Any:
        return np.asarray(self.native.predict(data, **params))

    def refusal(self, error: Exception, value: Value, is_in_hook: bool) -> RequestError | None:
        if type(error).__name__ == "PatsyError" and "does not match any of the expected levels" in str(error):
            return RequestError(f"the model refused a category: {_cause(error)}", type="model.refused")
        return super().refusal(error, value, is_in_hook)


def _refuse_names(given: Input) -> Input:
    if given.value.names or given.value.first_record() or len(given.value.members() or ()) > 1:
        raise Misfit("input.names", _NAMES_REMOVED)
    return given


def _as_frame(data: Any) -> Any:
    import pandas

    return pandas.DataFrame(data)


def _cause(error: Exception) -> str:
    """patsy's own message, without the formula that it prints below."""
    return last_line(ValueError(getattr(error.__cause__, "message", error)))


def _variables(design: Any) -> set[str]:
    """The names that the right side of a formula reads, among which are those of functions."""
    if not hasattr(design, "factor_infos"):  # formulaic
        return set(design.required_variables)
    found = set()
    for factor in design.factor_infos:
        for node in ast.walk(ast.parse(factor.name())):
            match node:
                case ast.Name(name) | ast.Call(ast.Name("Q"), [ast.Constant(str(name))]):
                    found.add(name)
    return found
