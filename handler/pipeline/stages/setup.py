"""What a load has found, and what follows from it for every request."""

from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import get_args

from ....serializers.base import Options
from ....serializers.formats.numpy.npz import Npz, SparseNpz
from ...common.messages import RouteKind
from ...config.folder import Folder
from ...config.settings import Settings
from ...envelopes import Target
from ...models.base import Model
from ...models.classifier import Result
from ...models.estimators.estimator import estimator_in
from ...models.huggingface.sentences import scores_pairs
from ...models.huggingface.texts import TextPipeline
from ...models.networks.class_scores import NAMES_FILE
from ...models.networks.saved_model import SavedModel
from ...models.wrappers.mlflow import MLflowModel
from ...signatures import Signature
from ...usercode.hooks import Hooks
from ...usercode.import_scope import ImportScope
from ...usercode.plugins import Plugins
from .hook_input import HookInput
from .missing_cells import with_missing_cells


@dataclass
class Setup:
    model: Model
    hooks: Hooks
    settings: Settings
    scope: ImportScope
    signature: Signature | None
    folder: Folder
    plugins: Plugins | None = None

    def __post_init__(self) -> None:
        model, hooks, settings, scope = self.model, self.hooks, self.settings, self.scope
        self.formats, self.limits, self.environment = scope.formats, settings.limits, self.folder.environment
        self.import_lock = scope if self.folder.has_code else nullcontext()
        self.class_names = path.read_bytes() if (path := self.folder.path / NAMES_FILE).is_file() else None
        # In the model's own formats, so that an input_fn that calls `decode` gets sparse rows too.
        if model.absent_is_missing and any(type(each) is Npz for each in self.formats.decoders):
            self.formats.register(SparseNpz(), replace=True)
        self.reply_type = self.environment.default_accept or model.reply_style.media_type
        """The format of a reply when the client takes any."""
        self.sends_raw_text = model.reply_style.raw_text and settings.raw_text
        self.hook_input = HookInput(self.folder, model, hooks, settings, is_declared=not self.is_undeclared)
        self.decoder_options = self._decoder_options()
        options = settings.encoder_options(self.environment)
        self.encoder_options = options._replace(params={**options.params, **model.reply_style.params})
        has_sample_hooks = bool(hooks.pre_inference or hooks.post_inference)
        outputs: dict[str, Result] = {} if hooks.shapes_reply or has_sample_hooks else model.methods()
        if model.output_name and not hooks.predicts:
            outputs[model.output_name] = "prediction"
        is_plain = not (hooks.shapes_reply or has_sample_hooks or self.signature)
        target = Target(model, self.signature, self.limits, has_sample_hooks, settings.max_reply_bytes)
        target = replace(target, outputs=outputs, scores_pairs=is_plain and scores_pairs(model))
        self.targets = {route: replace(target, route=route) for route in get_args(RouteKind)}
        """What an envelope may know, on each kind of route."""

    @property
    def is_undeclared(self) -> bool:
        """Neither a signature nor a setting says what the input is."""
        return self.signature is None and not self.settings.raw_bytes and self.settings.image is None

    @property
    def model_streams(self) -> bool:
        """The model can answer in pieces, and no hook expects its whole answer."""
        can_stream = isinstance(self.model, TextPipeline) and self.model.can_stream
        return can_stream and not (self.hooks.reads or self.hooks.shapes_reply)

    def _decoder_options(self) -> Options:
        settings, hooks = self.settings, self.hooks
        wants = "bytes" if settings.raw_bytes else "numbers" if hooks.predict_fn else self.model.wants
        options = self.signature.options if self.signature else Options(wants=wants)
        if self.model.wants == "files" or settings.image is not None:
            options = Options(wants="files")
        if settings.raw_bytes and isinstance(self.model, SavedModel):  # its strings take bytes too
            options = Options(wants="bytes")
        options = self.hook_input.options(options)
        # A hook's declared columns need not be the estimator's.
        estimator = None if hooks.predicts and self.signature else estimator_in(self.model)
        declared = None if settings.input is None else self.signature
        options = with_missing_cells(options, self.model, estimator, declared)
        if isinstance(self.model, TextPipeline) and not (self.signature or hooks.predicts):
            options = options._replace(text_columns=self.model.text_columns)
        return options._replace(
            limits=self.limits,
            sample_rate=settings.sample_rate,
            line_per_row=self.environment.is_batch_transform,
            assumes_header=isinstance(self.model, MLflowModel) and not (options.columns or hooks.predicts),
            refuses_missing=self._refuses_missing(),
        )

    def _refuses_missing(self) -> bool:
        """An estimator is asked. The dtypes that were inferred from it may be stricter than it is."""
        estimator = None if self.hooks.predicts else estimator_in(self.model)
        if estimator and estimator.refuses_missing:
            return True
        is_inferred = estimator and self.signature == estimator.signature and self.settings.input is None
        return bool(self.signature and not is_inferred and self.signature.refuses_missing)
