"""What the pipeline needs of a model."""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias

import numpy as np

from ...serializers.base import Wants, is_installed
from ...serializers.errors import Misfit, RequestError, last_line, quote
from ...serializers.limits import Limits
from ...serializers.values import ArrayValue, DictValue, ListValue, Table, Value
from ...serializers.values.arrays import Array, cast, to_numbers
from ...serializers.values.sparse import SparseValue
from ..common.frames import Frame
from ..signatures import Signature
from .classifier import METHODS, Classifier, Result
from .dtype_hints import suggest_dtype
from .holding import libraries_in
from .library_errors import is_about_input, is_argument_check, is_from_model
from .parameters import refusing_parameters

if TYPE_CHECKING:
    import torch

Origin = Literal["untyped", "client", "signature", "user"]
"""Who chose an input's dtypes: nobody (as in CSV), the client (as in NPY), the signature or a hook."""
Device: TypeAlias = "torch.device | None"
"""None leaves the choice to the model."""
Arrays = Array | dict[str, Array]


SAMPLE_TEXT = "This is a good text."


class Sent(NamedTuple):
    """What an envelope held, for a model whose own server reads it in its own way."""

    dialect: str
    key: str
    value: Value


@dataclass(slots=True)
class Input:
    value: Value
    origin: Origin
    params: Mapping[str, Any] = field(default_factory=dict)
    is_flat: bool = False
    """It was sent as one row, record or file with no list around it, so the reply has no batch axis."""
    sent: Sent | None = None
    wanted: frozenset[Result] = frozenset()
    """What to ask of `Model.classifier`. With any, the prediction is a dict of arrays under these names."""
    is_streamed: bool = False
    """The client asks for a stream and the model can give one, so the prediction is an iterator."""
    one_by_one: bool = False
    """`value` lists pictures that go to the model singly, since their sizes differ or it takes no batch."""
    frames: Sequence[Frame] = ()
    """One for each picture, until its boxes and its mask have been fitted to it."""
    as_png: bool = False
    """The client asks for a PNG of classes and the model can give one, so the prediction is that file."""

    @property
    def rows(self) -> int | None:
        """How many records the client sent. A flat list of numbers is one."""
        return self.value.count_rows(flat_is_one=self.origin in ("untyped", "client"))


class ReplyStyle(NamedTuple):
    """The reply that an artifact's usual clients expect."""

    media_type: str = ""
    params: Mapping[str, str] = MappingProxyType({})
    raw_text: bool = False
    """Text is not quoted, even as application/json."""


