"""From a model folder to a pipeline."""

import sys
from dataclasses import replace
from typing import Any

import numpy as np

from ...serializers.base import is_installed
from ..common.errors import LoadError, loading, log
from ..config.bundled_wheels import use_bundled_wheels
from ..config.folder import Folder
from ..config.settings import Settings
from ..loaders import huggingface
from ..loaders.adapters import adapt
from ..loaders.base import Deployment
from ..loaders.discovery import load_model
from ..models.base import Model
from ..models.estimators.estimator import estimator_in
from ..models.huggingface.locations import guard_libraries, refuse_locations
from ..models.networks.class_scores import NAMES_FILE
from ..signatures import Columns, Signature, Spec, Tensor, from_settings
from ..usercode import old_packages, plugins
from ..usercode.hooks import Hooks
from ..usercode.import_scope import ImportScope, import_file
from .examples import warm_up
from .guarding import GuardedPipeline
from .runner import Pipeline


class Assembly:
    """The steps of a load, which hosts take in their own ways."""

    def __init__(
        self, folder: Folder, context: Any, scope: ImportScope | None = None, is_stock: bool = False
    ) -> None:
        use_bundled_wheels(folder.path)
        guard_libraries()
        self.folder = folder
        self.context = context
        self.scope = scope or ImportScope(folder.import_paths)
        config = getattr(context, "model_yaml_config", None) or folder.config()
        self.settings = Settings.read(
            config, folder.environment, has_handler=bool(folder.handler), is_stock=is_stock
        )
        self.hooks = Hooks()
        self.plugins: plugins.Plugins | None = None
        self._has_imported = False
        self._signature = None if self.settings.input is None else from_settings(self.settings.input)

    def import_hooks(self, **overrides: Any) -> None:
        self.hooks, self._has_imported = self._own_hooks(), True
        if overrides and self.hooks.transform_fn:
            raise LoadError(
                f"transform_fn would leave the handler's {', '.join(overrides)} unused: keep one of them"
            )
        self.hooks = replace(self.hooks, **overrides)
        if self.hooks == Hooks() and plugins.installed() and not self.folder.handler:
            with self.scope:
                self.plugins = plugins.Plugins()
            self.hooks = self.plugins.hooks

    def _own_hooks(self) -> Hooks:
        if (program := self.folder.program()) is None:
            return Hooks()
        old_packages.prepare_for(program)
        with self.scope:
            return Hooks.of_module(import_file(program), huggingface.recognises(self.folder.path))

    def load_model(self, device: Any = None) -> Model:
        # A toolkit calls the folder's hooks by itself, but knows nothing of plugins.
        if not self._has_imported and plugins.installed() and self._own_hooks() == Hooks():
            self.import_hooks()
        model_dir = str(self.folder.path)
        with self.scope:
            self._run("pre_model_fn", model_dir)
            if self.hooks.model_fn:
                model = adapt(self._run("model_fn", model_dir), device)
            else:
                model = load_model(Deployment(self.folder, self.settings, device, self.hooks))
            self._run("model_warmup_fn", model_dir, model.native)
        if model.is_transformers_pipeline:
            refuse_locations(model.native, self.scope.paths)
        return model

    def _run(self, name: str, *arguments: Any) -> Any:
        with loading(name):
            return hook(self.context, *arguments) if (hook := getattr(self.hooks, name)) else None

    def build(self, model: Model, warms_up: bool = True) -> Pipeline:
        if not self.hooks.predicts:
            self._prepare(model)
        _tune_process(self.settings)
        pipeline = self.unprepared(model)
        pipeline.selector.check_settings()
        if warms_up:
            warm_up(pipeline, self.folder)
        return pipeline

    def unprepared(self, model: Model) -> Pipeline:
        """A pipeline that can decode and encode, though its model may not be ready to predict."""
        hooks = self.hooks.with_defaults(model.hooks)
        names = path.read_bytes() if (path := self.folder.path / NAMES_FILE).is_file() else None
        return GuardedPipeline(
            model, hooks, self.settings, self.scope, self._signature_of(model), names, self.folder.environment
        )

    def _prepare(self, model: Model) -> None:
        if type(model) is Model and not callable(model.native) and not hasattr(model.native, "predict"):
            found = type(model.native).__name__
            raise LoadError(
                f"the model is a {found}, which is not callable and has no predict: add a predict_fn"
            )
        with loading("preparing the model"):
            model.limits, model.truncates = self.settings.limits, self.settings.truncation
            model.prepare()
            model.use_signature(self._signature_of(model))

    def _signature_of(self, model: Model) -> Signature | None:
        declared = self._signature
        names = model.signature.specs if isinstance(model.signature, Columns) else {}
        # A hook that predicts expects what the toolkit gave it, which only the settings may change.
        if self.hooks.predicts:
            return replace(declared, order=tuple(names)) if isinstance(declared, Tensor) else declared
        if isinstance(declared, Columns) and names and (estimator := estimator_in(model)):
            return estimator.refine(declared)
        # A bare tensor would lose the names by which the model knows its columns.
        if names and isinstance(declared, Tensor) and declared.spec.shape in (None, (-1, len(names))):
            return Columns(dict.fromkeys(names, Spec(declared.spec.dtype)))
        return declared or model.signature


def _tune_process(settings: Settings) -> None:
    if settings.tf32 and "torch" in sys.modules:
        sys.modules["torch"].set_float32_matmul_precision("high")
    if missing := " and ".join(name for name in ("orjson", "simdjson") if not is_installed(name)):
        log.warning("mimeserve: JSON and CSV are slower without %s: install orjson and pysimdjson", missing)
    # glibc gives back what is freed beyond twice the largest block that it has seen freed, up to 32 MB, so
    # each large request would fault its pages in again. After this untouched block, it keeps up to 62 MB.
    np.empty(31 * 2**20, np.uint8)
