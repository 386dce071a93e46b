"""What a load has found, and what follows from it for every request."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import get_args

from ....serializers.base import Options
from ....serializers.formats.numpy.npz import Npz, SparseNpz
from ...common.messages import RouteKind
from ...config.environment import Environment
from ...config.settings import Settings
from ...envelopes import Target
from ...models.base import Input, Model
from ...models.classifier import Result
from ...models.estimators.estimator import estimator_in
from ...models.estimators.for_hooks import EstimatorHook
from ...signatures import Signature
from ...usercode.hooks import Hooks
from ...usercode.import_scope import ImportScope


@dataclass
class Setup:
    model: Model
    hooks: Hooks
    settings: Settings
    scope: ImportScope
    signature: Signature | None
    class_names: bytes | None = None
    """What index_to_name.json holds."""
    environment: Environment = field(default_factory=Environment)

    def __post_init__(self) -> None:
        model, hooks, settings, scope = self.model, self.hooks, self.settings, self.scope
        self.formats, self.limits = scope.formats, settings.limits
        # In the model's own formats, so that an input_fn that calls `decode` gets sparse rows too.
        if model.absent_is_missing and any(type(each) is Npz for each in self.formats.decoders):
            self.formats.register(SparseNpz(), replace=True)
        self.reply_type = self.environment.default_accept or model.reply_type
        """The format of a reply when the client takes any."""
        self.sends_raw_text = model.raw_text and settings.raw_text
        self.request_chooses_signature = model.has_named_signatures and not hooks.predicts
        self.estimator_hook = self._estimator_hook()
        self.decoder_options, self.encoder_options = self._decoder_options(), self._encoder_options()
        has_sample_hooks = bool(hooks.pre_inference or hooks.post_inference)
        outputs: dict[str, Result] = {} if hooks.shapes_reply or has_sample_hooks else model.methods()
        if model.output_name and not hooks.predicts:
            outputs[model.output_name] = "prediction"
        self.targets = {
            route: Target(
                model, self.signature, self.limits, has_sample_hooks, settings.max_reply_bytes, route, outputs
            )
            for route in get_args(RouteKind)
        }
        """What an envelope may know, on each kind of route."""

        # A hook always runs in `scope`, which holds the import lock. Other code from the folder takes such
        # a turn only if it may import late.
        def turn_if(is_needed: object) -> AbstractContextManager[None]:
            return scope if is_needed else nullcontext()

        self.model_turn = turn_if(scope.may_import_late)
        self.format_turn = turn_if(scope.may_import_late and self.formats.has_user_formats)
        self.prediction_turn = turn_if(scope.may_import_late or hooks.shapes_reply)
        """For reading a prediction, since a generator's code runs only then."""

    @property
    def is_undeclared(self) -> bool:
        """Neither a signature nor a setting says what the input is."""
        return self.signature is None and not self.settings.raw_bytes and self.settings.image is None

    @property
    def model_streams(self) -> bool:
        """The model can answer in pieces, and no hook expects its whole answer."""
        return self.model.can_stream and not (self.hooks.reads or self.hooks.shapes_reply)

    def for_hook(self, given: Input) -> object:
        """The argument of `predict_fn`."""
        if self.estimator_hook:
            return self.estimator_hook.argument(given)
        return (estimator_in(self.model) or self.model).for_hook(given)

    def _estimator_hook(self) -> EstimatorHook | None:
        """For a hook that predicts with an estimator, which alone knows what the input is."""
        estimator = estimator_in(self.model)
        if estimator and self.hooks.predicts and self.is_undeclared:
            return EstimatorHook(estimator, self.limits)
        return None

    def _encoder_options(self) -> Options:
        settings = self.settings
        params = {"nonfinite": settings.nonfinite, "formulas": settings.formulas}
        if settings.stock_toolkit:
            params = {"nonfinite": "literal", "formulas": "keep"}
        return Options(
            {**params, **self.model.reply_params},
            line_per_row=self.environment.is_batch_transform,
            room=settings.max_reply_bytes,
            sample_rate=settings.sample_rate,
        )

    def _decoder_options(self) -> Options:
        settings, hooks = self.settings, self.hooks
        wants = "bytes" if settings.raw_bytes else "numbers" if hooks.predict_fn else self.model.wants
        options = self.signature.options if self.signature else Options(wants=wants)
        if self.model.wants == "files" or settings.image is not None:
            options = Options(wants="files")
        if settings.raw_bytes and self.model.text_may_be_bytes:
            options = Options(wants="bytes")
        options = self.estimator_hook.options(options) if self.estimator_hook else options
        return options._replace(
            limits=self.limits,
            sample_rate=settings.sample_rate,
            line_per_row=self.environment.is_batch_transform,
            refuses_missing=self._refuses_missing(),
            text_columns=frozenset() if self.signature or hooks.predicts else self.model.text_columns,
        )

    def _refuses_missing(self) -> bool:
        """An estimator is asked. The dtypes that were inferred from it may be stricter than it is."""
        estimator = None if self.hooks.predicts else estimator_in(self.model)
        if estimator and estimator.refuses_missing():
            return True
        is_inferred = estimator and self.signature == estimator.signature and self.settings.input is None
        return bool(self.signature and not is_inferred and self.signature.refuses_missing)
