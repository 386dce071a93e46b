"""One forward pass for several requests."""

from collections.abc import Hashable, Sequence
from itertools import accumulate
from typing import Any

from ...serializers.values import Value, from_prediction, value_of
from ..models.base import Input, Origin
from .joining import cut, join, layout, outline
from .setup import Setup

_MOST_LAYOUTS = 256


class Merger:
    def __init__(self, setup: Setup) -> None:
        model, hooks, scope = setup.model, setup.hooks, setup.scope
        self._model = model
        self._keep_native = bool(
            hooks.output_fn or hooks.postprocess or model.present or model.keeps_prediction
        )
        """What comes next expects the model's own kind of object, such as a tensor."""
        self._predict_in_turn = scope.in_turn(self._predict) if scope.may_import_late else self._predict
        self._splits_by_rows: dict[Hashable, bool] = {}

    def compatible(self, inputs: Sequence[Input | None]) -> list[dict[int, Any]]:
        """Groups of places in `inputs`, each with its input in the form that can be joined."""
        groups: dict[Hashable, dict[int, Any]] = {}
        for index, sent in enumerate(inputs):
            try:
                given = None if sent is None or sent.params else self._model.for_merging(sent)
                shared = given and layout(given.value)
            except Exception:  # alone, it fails with its own error and spares the others
                given = shared = None
            key = (given.origin, shared) if given and shared else index  # or else a group of its own
            groups.setdefault(key, {})[index] = given
        return list(groups.values())

    def predict(self, group: list[Input]) -> list[object]:
        """A prediction for each input, or none at all."""
        try:
            return self._predict_in_turn([given.value for given in group], group[0].origin)
        except BaseException:
            return []

    def _predict(self, values: list[Value], origin: Origin) -> list[object]:
        def run(some: list[Value]) -> Value:
            prediction = self._model.predict(Input(join(some), origin))
            return value_of(prediction) if self._keep_native else from_prediction(prediction)

        lengths = list(map(_length, values))
        # An axis may be as long as the batch by chance, and one row may be squeezed. So the first time,
        # the shortest request also goes alone, to show what its share must look like.
        shortest = lengths.index(min(lengths))
        key = (layout(values[0]), lengths[shortest] == 1)
        is_proven = self._splits_by_rows.get(key)
        if is_proven is False or 0 in lengths:
            return []
        expected = None if is_proven else outline(run([values[shortest]]))
        shares = cut(run(values), list(accumulate(lengths, initial=0)))
        if not is_proven:
            if len(self._splits_by_rows) >= _MOST_LAYOUTS:
                self._splits_by_rows.clear()
            is_proven = self._splits_by_rows[key] = outline(shares[shortest]) == expected
        return [share.data if self._keep_native else share for share in shares] if is_proven else []


def _length(value: Value) -> int:
    return next(iter((value.members() or {"": value}).values())).shape[0]