class Model:
    """Calls a plain callable, or an object with `predict`. The adapters of frameworks subclass this.

    A load calls `prepare` and then `use_signature`, and each request calls `predict`. If a hook predicts
    instead, none of them is called, and the hook gets `native`.
    """

    # Its input, as far as the artifact knows it.
    signature: Signature | None = None
    example: object = None
    wants: Wants = "any"
    """What decoders should make of a body if there is no signature."""
    takes_frames = True
    """A table reaches it as a DataFrame."""

    # Its output.
    reply_style = ReplyStyle()
    output_name: str | None = None
    """What the artifact calls its only output, which the prediction does not say."""
    classifier: Classifier | None = None

    # The stages that it brings.
    transform: Callable[[Input], Input] | None = None
    """Before the signature, to make of a photograph or a text what the model was trained on."""
    present: Callable[[object], object] | None = None
    """After `predict`, to add what the artifact knows of its output, such as names."""
    predict_each: Callable[[Sequence[Input]], list[object]] | None = None
    """A prediction for each of several requests, if the model merges them in a way of its own.

    They have no parameters. Where it gives None, that request runs alone.
    """

    # What the load sets.
    loader = "model_fn"
    """How it was loaded, for `mimeserve check`."""
    limits = Limits()
    bare: "Model | None" = None
    """The ONNX graph under a text model, for clients that do their own tokenizing."""

    def __init__(self, native: Any, device: Device = None) -> None:
        self.native = native
        """What hooks get as `model`."""
        self.device = device

    def refine(self, outer: Signature | None, is_sample: bool = False) -> Signature | None:
        """A signature that was recorded beside the model, with what the model itself knows better."""
        return outer or self.signature

    def sample(self) -> object:
        """A made-up request for a model of texts, as a JSON value."""
        return {"inputs": SAMPLE_TEXT} if self.wants == "text" else None

    def prepare(self) -> None:
        """Get ready to predict, or raise a `LoadError`."""

    def use_signature(self, signature: Signature | None) -> None:
        """Learn the signature in force, which the settings may have changed."""

    def methods(self) -> dict[str, Result]:
        """The methods that a request may ask for by name, and the result that each gives."""
        found: dict[str, Result] = {"predict": "prediction"} if hasattr(self.native, "predict") else {}
        if self.classifier:
            found |= {METHODS[each]: each for each in self.classifier.results if each != "label"}
        return found

    @cached_property
    def absent_is_missing(self) -> bool:
        """Whether an entry that sparse rows leave out is a missing value to it, and not 0."""
        return "xgboost" in sys.modules and "xgboost" in libraries_in(self.native)

    def from_sparse(self, rows: SparseValue) -> Value:
        """The rows as they are if the model takes them so, and otherwise as an array."""
        return rows if self.absent_is_missing else ArrayValue(rows.read_array())

    def for_merging(self, given: Input) -> Input | None:
        """`given` in a form that may share a forward pass with others like it."""
        if isinstance(given.value, ListValue):  # a JSON Schema has judged the list as a whole
            return None if given.origin == "signature" else given
        # With no signature, a flat array may be one row or several.
        return given if given.origin == "signature" or len(given.value.shape) > 1 else None

    def predict(self, given: Input) -> Any:
        is_ready = given.origin == "user" or (
            given.origin == "signature" and isinstance(given.value, (ListValue, DictValue))
        )
        value = given.value.data if is_ready else self.to_native(given.value)
        with refusing_parameters(given.params):
            if given.wanted and self.classifier:
                results = self.classifier.run(value, given.wanted - {"prediction"}, **given.params)
                if "prediction" in given.wanted:
                    results["prediction"] = self.function(value, **given.params)
                return results
            return self.function(value, **given.params)

    @property
    def function(self) -> Callable[..., Any]:
        function: Callable[..., Any] = self.native if callable(self.native) else self.native.predict
        return function

    def to_native(self, value: Value) -> Any:
        """The value as the kind of object that `function` takes."""
        if not callable(self.native):
            value = _for_estimator(value)
        if (table := Table.from_input(value)) is not None:
            if not is_installed("pandas"):
                message = "a table with names needs pandas on the server: install mimeserve[pandas]"
                raise RequestError(message, 415, type="media.missing_package")
            return table.to_pandas()
        if isinstance(value, ListValue) and value.starts_with_number():
            return np.require(to_numbers(value.read_array()), requirements="W")
        return np.require(value.data, requirements="W") if isinstance(value, ArrayValue) else value.data

    def refusal(self, error: Exception, value: Value, is_in_hook: bool) -> RequestError | None:
        """The 422 for an exception that is the input's fault, or None."""
        if not is_about_input(error):
            return None
        if hint := suggest_dtype(error, value):
            return hint
        if not is_argument_check(error) or (is_in_hook and not is_from_model(error)):
            return None
        return RequestError(f"the model refused {_describe(value)}: {last_line(error)}", type="model.refused")


class Wrapper(Model):
    """Adds to another adapter what was recorded beside its model."""

    def __init__(self, inner: Model) -> None:
        super().__init__(inner.native, inner.device)
        self.inner, self.classifier = inner, inner.classifier
        self.output_name = inner.output_name

    def prepare(self) -> None:
        self.inner.prepare()

    def use_signature(self, signature: Signature | None) -> None:
        self.inner.use_signature(signature)

    def methods(self) -> dict[str, Result]:
        return self.inner.methods()

    def from_sparse(self, rows: SparseValue) -> Value:
        return self.inner.from_sparse(rows)


def innermost(model: Model) -> Model:
    return innermost(model.inner) if isinstance(model, Wrapper) else model


def _describe(value: Value) -> str:
    if members := value.members():
        return ", ".join(f"{quote(name)}, {_describe(members[name])}" for name in islice(members, 8))
    return f"an input of shape {list(value.shape)}"


def _for_estimator(value: Value) -> Value:
    """Read a JSON object as one named matrix or as columns, if it is either."""
    members = value.members() or {}
    try:
        arrays = {name: item.read_array() for name, item in members.items()}
    except Misfit:
        return value
    shapes = {array.shape for array in arrays.values()}
    if len(arrays) == 1 and len(next(iter(shapes))) > 1:
        return next(iter(members.values()))
    if len(shapes) == 1 and len(shapes.pop()) == 1:
        return Table(list(arrays.values()), list(arrays))
    return value


def numeric(value: Value, dtype: str | None) -> Arrays:
    """One array of numbers, or named ones, as `dtype` or else as they came."""
    if (members := value.members()) is None:
        return as_numbers(value, dtype)
    return {name: as_numbers(item, dtype, (name,)) for name, item in members.items()}


def as_numbers(value: Value, dtype: str | None, path: tuple[str, ...] = ()) -> Array:
    if (table := Table.from_input(value)) is not None:
        return table.to_matrix(dtype)
    array = value.read_array(path)
    return to_numbers(array, path) if dtype is None else cast(array, dtype, path)


def map_arrays(function: Callable[[Any], Any], arrays: Any) -> Any:
    if isinstance(arrays, dict):
        return {name: function(item) for name, item in arrays.items()}
    return function(arrays)
