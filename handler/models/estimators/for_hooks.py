"""What a hook that predicts is given for an estimator, when the settings declare no signature.

It gets the toolkit's tensor wherever one can hold the request, and otherwise what the estimator would get.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from ....serializers.base import Options
from ....serializers.errors import Misfit
from ....serializers.formats.csv.cells import read_numbers
from ....serializers.limits import Limits
from ....serializers.values import ArrayValue, Bytes, Table, Text, value_of
from ....serializers.values.arrays import Array
from ...signatures import Columns
from ...signatures.base import in_order
from ..base import Input, numeric
from ..library_errors import FRAMEWORKS, modules_of, refuses_dtype
from .estimator import Estimator
from .features import Feature, common_dtype, with_gaps


class EstimatorHook:
    def __init__(self, estimator: Estimator, limits: Limits) -> None:
        self._estimator, self._limits = estimator, limits
        features = estimator.features
        self._is_numeric = bool(features) and all(each.is_numeric for each in features)
        self._misreads_numbers = estimator.reads_text or any(map(_misreads_numbers, features))
        self._has_encoder = any(each.categories for each in features)
        self._dtype = "float32" if common_dtype(features) == "float32" else "float64"

    def options(self, usual: Options) -> Options:
        """What decoders must know to keep its text as text."""
        signature = self._estimator.signature
        if isinstance(signature, Columns):
            return signature.options._replace(wants=usual.wants)
        if self._estimator.reads_text or any(each.dtype == "str" for each in self._estimator.features):
            return signature.options if signature else Options()
        return usual

    def call(self, hook: Callable[[Any], object], given: Input) -> object:
        """Call the hook with the tensor, and if that is refused, with the estimator's own input."""
        if (numbers := self._as_numbers(given)) is None:
            return self._call_with_frame(hook, given)
        try:
            return hook(self._estimator.for_hook(numbers))
        except RuntimeError as error:  # the hook's own tensors are the toolkit's float32
            if numbers is given or given.origin != "untyped" or not refuses_dtype(error):
                raise
            return hook(self._estimator.for_hook(replace(numbers, origin="untyped")))
        except (ValueError, TypeError, AttributeError, IndexError) as error:
            if given.origin == "user" or not any(each.startswith(FRAMEWORKS) for each in modules_of(error)):
                raise
            try:
                trained = self._as_trained(given)
            except Misfit:
                raise error from None
        return hook(trained)

    def _call_with_frame(self, hook: Callable[[Any], object], given: Input) -> object:
        trained = self._as_trained(given)
        try:
            return hook(trained)
        except AttributeError as error:  # such as `numpy`, in a hook that was written for the tensor
            if error.obj is not trained or (table := Table.from_input(given.value)) is None:
                raise
            try:
                table = in_order(table, self._estimator.names) or table
                matrix = Table(list(map(_read_cells, table.columns))).to_matrix("float32")
            except Misfit:
                raise error from None
        return hook(self._estimator.for_hook(Input(ArrayValue(matrix), "client")))

    def argument(self, given: Input) -> Any:
        numbers = self._as_numbers(given)
        return self._as_trained(given) if numbers is None else self._estimator.for_hook(numbers)

    def _as_numbers(self, given: Input) -> Input | None:
        """The input to make the tensor of, if numbers can stand for it."""
        value = given.value
        if given.origin == "user" or isinstance(value, (Text, Bytes)):
            return given
        is_named = value.names or value.first_record() or value.members()
        if self._misreads_numbers and (is_named or not self._estimator.takes_codes):
            return None
        # float32 could round a category into an unknown one.
        exact = self._dtype if self._has_encoder else None
        with suppress(Misfit):
            if (table := Table.from_input(value)) is None:
                arrays = numeric(value, self._dtype if self._is_numeric else None)
                exact = exact or (self._dtype if _is_large(arrays) else None)
                is_exact = exact and given.origin == "untyped"
                return Input(value_of(numeric(value, exact)), "client") if is_exact else given
            if (ordered := in_order(table, self._estimator.names)) is not None:
                table, exact = ordered, self._dtype
            if self._is_numeric or not table.names or (ordered is None and isinstance(value, Table)):
                table = Table(list(map(_read_cells, table.columns)), table.names)
            if any(each.dtype.kind not in "biuf" for each in table.columns) and not self._is_numeric:
                return None
            if given.origin == "untyped":
                exact = exact or (self._dtype if _is_large(table.to_matrix("float64")) else "float32")
                return Input(ArrayValue(table.to_matrix(exact)), "client")
            return replace(given, value=ArrayValue(table.to_matrix()))
        return None

    def _as_trained(self, given: Input) -> Any:
        estimator, value = self._estimator, given.value
        if estimator.signature is not None:
            conformed, given.is_flat = estimator.signature.conform(value, self._limits)
            value = value_of(conformed)
        if isinstance(value, Table) and not estimator.reads_text:
            return estimator.to_frame(estimator.with_trained_values(value))
        return estimator.to_native(value)


def _misreads_numbers(feature: Feature) -> bool:
    """Whether a number would be taken for another value than the one it spells."""
    if feature.dtype == "str":
        return feature.is_document or feature.has_numerals
    if feature.is_category:  # XGBoost takes a number for a code
        return feature.categories != tuple(range(len(feature.categories)))
    return with_gaps(feature).dtype == "int64"  # too large for a float


def _is_large(numbers: object) -> bool:
    """Whether float32 would round away whole units, as it does of a timestamp."""
    return isinstance(numbers, np.ndarray) and bool((abs(numbers) > 2**24).any())


def _read_cells(column: Array) -> Array:
    """CSV has kept as text the columns that the estimator does not know as numbers."""
    cells = column.tolist() if column.dtype.kind == "O" else []
    return read_numbers(cells, ".") if set(map(type, cells)) == {str} else column
