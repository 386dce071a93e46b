"""An estimator that is answered by a plan where one gives the very same results."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from ....serializers.values import ArrayValue, Table, Value, value_of
from ....serializers.values.arrays import Array, stack
from ....serializers.values.names import match_names
from ...signatures import Columns, Signature, Tensor
from ..base import Input
from ..classifier import EstimatorClassifier
from ..estimators.estimator import Estimator, in_trained_form
from ..estimators.feature_values import mark_missing
from .plan import Plan
from .samples import make_up_columns
from .steps.base import NotCovered
from .steps.blocks import Declined, Frame
from .trial import Rows, prove


class PlannedEstimator(Estimator):
    plan: Plan | None = None
    _why_not = "a hook reads the request or predicts"

    @property
    def way(self) -> str:
        """How it predicts, for `mimeserve check`. It is empty for a lone estimator with no shortcut."""
        if self.plan:
            return "fast: " + ("a plan runs its steps" if self.plan.has_steps else "it is called directly")
        inner = [self.native, *getattr(self.native, "__dict__", {}).values()]
        has_pipeline = any(hasattr(each, "steps") for each in inner)
        return f"by the pipeline itself: {self._why_not}" if has_pipeline else ""

    def make_plan(self, signature: Signature | None, is_allowed: bool) -> None:
        try:
            if not is_allowed:
                raise NotCovered("the setting fast_predict is false")
            plan = Plan(self.native, self.features)
            if plan.has_steps or plan.shortcuts:
                self._prove(plan, signature)
            if not (plan.has_steps or plan.shortcuts):
                raise NotCovered(f"the plan does not cover {type(plan.final).__name__}")
            self.plan = plan
        except NotCovered as reason:
            self._why_not = str(reason)
        except Exception as error:  # such as an attribute that its version of scikit-learn did not have
            self._why_not = f"its steps could not be read: {type(error).__name__}: {error}"

    def predict(self, given: Input) -> Any:
        if self.plan and given.origin == "signature" and not given.params:
            with suppress(Declined):
                return self._predict_by(self.plan, given)
        return super().predict(given)

    def _predict_by(self, plan: Plan, given: Input) -> Any:
        matrix = plan.transform(self._for_plan(given.value))
        if not (given.wanted and isinstance(self.classifier, EstimatorClassifier)):
            return plan.answer(self._method, matrix)
        results = self.classifier.run_last(matrix, given.wanted - {"prediction"}, plan.shortcut)
        if "prediction" in given.wanted:
            results["prediction"] = plan.answer(self._method, matrix)
        return results

    def _for_plan(self, value: Value) -> Frame | Array:
        """What `to_native` makes, with the columns in place of a DataFrame."""
        if not isinstance(value, Table):
            if type(data := self.to_native(value)) is not np.ndarray:
                raise Declined
            return data
        table = self._in_order(value)
        if table.names != (self.names or None) or table.categories or len(table.parts) != len(self.features):
            raise Declined
        parts = list(table.parts)
        for place, feature in self._to_convert:
            key = self.names[place] if self.names else place
            parts[place] = mark_missing(in_trained_form(parts[place], feature, key), feature, str(key))
        return Frame([part.data for part in parts])

    def _prove(self, plan: Plan, signature: Signature | None) -> None:
        if not self.features or self.has_categories or not isinstance(signature, (Columns, Tensor)):
            raise NotCovered("the plan does not cover the types of its columns")
        features = list(self.by_name.values()) or self.features
        self._to_convert = [(at, each) for at, each in enumerate(features) if not each.is_plain_number]
        if isinstance(signature, Tensor):
            names, specs = None, [signature.spec] * len(features)
        else:
            found = match_names(self.names, list(signature.specs)) if self.names else {}
            names = [found.get(name, name) for name in self.names] or list(signature.specs)
            specs = [signature.specs[name] for name in names]
            signature = Columns(dict(zip(names, specs, strict=True)))
        columns = make_up_columns(self.native, features, [spec.dtype for spec in specs])

        def sent(rows: Sequence[int]) -> Value:
            cells = [column[rows] for column in columns]
            if names is None:
                is_mixed = any(each.dtype == object for each in cells)
                matrix = stack([each.astype(object) if is_mixed else each for each in cells], axis=1)
                return value_of(signature.conform(ArrayValue(matrix), self.limits)[0])
            table = value_of(signature.conform(Table(cells, names), self.limits)[0])
            return table if self.names else table.drop_names()

        rows = Rows(len(columns[0]), lambda at: self._for_plan(sent(at)), lambda at: self.to_native(sent(at)))
        prove(plan, rows, self._method, self.function)
