"""Labels and probabilities from what a network returns, such as a torch module or an ONNX graph."""

import json
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from functools import cached_property

import numpy as np

from ....serializers.errors import CannotHold, RequestError, quote, quote_all
from ....serializers.values import TupleValue, Value
from ....serializers.values.arrays import Array, to_column
from ..classifier import Result, Results

NAMES_FILE = "index_to_name.json"
_SLACK = 0.01  # half precision is this far off


def unavailable(problem: str) -> RequestError:
    return RequestError(problem, 406, type="output.unavailable")


class ClassScores:
    """Reads a prediction that has a score for each class, or one score for the second of two classes."""

    def __init__(self, is_logits: bool | None, names_file: bytes | None) -> None:
        """If `is_logits` is None, the values of each prediction decide."""
        self._is_logits, self._names_file = is_logits, names_file
        self.results: list[Result] = ["label", "probabilities"]
        if is_logits:
            self.results.append("score")

    @cached_property
    def _names(self) -> Mapping[str, str] | None:
        """Read on first use, since the file may be meant for a hook."""
        return None if self._names_file is None else _read_names(self._names_file)

    @property
    def classes(self) -> Array | None:
        """The classes' titles, if they are known before the model runs."""
        return None if self._names is None else self.titles(np.arange(len(self._names)))

    def read(self, prediction: Value, wanted: Collection[Result], rows: int | None) -> tuple[Results, Array]:
        """The results, and the classes in their order. Neither has names yet, since those may repeat."""
        scores = _as_matrix(_lone_output(prediction), rows)
        classes = np.arange(max(scores.shape[1], 2))
        if np.isnan(scores).any():
            raise unavailable(f"the model gave NaN for row {np.isnan(scores).any(axis=1).argmax() + 1}")
        is_logits = are_logits(scores) if self._is_logits is None else self._is_logits
        results = self._from_scores(scores, wanted, is_logits)
        if scores.shape[1] == 1:
            results["label"] = classes[(scores[:, 0] > (0 if is_logits else 0.5)).astype(int)]
        else:
            results["label"] = classes[scores.argmax(axis=1)]
        return results, classes

    def _from_scores(self, scores: Array, wanted: Collection[Result], is_logits: bool) -> Results:
        if not is_logits and ((scores < -_SLACK) | (scores > 1 + _SLACK)).any():
            found = f"{scores.min():g} to {scores.max():g}"
            raise unavailable(
                f"expected probabilities, and the model gave {found}: set logits: true for logits"
            )
        results: Results = {"score": scores}
        if "probabilities" in wanted:
            if scores.shape[1] == 1:
                scores = np.hstack([np.zeros_like(scores) if is_logits else 1 - scores, scores])
            results["probabilities"] = _softmax(scores) if is_logits else scores
        return results

    def named(self, classes: Array) -> Array:
        if (names := self._names) is None or classes.dtype.kind not in "iu":
            return classes
        if names.keys() != set(keys := list(map(str, classes))):
            raise unavailable(f"{NAMES_FILE} names the classes {quote_all(names)}, not {quote_all(keys)}")
        return to_column([names[key] for key in keys])

    def titles(self, classes: Array) -> Array:
        """A column title for each class. Two classes may share a name, and then each gets its number too."""
        counts = Counter(names := self.named(classes).tolist())
        pairs = zip(names, classes, strict=True)
        return to_column([f"{name}_{own}" if counts[name] > 1 else name for name, own in pairs])


