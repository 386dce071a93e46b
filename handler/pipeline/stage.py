"""What a stage is, what it knows of the model, and what it knows of the request."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple

from ...serializers.base import Options
from ...serializers.errors import Misfit, RequestError
from ...serializers.negotiation import Offer
from ...serializers.registries import Registry
from ...serializers.values import Value
from ..envelopes import Envelope
from ..messages import Body, Request
from ..models.base import Input, Model
from ..models.estimator import estimator_in
from ..models.estimator_hook import EstimatorHook
from ..settings import Settings
from ..signatures import Signature
from ..usercode.hooks import Hooks
from ..usercode.import_scope import ImportScope

Place = Literal[
    "negotiate", "decode", "unwrap", "transform", "conform", "predict", "present", "wrap", "encode"
]


@dataclass
class Setup:
    """What a load has found, and the stages are chosen from."""

    model: Model
    hooks: Hooks
    settings: Settings
    scope: ImportScope
    signature: Signature | None

    @property
    def formats(self) -> Registry:
        return self.scope.formats

    @cached_property
    def reply_type(self) -> str:
        """The format of a reply when the client takes any."""
        return os.environ.get("SAGEMAKER_DEFAULT_INVOCATIONS_ACCEPT") or self.model.reply_type

    @cached_property
    def estimator_hook(self) -> EstimatorHook | None:
        """Set if a hook predicts with an estimator, and no signature says what it is given."""
        estimator, settings = estimator_in(self.model), self.settings
        is_open = self.hooks.predicts and self.signature is None and not settings.raw_bytes
        return EstimatorHook(estimator, settings.limits) if estimator and is_open else None

    def for_hook(self, given: Input) -> Any:
        return (
            self.estimator_hook.argument(given)
            if self.estimator_hook
            else (estimator_in(self.model) or self.model).for_hook(given)
        )

    @cached_property
    def reading(self) -> Options:
        """What decoders are told."""
        settings, hooks = self.settings, self.hooks
        wants = "bytes" if settings.raw_bytes else "numbers" if hooks.predict_fn else self.model.wants
        options = self.signature.options if self.signature else Options(wants=wants)
        options = self.estimator_hook.options(options) if self.estimator_hook else options
        return options._replace(
            limits=settings.limits,
            line_per_row=settings.is_batch_transform,
            refuses_missing=self._refuses_missing(),
        )

    def _refuses_missing(self) -> bool:
        """An estimator is asked. The dtypes that were inferred from it may be stricter than it is."""
        estimator = None if self.hooks.predicts else estimator_in(self.model)
        if estimator and estimator.refuses_missing():
            return True
        is_inferred = estimator and self.signature == estimator.signature and self.settings.input is None
        return bool(self.signature and not is_inferred and self.signature.refuses_missing)


@dataclass(slots=True)
class Call:
    """What earlier stages have learned about one request, and later ones need."""

    request: Request
    stage: str = "decode"
    """What is running, and so what an exception is blamed on."""
    offers: Sequence[Offer] = ()
    body: Body | None = None
    envelope: Envelope | None = None
    input: Input | None = None
    seconds: dict[str, float] = field(default_factory=dict)

    def locate(self, misfit: Misfit) -> RequestError:
        """Say where in the body a fault in the model's input is."""
        if self.envelope is not None:
            misfit = misfit.inside(self.envelope.path)
        return self.body.locate(misfit) if self.body else misfit


Run = Callable[[Any, Call], Any]
"""Takes the result of the stage before. A `Response` as its result ends the request."""


class Stage(NamedTuple):
    place: Place
    name: str
    """The place's own name, or that of the hook which has taken it."""
    run: Run

    def __str__(self) -> str:
        return self.name if self.name == self.place else f"{self.place} ({self.name})"


class Samples(NamedTuple):
    """Inputs that came in one envelope, and go to the model one at a time."""

    items: Sequence[Value]
