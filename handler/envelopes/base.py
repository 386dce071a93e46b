"""What an envelope is: a client's wrapping around the input, and around the reply."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from ...serializers.errors import RequestError, json_path, quote, unreadable
from ...serializers.limits import Limits
from ...serializers.room import UNLIMITED
from ...serializers.values import SCALARS, Json, Table, Value, value_of
from ...serializers.values.arrays import Path
from ...serializers.values.names import fold
from ..common.messages import Request, Response, RouteKind
from ..models.base import Model, Sent
from ..models.classifier import Result
from ..signatures import Signature, Spec
from ..usercode.context import Context

Members = Mapping[str, Value]
"""A JSON object."""


@dataclass(frozen=True)
class Target:
    """What an envelope may know of the model that it is sent to."""

    model: Model
    signature: Signature | None
    limits: Limits
    has_sample_hooks: bool
    """User code runs around each sample, so samples cannot go to the model together."""
    room: int = UNLIMITED
    """How many bytes the reply may take."""
    route: RouteKind = ""
    outputs: Mapping[str, Result] = field(default_factory=dict)
    """What a request may ask for by name, apart from the names in the prediction."""
    scores_pairs: bool = False
    """The model scores pairs of texts, and no hook or signature expects another input or reply."""

    @property
    def names(self) -> Mapping[str, Spec]:
        return self.signature.inputs if self.signature else {}

    @cached_property
    def folded_names(self) -> frozenset[str]:
        return frozenset(map(fold, self.names))


class Envelope:
    """One request's envelope. It exists before it is opened, so that its errors are in its dialect."""

    name: ClassVar[str]
    keys: ClassVar[tuple[str, ...]]
    error_key = ""
    """The key under which its clients look for an error's message."""
    has_dtypes = False
    is_per_sample = False
    """`open` returns samples that go to the model one at a time."""
    asks_for_stream = False
    wanted: frozenset[Result] = frozenset()
    """The results that the request asks of the model's classifier."""
    names_result = False
    """The request names one of the model's results, which the setting `output` must not replace."""
    returned: object = None
    """The prediction before it became a value. None if the reply has lost its batch axis."""

    def __init__(self, document: Members, key: str, target: Target, context: Context, tail: bytes) -> None:
        self.document = document
        self.key = key
        self.target = target
        self.context = context
        self.tail = tail
        """Binary data that followed the JSON."""
        self.path: Path = (key,)
        """Where the input lies in the document."""
        self.params: Mapping[str, Json] = {}

    @classmethod
    def claims(cls, document: Members, target: Target) -> bool:
        """Whether a document that has one of `keys` is in this dialect."""
        return True

    @property
    def sent(self) -> Sent | None:
        return Sent(self.name, self.key, self.document[self.key])

    def negotiate(self, request: Request) -> None:
        """Learn what the headers say of the reply, in this dialect."""

    def open(self) -> Value:
        """The model's input. Also sets `params`."""
        return self.document[self.key]

    def select(self, prediction: Value) -> Value:
        """The outputs that the request asks for. It applies to every format of reply."""
        return prediction

    def wrap(self, prediction: Value) -> Value:
        """The JSON reply. Other formats get the bare prediction."""
        return prediction

    def finish(self, response: Response) -> None:
        """Change the encoded JSON reply."""

    def error_fields(self, status: int) -> dict[str, str]:
        """What this dialect's clients read in an error. `{message}` stands for the message."""
        return {self.error_key: "{message}"} if self.error_key else {}


def malformed(path: Path, expected: str, found: object) -> RequestError:
    place, shown = json_path(path), "nothing" if found is ... else quote(value_of(found).json())
    return unreadable("envelope.malformed", f"{place}: expected {expected}, found {shown}", path=place)


def member(holder: Members, key: str, absent: object = None) -> Any:
    """The member `key` as plain JSON, or `absent`."""
    return holder[key].json() if key in holder else absent


def read_params(holder: Members, key: str, path: Path = ()) -> dict[str, Json]:
    params = member(holder, key)
    if params is not None and not isinstance(params, dict):
        raise malformed((*path, key), "an object", params)
    return params or {}


def replace_bytes(data: Any, spell: Callable[[bytes], object]) -> Any:
    """A prediction's plain data, with the bytes in it as a dialect spells them in JSON."""
    if isinstance(data, bytes):
        return spell(data)
    if isinstance(data, Table):
        return Table([replace_bytes(column, spell) for column in data.columns], data.names)
    if isinstance(data, np.ndarray) and data.dtype.kind in "OS":
        cells = data.ravel().tolist()
        if (spelled := replace_bytes(cells, spell)) is not cells:
            return np.fromiter(spelled, object, data.size).reshape(data.shape)
    if isinstance(data, dict):
        return {name: replace_bytes(item, spell) for name, item in data.items()}
    if isinstance(data, (list, tuple)) and not set(map(type, data)) <= SCALARS:
        return [replace_bytes(item, spell) for item in data]
    return data
