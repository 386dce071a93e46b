"""Calling XGBoost, LightGBM and CatBoost, where they depart from scikit-learn's conventions."""

import json
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ....serializers.errors import Misfit, quote, quote_all
from ....serializers.values import Table, Value, value_of
from ....serializers.values.names import match_names
from ....serializers.values.table import codes_of
from ...common.errors import LoadError
from ...signatures import Columns, Signature
from ..base import Device, Input, Model
from . import features
from .boosted_classifiers import bare_classifier
from .boosters import booster_of, columns_of, library_of
from .dmatrix import is_xgboost, require_width
from .estimator import Estimator
from .features import Feature

_UNPLACED = (
    "LightGBM does not say which columns had ordered categories: declare the columns under "
    "handler.input.columns, with the dtype category for each that had it in training"
)


class XGBoost(Estimator):
    """A Booster, or one of its scikit-learn wrappers."""

    refuses_missing = False

    def __init__(self, native: Any, device: Device = None, method: str | None = None) -> None:
        is_bare = native is booster_of(native)
        config = json.loads(native.save_config())["learner"] if is_bare else {}
        self._is_linear = config.get("gradient_booster", {}).get("name") == "gblinear"
        # A Booster's predict takes only a DMatrix, which no request can hold.
        super().__init__(native, device, "inplace_predict" if is_bare else method)
        if is_bare:
            self.classifier = bare_classifier(native, self.function)

    def _describe(self) -> tuple[list[str], list[Feature]]:
        count, names = columns_of(self.native)
        return names, features.describe(self.native, count)

    @property
    def function(self) -> Callable[..., Any]:
        return self._predict_linear if self._is_linear else super().function

    def predict(self, given: Input) -> Any:
        """As in SageMaker's XGBoost container, a hook's DMatrix is taken by position."""
        data: Any = given.value.data if given.origin == "user" else None
        if is_xgboost(data, "DMatrix"):
            require_width(given.value, len(self.features))
            self._require_order(data.feature_names or ())
            if self.native is booster_of(self.native):
                direct = Model(partial(self.native.predict, validate_features=False))
                direct.classifier = bare_classifier(self.native, direct.function) if given.wanted else None
                return direct.predict(given)
            given = replace(given, value=value_of(data.get_data()))  # a wrapper takes no DMatrix
        elif hasattr(data, "iloc") and data.shape[1:] == (len(self.names),):
            self._require_order(data.columns)
            if list(data) != self.names and not _are_positions(data.columns):
                problem = (
                    f"expected the columns {quote_all(self.names)}, found {quote_all(list(map(str, data)))}"
                )
                raise Misfit("input.names", problem)
            given = replace(given, value=value_of(data.set_axis(self.names, axis=1)))
        return super().predict(given)

    def _require_order(self, names: Iterable[object]) -> None:
        """Refuse columns among which one of the model's own names shows that the order is wrong."""
        for place, (name, own) in enumerate(zip(names, self.names, strict=False), 1):
            if name != own and name in self.by_name:
                raise Misfit("input.names", f"expected {quote(own)} as column {place}, found {quote(name)}")

    def _predict_linear(self, data: object, **params: Any) -> Any:
        """A linear booster has no `inplace_predict`, so it needs a DMatrix."""
        import xgboost

        return self.native.predict(xgboost.DMatrix(data, feature_names=self.names or None), **params)

    def _from_table(self, table: Table) -> object:
        """Categories go in as their codes in training, which is quicker and needs no pandas."""
        if not self.has_categories:
            return super()._from_table(table)
        if table.names not in (None, self.names) or len(table.columns) != len(self.features):
            problem = f"expected the columns {quote_all(self.names)}, found {quote_all(table.labels)}"
            raise Misfit("input.names", problem)
        columns = self._with_missing_marked(table).columns
        for place, feature in enumerate(self.features):
            if feature.is_category:
                codes = codes_of(columns[place], feature.categories, table.labels[place])
                columns[place] = np.where(codes < 0, np.nan, codes)
        return Table(columns, table.names).to_matrix("float64")


