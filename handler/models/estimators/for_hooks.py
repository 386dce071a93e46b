"""What a hook that predicts is given for an estimator, when the settings declare no signature.

Bare numbers are an array, as in the containers. Names and text give what the estimator gets with no hook.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from ....serializers.base import Options, is_installed
from ....serializers.errors import Misfit
from ....serializers.formats.csv.cells import read_numbers
from ....serializers.limits import Limits
from ....serializers.values import Table, Text, Value, from_prediction, value_of
from ....serializers.values.arrays import Array
from ...signatures import Columns
from ...signatures.base import in_order
from ..base import Arrays, Input, numeric
from .boosters import library_of
from .estimator import Estimator
from .features import Feature, common_dtype, with_gaps

_METHODS = (
    "predict",
    "predict_proba",
    "predict_log_proba",
    "decision_function",
    "transform",
    "score_samples",
)


class EstimatorHook:
    def __init__(self, estimator: Estimator, limits: Limits, is_auto: bool) -> None:
        """If the setting `hook_input` is not auto, the hook gets numbers wherever they hold the request."""
        self._estimator, self._limits, self._is_auto = estimator, limits, is_auto
        self.frames = "names or text" if is_auto else "text"
        features = estimator.features
        self._is_numeric = bool(features) and all(each.is_numeric for each in features)
        self._misreads_numbers = estimator.reads_text or any(map(_misreads_numbers, features))
        self._needs_frame = estimator.refuses_arrays()
        self._dtype = "float32" if common_dtype(features) == "float32" else "float64"
        # float32 could round a category into an unknown one.
        self._is_exact = self._needs_frame or any(each.categories for each in features)
        self._given: Input | None = None

    def widen_methods(self) -> None:
        """Let the estimator take whatever the hook is given, so that `model.predict(data)` always works.

        Only an argument that it would refuse is converted.
        """
        native = self._estimator.native
        for name in _METHODS:
            if hasattr(native, name) and hasattr(native, "__dict__"):
                setattr(native, name, partial(self._call_widened, getattr(native, name)))

    def _call_widened(self, method: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
        if arguments and self._given is not None and self._would_refuse(arguments[0]):
            converted = Input(from_prediction(arguments[0]), "client")
            arguments = (self._as_trained(converted), *arguments[1:])
            self._given.is_flat |= converted.is_flat and len(self._given.value.shape) < 2
        return method(*arguments, **named)

    def _would_refuse(self, data: object) -> bool:
        estimator = self._estimator
        if estimator.reads_text:
            return estimator.reads_documents and isinstance(data, str)
        if not hasattr(data, "__array__") or hasattr(data, "iloc"):
            return isinstance(data, dict)
        shape, width = tuple(getattr(data, "shape", ())), len(estimator.features)
        is_flat_row = shape == (width,) and library_of(estimator.native) != "catboost"  # it takes one
        return is_flat_row or (self._needs_frame and shape[1:] == (width,))

    def options(self, usual: Options) -> Options:
        """What decoders must know to keep its text as text."""
        signature = self._estimator.signature
        if isinstance(signature, Columns):
            return signature.options._replace(wants=usual.wants)
        if self._estimator.reads_text or any(each.dtype == "str" for each in self._estimator.features):
            return signature.options if signature else Options()
        return usual

    def argument(self, given: Input) -> Any:
        value, self._given = given.value, given
        if isinstance(value, Text):
            return value.data
        if self._is_auto and _has_column_names(value):
            return self._as_frame(given)
        is_misread = self._misreads_numbers and self._is_auto
        if is_misread or (numbers := self._as_numbers(given)) is None:
            return self._as_trained(given)
        return numbers

    def _as_frame(self, given: Input) -> Any:
        try:
            return self._as_trained(given)
        except Misfit as misfit:  # the hook may compute the estimator's columns from these numbers
            is_other_numbers = misfit.type in ("input.names", "input.shape") and not self._misreads_numbers
            if not is_other_numbers or (numbers := self._as_numbers(given)) is None:
                raise
        table = Table.from_input(given.value)
        if table is None or not is_installed("pandas"):
            return numbers
        return Table(list(map(_read_cells, table.columns)), table.names).to_pandas()

    def _as_numbers(self, given: Input) -> Arrays | None:
        """The request as numbers, if they can stand for it. Named columns are in the order of training."""
        value = given.value
        with suppress(Misfit):
            if (table := Table.from_input(value)) is None:
                arrays = numeric(
                    value, self._dtype if self._is_numeric and given.origin == "untyped" else None
                )
                return numeric(value, self._dtype_for(arrays)) if given.origin == "untyped" else arrays
            ordered = in_order(table, self._estimator.names)
            table = ordered or table
            if self._is_numeric or not table.names or (ordered is None and isinstance(value, Table)):
                table = Table(list(map(_read_cells, table.columns)), table.names)
            if self._is_numeric or all(each.dtype.kind in "biuf" for each in table.columns):
                if given.origin != "untyped":
                    return table.to_matrix()
                return table.to_matrix(
                    self._dtype if ordered else self._dtype_for(table.to_matrix("float64"))
                )
        return None

    def _dtype_for(self, numbers: Arrays) -> str:
        """The containers' float32, unless it would round away whole units, as it does of a timestamp."""
        is_large = isinstance(numbers, np.ndarray) and bool((abs(numbers) > 2**24).any())
        return self._dtype if self._is_exact or is_large else "float32"

    def _as_trained(self, given: Input) -> Any:
        estimator, value = self._estimator, given.value
        if estimator.signature is not None:
            conformed, given.is_flat = estimator.signature.conform(value, self._limits)
            value = value_of(conformed)
        if isinstance(value, Table) and not estimator.reads_text:
            return estimator.to_frame(estimator.with_trained_values(value))
        return estimator.to_native(value)


def _has_column_names(value: Value) -> bool:
    """An object may instead hold whole arrays by name."""
    if members := value.members():
        return all(len(each.shape) < 2 for each in members.values())
    return bool(value.names or value.first_record())


def _misreads_numbers(feature: Feature) -> bool:
    """Whether a number would be taken for another value than the one it spells."""
    if feature.dtype == "str":
        return feature.is_document or feature.has_numerals
    if feature.is_category:  # XGBoost takes a number for a code
        return feature.categories != tuple(range(len(feature.categories)))
    return with_gaps(feature).dtype == "int64"  # too large for a float


def _read_cells(column: Array) -> Array:
    """CSV has kept as text the columns that the estimator does not know as numbers."""
    cells = column.tolist() if column.dtype.kind == "O" else []
    return read_numbers(cells, ".") if set(map(type, cells)) == {str} else column