class LabelledScores(ClassScores):
    """A converted estimator gives its own label, and then a matrix, or a mapping for each row (a ZipMap)."""

    classes = None

    def __init__(self, is_logits: bool, names_file: bytes | None, stored: Callable[[], Array | None]) -> None:
        super().__init__(is_logits, names_file)
        self._stored = stored

    def read(self, prediction: Value, wanted: Collection[Result], rows: int | None) -> tuple[Results, Array]:
        first, second, *_ = prediction.outputs("").values()
        labels = first.read_array().reshape(-1)
        if set(wanted) == {"label"} and self._names is None:
            return {"label": labels}, labels[:0]
        if fields := second.fields():
            scores = np.array([each.data for each in fields.values()], np.float32).T
            own = to_column(list(fields if labels.dtype.kind == "O" else map(int, fields)))
        else:
            scores = _as_matrix(second, rows)
            own = self._own_classes(labels)
        if max(scores.shape[1], 2) != len(own):
            raise unavailable(f"the model has {len(own)} classes, and gave {scores.shape[1]} scores a row")
        results = {} if set(wanted) == {"label"} else self._from_scores(scores, wanted, bool(self._is_logits))
        # skl2onnx calls the scores of an SVM probabilities too.
        if "probabilities" in wanted and (abs(results["probabilities"].sum(axis=1) - 1) > _SLACK).any():
            raise unavailable("the model's outputs do not add up to 1: set logits: true, and ask for score")
        return {**results, "label": labels}, own

    def _own_classes(self, labels: Array) -> Array:
        """The class of each column, from the graph or the file of names. Labels need not count from 0."""
        if (stored := self._stored()) is not None:
            return stored
        if self._names is None:
            raise unavailable(
                f"the graph does not name its classes: add {NAMES_FILE}, or convert with zipmap"
            )
        ids = sorted(int(key) for key in self._names if key.removeprefix("-").isdecimal())
        return self.named(np.array(ids)) if labels.dtype.kind == "O" else np.array(ids)


def places_of(labels: Array, classes: Array) -> Array:
    """Where each label is among the classes."""
    places = {each: place for place, each in enumerate(classes.tolist())}
    try:
        return np.fromiter(map(places.__getitem__, labels.tolist()), np.intp, len(labels))
    except KeyError as error:
        raise unavailable(f"the label {quote(error.args[0])} is none of the model's classes") from None


def _read_names(content: bytes) -> dict[str, str]:
    """TorchServe's forms: an object of names, of lists that end in a name, or `object_type_names`."""
    try:
        document = json.loads(content)
    except ValueError as error:
        raise unavailable(f"{NAMES_FILE} is not JSON: {error}") from None
    if isinstance(document, dict) and isinstance(listed := document.get("object_type_names"), list):
        document = {str(index): name for index, name in enumerate(listed)}
    entries = document.items() if isinstance(document, dict) else ()
    names = {key: name[-1] if isinstance(name, list) and name else name for key, name in entries}
    if set(map(type, names.values())) != {str}:
        raise unavailable(f'{NAMES_FILE}: expected names such as {{"0": "cat"}}, found {quote(document)}')
    return names


def _lone_output(prediction: Value) -> Value:
    outputs = prediction.outputs("")
    if "logits" in outputs:
        return outputs["logits"]
    if len(outputs) != 1:
        found = len(outputs) if isinstance(prediction, TupleValue) else quote_all(outputs)
        raise unavailable(f"expected one output or one named logits, and the model gave {found}")
    return next(iter(outputs.values()))


def _as_matrix(scores: Value, rows: int | None) -> Array:
    try:
        matrix = scores.as_matrix(rows)
    except CannotHold:
        matrix = np.empty((0, 0))
    if matrix.dtype.kind != "f" or not matrix.shape[1]:
        found = f"{scores.describe()} with the shape {list(scores.shape)}"
        raise unavailable(f"expected a row of floats for each input, and the prediction is {found}")
    return matrix.astype(np.promote_types(matrix.dtype, np.float32), copy=False)


def are_logits(scores: Array) -> bool:
    """Whether scores are logits. It refuses those between 0 and 1 that do not add up to 1."""
    if ((scores < -_SLACK) | (scores > 1 + _SLACK)).any():
        return True
    if scores.shape[1] > 1 and (abs(scores.sum(axis=1) - 1) <= _SLACK).all():
        return False
    raise unavailable(
        "the model's outputs lie between 0 and 1 and do not add up to 1: "
        "set logits to true for logits, or to false for probabilities"
    )


def _softmax(logits: Array) -> Array:
    # Clipped, so that an infinite logit takes all the probability.
    wide = np.clip(logits.astype(np.float64), -1e300, 1e300)
    powers = np.exp(wide - wide.max(axis=1, keepdims=True))
    return np.asarray(powers / powers.sum(axis=1, keepdims=True), logits.dtype)
