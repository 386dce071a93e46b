"""What a stage is, what it knows of the request, and how a list of stages is run."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from ....serializers.budget import Budget
from ....serializers.errors import Misfit, RequestError
from ....serializers.negotiation import Offer
from ....serializers.values import Value
from ...common.messages import Body, Request, Response
from ...envelopes import Envelope
from ...models.base import Input
from ...models.classifier import Result
from .setup import Setup

Place = Literal[
    "negotiate", "decode", "unwrap", "transform", "conform", "predict", "present", "wrap", "encode"
]


class Selection(NamedTuple):
    """The columns of a reply that is a table."""

    output: tuple[str, ...]
    keep: tuple[str, ...]
    wanted: frozenset[Result]
    """What the outputs are made of."""
    top_k: int = 0


class Accepted(NamedTuple):
    """What Accept means in the cases that only a later stage tells apart."""

    in_envelope: Sequence[Offer]
    """Whatever the endpoint's default, a client that sends an envelope reads JSON."""
    favourite: Offer | None
    """The one format that it prefers, which says whether a generator's pieces are streamed."""
    unless_v2: RequestError | None
    """The refusal of an Accept that names only Triton's type."""


@dataclass(slots=True)
class Call:
    """One request to one model, and what earlier stages have learned of it that later ones need."""

    request: Request
    setup: Setup
    stage: str = "decode"
    """What is running, and so what an exception is blamed on."""
    offers: Sequence[Offer] = ()
    """The formats that the reply may have, best first."""
    accepted: Accepted | None = None
    """There is none if a hook writes the reply."""
    selection: Selection | None = None
    kept: Mapping[str, Value] = field(default_factory=dict)
    body: Body | None = None
    envelope: Envelope | None = None
    for_json: Callable[[Value], Value] | None = None
    """Puts the envelope around the reply, if that turns out to be JSON."""
    input: Input | None = None
    """What the model is given. There is none for `Samples`, or where a hook takes the whole request."""
    prediction: Value | None = None
    budgets: tuple[Budget, Budget] | None = None
    """What all its pictures have unpacked to, and what they were resized to."""
    seconds: dict[str, float] = field(default_factory=dict)

    @property
    def accept(self) -> str:
        return self.request.headers.get("accept", "")

    def locate(self, misfit: Misfit) -> RequestError:
        """Say where in the body a fault in the model's input is."""
        if self.envelope is not None:
            misfit = misfit.inside(self.envelope.path)
        return self.body.locate(misfit) if self.body else misfit


class Samples(NamedTuple):
    """Inputs that came in one envelope, and go to the model one at a time."""

    items: Sequence[Value]


Run = Callable[[Any, Call], Any]
"""Takes the result of the stage before: a `Request`, a `Body`, an `Input`, a prediction or a `Value`."""


class Stage(NamedTuple):
    place: Place
    name: str
    """The place's own name, or that of the hook which has taken it."""
    run: Run

    def blamed_for(self, run: Run) -> "Stage":
        """A further stage under this one's name, so that this one is blamed if it fails."""
        return Stage(self.place, self.name, run)

    def __str__(self) -> str:
        return self.name if self.name == self.place else f"{self.place} ({self.name})"


def run_stages(stages: Sequence[Stage], result: object, call: Call) -> Any:
    """Any stage may end the list, with the response or with samples that each go on alone."""
    for _, name, run in stages:
        call.stage = name
        result = run(result, call)
        if type(result) is Response or type(result) is Samples:
            break
    return result
