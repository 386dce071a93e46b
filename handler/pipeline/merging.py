"""One forward pass for several requests."""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from typing import Any, cast

from ...serializers.values import ArrayValue, ListValue, Table, Value, from_prediction, value_of
from ...serializers.values.copies import copy_of
from ...serializers.values.joining import bounds_of, cut, join, kinds_of_objects, layout, outline
from ..common import retries
from ..common.forks import EndForks
from ..models.base import Input, innermost
from ..models.estimators.estimator import estimator_in
from ..models.wrappers.mlflow import MLflowModel
from .independence import Independence
from .result_types import ResultTypes
from .stages.setup import Setup

_MOST_LAYOUTS = 256


class Merger:
    def __init__(self, setup: Setup) -> None:
        model, hooks = setup.model, setup.hooks
        self._model = model
        is_mlflow_object = isinstance(model, MLflowModel) and model.flavor != "pytorch"
        self._keep_native = bool(hooks.output_fn or hooks.postprocess or model.present or is_mlflow_object)
        """Whether the next stage expects the model's own kind of object, such as a tensor."""
        self._types: dict[Hashable, ResultTypes | None] = {}
        """The result types for each layout of input. None if such results cannot be split by request."""
        self._is_estimator = bool(estimator_in(model))
        self._is_network = hasattr(innermost(model).native, "forward")
        self._independence = Independence()
        # A network's rounding varies with batch size beyond the tolerance, so only its tables are tested.
        self._tested = (Table, ArrayValue, ListValue) if self._is_estimator else (Table,)

    def compatible(self, inputs: Sequence[Input | None]) -> list[dict[int, Any]]:
        """Groups of places in `inputs`, each with its input in the form that can be joined."""
        groups: dict[Hashable, dict[int, Any]] = {}
        for index, sent in enumerate(inputs):
            try:
                given = None if sent is None or sent.params or sent.one_by_one else sent
                given = given if self._model.predict_each else given and self._model.for_merging(given)
                shared = given and (self._model.predict_each or self._layout(given.value))
            except Exception:  # it will run alone, and fail there without affecting the others
                given = shared = None
            key = (given.origin, given.wanted, shared) if given and shared else index  # or a group of its own
            groups.setdefault(key, {})[index] = given
        return list(groups.values())

    def predict(self, group: list[Input]) -> list[object]:
        """A prediction for each input, or None where it must run alone."""
        return retries.by_halves(self._try, group, may_halve=self._independence.is_shown)

    def _try(self, group: list[Input]) -> list[object]:
        with EndForks():
            return [] if self._independence.is_refuted else self._predict(group)

    def _predict(self, group: list[Input]) -> list[object]:
        if self._model.predict_each:
            return list(map(copy_of, self._model.predict_each(group)))
        values, origin, wanted = [given.value for given in group], group[0].origin, group[0].wanted

        def run(some: list[Value]) -> Value:
            prediction = self._model.predict(Input(join(some), origin, wanted=wanted))
            return value_of(prediction) if self._keep_native else from_prediction(prediction)

        def run_for_all_results(some: list[Value]) -> Value:
            """Ask for probabilities and scores too, since labels alone often agree by chance."""
            results = frozenset(self._model.classifier.results if self._model.classifier else ())
            return from_prediction(self._model.predict(Input(join(some), origin, wanted=results)))

        bounds = bounds_of(values)
        lengths = [end - start for start, end in pairwise(bounds)]
        # An axis may be as long as the batch by chance, and one row may be squeezed. So the first time,
        # the shortest request also goes alone, to show what its share must look like.
        shortest = lengths.index(min(lengths))
        key = (self._layout(values[0]), wanted, lengths[shortest] == 1)
        types = self._types.get(key)
        if (types is None and key in self._types) or 0 in lengths:
            return []
        if len(self._types) >= _MOST_LAYOUTS:
            self._types.clear()
        lone = None if types else run([values[shortest]])
        merged = run(values)
        with self._or_never_again(key):
            shares = cut(merged, bounds)
            if lone is not None and outline(shares[shortest]) != outline(lone):
                raise ValueError("the prediction does not split by rows")
            types = self._types[key] = types or ResultTypes(cast(Value, lone), self._is_network)
            unsure = types.unsure(merged, bounds)
        if isinstance(values[0], self._tested) and not self._independence.holds(values, run_for_all_results):
            return []
        for place in unsure:
            shares[place] = run([values[place]])
            with self._or_never_again(key):
                types.learn(shares[place])
        return [share.data if self._keep_native else share for share in shares]

    @contextmanager
    def _or_never_again(self, key: Hashable) -> Iterator[None]:
        """If the block fails to split a result, stop merging inputs of this layout."""
        try:
            yield
        except Exception:
            self._types[key] = None
            raise

    def _layout(self, value: Value) -> Hashable | None:
        """What inputs must share to be merged. That includes cell types, since pandas infers dtypes."""
        shared, alike = layout(value), {str, float} if self._is_estimator else set()
        return shared and (shared, *(frozenset(kinds - alike) for kinds in kinds_of_objects(value)))
