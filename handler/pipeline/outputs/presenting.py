"""The reply as a table: the kept columns, and then the outputs that were asked for."""

from collections.abc import Iterator, Sequence

import numpy as np

from ....serializers.errors import CannotHold
from ....serializers.values import ArrayValue, Table, Value, from_prediction
from ....serializers.values.arrays import Array
from ...models.classifier import Classifier, Results
from ...models.networks.class_scores import ClassScores, places_of, unavailable
from ..stages.base import Call, Selection
from .selecting import require_distinct
from .spreading import spread

Named = Iterator[tuple[str, Value]]


class Presenter:
    def __init__(self, source: Classifier | ClassScores | None) -> None:
        self._source = source

    def present(self, prediction: object, call: Call) -> object:
        if (selection := call.selection) is None or (given := call.input) is None:
            return prediction
        rows = next((column.shape[0] for column in call.kept.values()), given.rows)
        value = from_prediction(prediction)
        if selection.wanted:
            made = self._outputs(value, selection, rows)
        else:
            made = self._plain(spread(value, rows, call.setup), rows)
        names, columns = zip(*call.kept.items(), *made, strict=True)
        require_distinct(names)
        lengths = {column.shape[0] for column in columns[len(call.kept) :]}
        if not lengths or (lengths != {rows} and (call.kept or given.origin != "user")):
            raise unavailable(
                f"the request has {rows} rows, and the prediction has {min(lengths, default=0)}"
            )
        return Table(columns, list(names))

    def _plain(self, prediction: Value, rows: int | None) -> Named:
        """What the model answers when no output is named."""
        try:
            columns, names = prediction.as_columns(rows)
        except CannotHold as error:
            raise unavailable(f"keep makes the reply a table: {error}") from None
        if names is None and len(columns) == 1:
            names = ["label" if self._are_labels(columns[0]) else "prediction"]
        return zip(names or [f"prediction_{place}" for place in range(len(columns))], columns, strict=True)

    def _are_labels(self, column: Value) -> bool:
        """Having classes is not enough: a native booster has them, and predicts probabilities."""
        classes = self._source.classes if isinstance(self._source, Classifier) else None
        return classes is not None and (column.data.dtype.kind == "f") == (classes.dtype.kind == "f")

    def _outputs(self, prediction: Value, selection: Selection, rows: int | None) -> Named:
        source = self._source
        assert source is not None  # or the selection would have been refused
        if isinstance(source, ClassScores):
            results, classes = source.read(prediction, selection.wanted, rows)
            names = source.named(classes)
            for name, column in _columns(results, classes, source.titles(classes), None, selection.output):
                is_renamed = name == "label" and names is not classes
                yield name, ArrayValue(names[places_of(results["label"], classes)]) if is_renamed else column
            yield from _best(results, names, selection.top_k)
        else:
            results = {name: prediction.outputs("")[name].read_array() for name in selection.wanted}
            if source.targets or np.shape(results.get("label", ()))[1:] > (1,):
                yield from _of_targets(results, source, selection.output)
            else:
                yield from _columns(
                    results, source.classes, source.classes, source.score_names, selection.output
                )
            yield from _best(results, source.classes, selection.top_k)


def _best(results: Results, names: Array | None, count: int) -> Named:
    """The likeliest classes of each row. Of equals, the earlier class is first."""
    if not count:
        return
    matrix = results["probabilities"]
    for rank, places in enumerate(np.argsort(-matrix, axis=1, kind="stable").T[:count], 1):
        yield f"label_{rank}", ArrayValue(places.copy() if names is None else names[places])
        yield f"probability_{rank}", ArrayValue(matrix[np.arange(len(matrix)), places])


def _columns(
    results: Results,
    classes: Array | None,
    titles: Array | None,
    score_names: list[str] | None,
    output: Sequence[str],
) -> Named:
    for name in output:
        if name == "label":
            yield name, ArrayValue(_labels(results))
        elif name == "probability":
            matrix, labels = results["probabilities"], _labels(results)
            places = places_of(labels, np.arange(matrix.shape[1]) if classes is None else classes)
            yield name, ArrayValue(matrix[np.arange(len(matrix)), places])
        elif name == "probabilities":
            yield from _for_each("probability", results["probabilities"], titles)
        elif (scores := results["score"]).shape[1:] in ((), (1,)):
            yield name, ArrayValue(scores.reshape(-1))
        else:
            yield from _for_each(name, scores, score_names or titles)


def _of_targets(results: Results, source: Classifier, output: Sequence[str]) -> Named:
    """The outputs of a multi-output or multi-label classifier, whose targets are numbered from 0."""
    titles: Sequence[str] | Array | None = source.classes
    if source.targets:
        titles = [f"{place}_{each}" for place, classes in enumerate(source.targets) for each in classes]
    for name in output:
        if name == "label":
            yield from _for_each(name, results["label"], source.classes)
        elif name == "probability":
            yield from _for_each("probability_of_label", _of_labels(results, source.targets), source.classes)
        elif name == "probabilities":
            yield from _for_each("probability", results["probabilities"], titles)
        else:
            yield from _for_each(name, results["score"], source.classes)


def _of_labels(results: Results, targets: list[Array] | None) -> Array:
    """The probability of the label that each target was given."""
    labels, matrix = results["label"], results["probabilities"]
    if not targets:
        return np.where(labels, matrix, 1 - matrix)
    starts = np.cumsum([0, *map(len, targets)])
    places = [starts[at] + places_of(labels[:, at], classes) for at, classes in enumerate(targets)]
    return np.take_along_axis(matrix, np.column_stack(places), axis=1)


def _labels(results: Results) -> Array:
    if (labels := results["label"]).shape[1:] not in ((), (1,)):
        raise unavailable(
            f"expected one label for each row, and the model gave the shape {list(labels.shape)}"
        )
    return labels.reshape(-1)


def _for_each(prefix: str, matrix: Array, classes: Sequence[str] | Array | None) -> Named:
    names = range(matrix.shape[-1]) if classes is None else classes
    if matrix.shape[1:] != (len(names),):
        found = f"the model gave the shape {list(matrix.shape)}"
        raise unavailable(f"expected a {prefix} for each of {len(names)} classes, and {found}")
    for name, column in zip(names, np.ascontiguousarray(matrix.T), strict=True):
        yield f"{prefix}_{name}", ArrayValue(column)
