"""Calling a fitted scikit-learn object, or one that follows its conventions."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np

from ....serializers.base import is_installed
from ....serializers.errors import Misfit, quote
from ....serializers.values import ArrayValue, Json, Table, Value
from ....serializers.values.arrays import Array, stack
from ....serializers.values.dates import AS_SENT
from ....serializers.values.names import match_names
from ....serializers.values.sparse import SparseValue
from ....serializers.values.zones import zone_of
from ...common.errors import LoadError
from ...signatures import Columns, Signature, Spec, Tensor
from ...signatures.base import TextOrInteger
from ..base import Device, Input, Model, innermost
from ..classifier import EstimatorClassifier, Result
from ..dtype_hints import require_text
from ..parameters import refusing_parameters
from . import features
from .boosters import library_of
from .feature_values import as_trained, is_garbled, mark_missing, respelled, without_nulls
from .features import Feature


def is_estimator(native: object) -> bool:
    follows_conventions = hasattr(native, "get_params") or hasattr(native, "n_features_in_")
    return follows_conventions and (hasattr(native, "predict") or hasattr(native, "transform"))


class Estimator(Model):
    def __init__(self, native: Any, device: Device = None, method: str | None = None) -> None:
        super().__init__(native, device)
        self._method = method or ("predict" if hasattr(native, "predict") else "transform")
        self.classifier = EstimatorClassifier(native) if EstimatorClassifier.suits(native) else None
        self.reads_documents = features.reads_documents(native)
        self.reads_records = features.reads_records(native)
        self.reads_text = self.reads_documents or self.reads_records
        self.names, self.features = self._describe()
        self.has_categories = any(each.is_category for each in self.features)
        self.by_name = dict(zip(self.names, self.features, strict=False))
        self._own_steps, self._text_behind_code = features.text_behind_code(native)
        if self.names:
            specs = map(_spec_of, self.features)
            self.signature = Columns(dict(zip(self.names, specs, strict=True)))
        elif self.features:
            self.signature = Tensor(Spec(features.common_dtype(self.features), (-1, len(self.features))))
        elif self.reads_documents:
            self.signature = Tensor(Spec("str", (-1,)))

    def _describe(self) -> tuple[list[str], list[Feature]]:
        steps = [step for _, step in getattr(self.native, "steps", ()) if step not in (None, "passthrough")]
        reader = self.native if hasattr(self.native, "n_features_in_") or not steps else steps[0]
        recorded = getattr(reader, "feature_names_in_", getattr(self.native, "feature_names_in_", ()))
        # category_encoders numbers the columns of an array.
        names = [] if all(isinstance(each, Integral) for each in recorded) else list(map(str, recorded))
        count = len(names) or getattr(reader, "n_features_in_", 0)
        return names, features.describe(self.native, int(count)) if isinstance(count, Integral) else []

    @cached_property
    def refuses_missing(self) -> bool:
        """Whether it refuses a row of empty cells."""
        if not self.features:
            return False
        blanks = Table(list(map(_blank, self.features)), self.names or None)
        error = self._error_on(lambda: self._from_table(blanks))
        return isinstance(error, ValueError) and "nan" in str(error).lower()

    def refuses_arrays(self) -> bool:
        """Whether it takes only a DataFrame, as it does if a step picks columns by name."""
        return bool(self.names) and self._error_on(lambda: np.ones((1, len(self.names)))) is not None

    def _error_on(self, make_input: Callable[[], object]) -> Exception | None:
        """What it raises for a made-up input."""
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                self.function(make_input())
        except Exception as error:
            return error
        return None

    def methods(self) -> dict[str, Result]:
        found = super().methods()
        if self._method in ("transform", "predict_proba", "predict_log_proba", "decision_function"):
            found.pop("predict", None)
            if isinstance(self.classifier, EstimatorClassifier):
                found["predict"] = "label"
            found[self._method] = "prediction"
        return found

    def from_sparse(self, rows: SparseValue) -> Value:
        rows = rows.widened(len(self.features)) if self.features else rows
        if self._takes_sparse:
            return rows
        is_xgboost = library_of(features.first_step(self.native)) == "xgboost"
        return ArrayValue(rows.filled(np.nan if is_xgboost else 0.0))

    @cached_property
    def _takes_sparse(self) -> bool:
        """Found by one trial, since a pipeline's tags do not cover the user's own steps."""
        if not self.features or any(each.is_category or each.dtype == "str" for each in self.features):
            return False
        from scipy.sparse import csr_matrix

        row = csr_matrix(([1.0], ([0], [0])), shape=(1, len(self.features)))
        return self._error_on(lambda: row) is None

    def refine(self, outer: Signature | None, is_sample: bool = False) -> Signature | None:
        own = self.by_name
        common = Feature(features.common_dtype(self.features))

        def choose(spec: Spec, feature: Feature) -> Spec:
            # A sample's numbers may be whole by chance.
            is_whole = is_sample and bool(self.features) and str(spec.dtype).startswith(("int", "uint"))
            spec = replace(spec, dtype=feature.dtype) if is_whole or spec.dtype is None else spec
            return _as_fitted(spec, feature) if isinstance(outer, Columns) or own else spec

        if isinstance(outer, Columns):
            own = {theirs: own[name] for name, theirs in match_names(own, list(outer.specs)).items()}
            return Columns({name: choose(spec, own.get(name, common)) for name, spec in outer.specs.items()})
        if isinstance(outer, Tensor) and self.features and len(outer.spec.shape or (-1, -1)) == 2:
            if own:
                return Columns({name: choose(Spec(outer.spec.dtype), each) for name, each in own.items()})
            return Tensor(replace(choose(outer.spec, common), shape=(-1, len(self.features))), outer.name)
        return outer or self.signature

    def prepare(self) -> None:
        if any(map(is_garbled, self.features)):
            raise LoadError("XGBoost garbles categories that are not ASCII: encode them in a predict_fn")

    def use_signature(self, signature: Signature | None) -> None:
        for name, spec in signature.inputs.items() if signature else ():
            if spec.missing is not None and "" not in spec.missing and name in self.by_name:
                self.by_name[name] = self.by_name[name]._replace(keeps_blank=True)

    @property
    def function(self) -> Callable[..., Any]:
        function: Callable[..., Any] = getattr(self.native, self._method)
        return function

    def predict(self, given: Input) -> Any:
        with refusing_parameters(given.params):  # around the conversion of the input too
            return super().predict(given)

    def to_native(self, value: Value) -> Any:
        data = self._arranged(value)
        if self._text_behind_code and hasattr(data, "columns"):
            require_text(data, self._text_behind_code, self._own_steps)
        return data

    def _arranged(self, value: Value) -> Any:
        if self.reads_records:
            return _records(value)
        if self.reads_documents and isinstance(value, (Table, ArrayValue)):
            return _documents(value)
        if isinstance(value, Table):
            return self._from_table(self.with_trained_values(self._in_order(value)))
        if isinstance(value, ArrayValue) and value.data.ndim == 2 and value.data.size:
            if self.has_categories:
                return self._arranged(Table(list(value.data.T)))
            if value.data.dtype == object or any(each.is_objects for each in self.features):
                table = self._with_missing_marked(self.with_trained_values(Table(list(value.data.T))))
                return stack([column.astype(object) for column in table.columns], axis=1)
        return super().to_native(value)

    def to_frame(self, table: Table) -> Any:
        """A DataFrame like the one in training. Without pandas, an array if that will do."""
        table = self._in_order(table)
        if not is_installed("pandas"):
            return self._from_table(table)
        import pandas

        marked, known = self._with_missing_marked(table), self._features_of(table)
        categories = dict(table.categories)
        for label, feature in zip(table.labels, known, strict=True):
            if feature.is_category:
                categories[label] = () if feature.takes_unknown or is_garbled(feature) else feature.categories
        frame = Table(marked.parts, marked.names, categories=categories).to_pandas()
        for key, column, feature in zip(frame.columns, marked.parts, known, strict=True):
            if feature.is_objects and not zone_of(
                column.data
            ):  # pandas has chosen a dtype, and made NaN of None
                frame[key] = pandas.Series(column.data, dtype=object)
        return frame

    def _in_order(self, table: Table) -> Table:
        if not self.names or table.names in (None, self.names):
            return table
        found = match_names(self.names, table.labels)  # LightGBM records `my age` as `my_age`
        if len(found) < len(self.names):
            return table
        sent = dict(zip(table.labels, table.parts, strict=True))
        return table.with_parts([sent[found[name]] for name in self.names], self.names)

    def _from_table(self, table: Table) -> Any:
        if is_installed("pandas"):
            return self.to_frame(table)
        is_numeric = all(column.dtype.kind in "biuf" for column in table.columns)
        # An array would skip the estimator's check of the names, and a ColumnTransformer picks by them.
        is_in_order = not (self.names and table.names) or table.names == self.names
        picks = hasattr(features.first_step(self.native), "transformers_")
        is_enough = is_numeric and is_in_order and not picks and not self.has_categories
        return table.to_matrix() if is_enough else super().to_native(table)

    def _features_of(self, table: Table) -> list[Feature]:
        if self.names and table.names:
            return [self.by_name.get(name, Feature()) for name in table.names]
        return self.features if len(self.features) == table.shape[1] else [Feature()] * table.shape[1]

    def with_trained_values(self, table: Table) -> Table:
        """Cast categories to their dtypes in training, without which an encoder would match none."""
        known, columns = self._features_of(table), list(table.parts)
        for place, (column, feature) in enumerate(zip(columns, known, strict=True)):
            key = table.names[place] if table.names else place
            columns[place] = in_trained_form(column, feature, key)
        return table.with_parts(columns, table.names)

    def _with_missing_marked(self, table: Table) -> Table:
        """Missing values as in training, or else imputers and encoders take them for a new category."""
        columns = zip(table.parts, self._features_of(table), table.labels, strict=True)
        return Table([mark_missing(*each) for each in columns], table.names)


def estimator_in(model: Model) -> Estimator | None:
    return inner if isinstance(inner := innermost(model), Estimator) else None


def in_trained_form(column: Value, feature: Feature, key: int | str) -> Value:
    if feature.categories and feature.dtype:
        column = as_trained(column, feature, key)
    return respelled(column, feature, key)


def _spec_of(feature: Feature) -> Spec:
    spec = (TextOrInteger if feature.takes_integers else Spec)(feature.dtype, seen=feature.categories)
    return _as_fitted(spec, feature)


def _as_fitted(spec: Spec, feature: Feature) -> Spec:
    """A column's spec with what the fitted steps record besides its dtype."""
    if spec.is_time and spec.zone in (None, AS_SENT) and spec.dtype != "datetime64[D]":
        spec = replace(spec, zone=feature.zone or (None if feature.categories else AS_SENT))
    if feature.has_objects:  # with a shape, a cell may be a list or an object
        spec = replace(spec, shape=())
    return replace(spec, takes_missing=feature.takes_missing)


def _blank(feature: Feature) -> Array:
    if feature.dtype == "str":
        return np.array([""], object)
    is_time = feature.dtype and not feature.is_numeric
    return np.array(["NaT"], feature.dtype) if is_time else np.array([np.nan])


def _documents(value: Value) -> Array:
    """A vectorizer iterates over its input, which for a DataFrame gives the names."""
    if len(value.shape) == 2 and value.shape[1] != 1:
        raise Misfit("input.shape", f"expected one column of text, found {value.shape[1]} columns")
    (column,) = fields.values() if (fields := value.fields()) else [value]
    return without_nulls(column.read_array().reshape(-1))


def _records(value: Value) -> list[Json]:
    records = [value.json()] if value.members() is not None else value.json()
    if not isinstance(records, list) or set(map(type, records)) != {dict}:
        raise Misfit("input.names", f"expected records or named columns, found {quote(value.json())}")
    return records