class CatBoost(Estimator):
    """CatBoost, alone or as a pipeline's first step. Columns that no tree reads may be left out."""

    def __init__(self, native: Any, device: Device = None, method: str | None = None) -> None:
        super().__init__(native, device, method)
        self._has_own_names = bool(columns_of(features.first_step(native))[1])
        if self._has_own_names and isinstance(self.signature, Columns) and (unread := self._unread()):
            specs = self.signature.specs
            spare = {name: replace(specs[name], default=self._filler(name)) for name in unread}
            self.signature = Columns({**specs, **spare}, takes_fewer_unnamed=False)

    def prepare(self) -> None:
        if not self._has_own_names:
            self.transform = lambda given: _by_position(given, self.names)

    def _describe(self) -> tuple[list[str], list[Feature]]:
        count, names = columns_of(features.first_step(self.native))
        known = features.describe(self.native, count)
        if not names and any(each.is_document for each in known):  # one array cannot say which are text
            names = list(map(str, range(count)))
        return names, known

    def _filler(self, name: str) -> object:
        return "" if self.by_name[name].is_document else 0.0

    def _unread(self) -> list[str]:
        """The columns of zero importance, if CatBoost can predict without them."""
        if library_of(self.native) != "catboost":
            return []
        import catboost
        import pandas

        with suppress(catboost.CatBoostError):
            weights = self.native.get_feature_importance(type="PredictionValuesChange", thread_count=1)
            unread = [name for name, weight in zip(self.names, weights, strict=True) if weight == 0]
            row = {name: [self._filler(name)] for name in self.names if name not in unread}
            texts = [name for name in row if self.by_name[name].takes_integers]
            pool = catboost.Pool(pandas.DataFrame(row), cat_features=texts, thread_count=1)
            self.native.predict(pool, thread_count=1)
            return unread
        return []


class LightGBM(Estimator):
    refuses_missing = False

    def __init__(self, native: Any, device: Device = None, method: str | None = None) -> None:
        super().__init__(native, device, method)
        self._unplaced = [] if self.has_categories else booster_of(native).pandas_categorical or []
        """Lists of categories, if the model does not tell which columns they belong to."""

    def use_signature(self, signature: Signature | None) -> None:
        """Match the lists of categories with the columns that the settings declare as categories."""
        super().use_signature(signature)
        specs = signature.inputs if signature else {}
        found = match_names(self.names, list(specs))
        declared = [name for name in found if specs[found[name]].categories is not None]
        if declared and len(declared) == len(self._unplaced):
            for name, values in zip(declared, self._unplaced, strict=True):
                self.by_name[name] = features.of_category(values, takes_unknown=True)
            self.features = list(self.by_name.values())

    def to_native(self, value: Value) -> Any:
        data = super().to_native(value)
        # Where a column is text, the library's own error leads to a message that names it.
        if self._unplaced and hasattr(data, "dtypes") and all(each.kind in "biuf" for each in data.dtypes):
            raise Misfit("model.refused", _UNPLACED)
        return data


class LightGBMBooster(LightGBM):
    """A bare Booster, whose own `predict` would take columns by position, whatever their names."""

    def __init__(self, native: Any, device: Device = None, method: str | None = None) -> None:
        super().__init__(native, device, method)
        self.classifier = bare_classifier(native, self.function)
        if self._unplaced:
            self.signature = None

    def _describe(self) -> tuple[list[str], list[Feature]]:
        count, names = columns_of(self.native)
        return names, features.describe(self.native, count)

    def use_signature(self, signature: Signature | None) -> None:
        super().use_signature(signature)
        if self._unplaced and signature is None:
            raise LoadError(_UNPLACED)


def _are_positions(names: Iterable[object]) -> bool:
    """As pandas numbers the columns of a CSV with no header, of which some may have been dropped."""
    texts = list(map(str, names))
    return all(map(str.isdecimal, texts)) and texts == sorted(texts, key=int)


def _by_position(given: Input, names: list[str]) -> Input:
    """Drop the columns' names if none is the model's."""
    value = given.value
    sent = value.names or list(value.first_record() or value.members() or ())
    if not sent or len(sent) != len(names) or match_names(names, sent):
        return given
    if (members := value.members()) is not None:
        value = Table([each.read_array([name]).reshape(-1) for name, each in members.items()])
        is_even = all(each.shape == (len(value),) for each in members.values())
        return replace(given, value=value) if is_even else given
    return replace(given, value=(Table.from_input(value) or value).drop_names())
