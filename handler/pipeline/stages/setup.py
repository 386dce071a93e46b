"""What a load has found, and what follows from it for every request."""

import os
from dataclasses import dataclass
from functools import cached_property

from ....serializers.base import Options
from ....serializers.registries import Registry
from ...models.base import Input, Model
from ...models.estimators.estimator import estimator_in
from ...models.estimators.for_hooks import EstimatorHook
from ...settings import Settings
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

    @property
    def formats(self) -> Registry:
        return self.scope.formats

    @property
    def is_undeclared(self) -> bool:
        """Neither a signature nor a setting says what the input is."""
        return self.signature is None and not self.settings.raw_bytes and self.settings.image is None

    @property
    def model_streams(self) -> bool:
        """The model can answer in pieces, and no hook expects its whole answer."""
        hooks = self.hooks
        has_hooks = hooks.reads or hooks.predicts or hooks.writes or hooks.postprocess
        return self.model.can_stream and not has_hooks

    @cached_property
    def reply_type(self) -> str:
        """The format of a reply when the client takes any."""
        return os.environ.get("SAGEMAKER_DEFAULT_INVOCATIONS_ACCEPT") or self.model.reply_type

    @cached_property
    def estimator_hook(self) -> EstimatorHook | None:
        """Set if a hook predicts with an estimator, which alone knows what the input is."""
        estimator = estimator_in(self.model)
        if estimator and self.hooks.predicts and self.is_undeclared:
            return EstimatorHook(estimator, self.settings.limits)
        return None

    def for_hook(self, given: Input) -> object:
        """The argument of `predict_fn`."""
        if self.estimator_hook:
            return self.estimator_hook.argument(given)
        return (estimator_in(self.model) or self.model).for_hook(given)

    @cached_property
    def decoder_options(self) -> Options:
        settings, hooks = self.settings, self.hooks
        wants = "bytes" if settings.raw_bytes else "numbers" if hooks.predict_fn else self.model.wants
        options = self.signature.options if self.signature else Options(wants=wants)
        if self.model.wants == "files" or settings.image is not None:
            options = Options(wants="files")
        if settings.raw_bytes and self.model.text_may_be_bytes:
            options = Options(wants="bytes")
        options = self.estimator_hook.options(options) if self.estimator_hook else options
        return options._replace(
            limits=settings.limits,
            sample_rate=settings.sample_rate,
            line_per_row=settings.is_batch_transform,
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
