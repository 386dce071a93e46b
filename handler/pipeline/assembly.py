"""From a model folder to a pipeline."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from ...serializers.base import is_installed
from ..common.errors import LoadError, loading, log
from ..config.environment import Environment
from ..config.folder import Folder
from ..config.settings import Settings
from ..loaders.adapters import adapt
from ..loaders.base import Deployment
from ..loaders.discovery import load_model
from ..media.huggingface.locations import guard_libraries, refuse_locations
from ..models.base import Device, Model
from ..models.estimators.estimator import estimator_in
from ..models.estimators.threads import follow_thread_count
from ..models.huggingface.base import TransformersPipeline
from ..models.plans.estimator import PlannedEstimator
from ..models.wrappers.model_builder import BuilderModel
from ..signatures import Columns, Signature, Spec, Tensor, from_settings
from ..usercode import plugins
from ..usercode.azure.script import ScoreScript
from ..usercode.hooks import Hooks
from ..usercode.import_scope import ImportScope, import_file, prepare_old_packages
from ..usercode.streams import with_criteria
from .runner import Pipeline
from .stages.base import Place, Run


@dataclass(frozen=True)
class Overrides:
    """What a host or a command changes about a load."""

    host: Literal["local", "torchserve", "toolkit"] = "local"
    variables: Mapping[str, str] = field(default_factory=dict)
    """They are read as if they were in the environment."""
    stages: Mapping[Place, Run] = field(default_factory=dict)
    """Extra stages. Each runs after the last stage of its place, unless a hook reads the body."""
    model: object = ...
    """The object that a toolkit has loaded already."""
    ignores_input: bool = False
    """Load as if the settings declared no signature."""
    is_codec: bool = False
    """The toolkit calls the script's `predict_fn`, and only the reading and the writing are ours."""


class Assembly:
    """A load in its steps: the user's hooks, the model, and the pipeline around both."""

    def __init__(
        self, folder: Folder, context: Any, scope: ImportScope, overrides: Overrides, **methods: Any
    ) -> None:
        """`methods` are the hooks that a subclass of `Handler` has."""
        guard_libraries()
        self._folder, self._context, self._overrides, self.scope = folder, context, overrides, scope
        self._plugins: plugins.Plugins | None = None
        self._script: ScoreScript | None = None
        self.hooks = self._import_hooks(methods)
        # The script may have set variables.
        self._folder = replace(folder, environment=Environment.read(overrides.variables))
        config = getattr(context, "model_yaml_config", None) or folder.config()
        self._settings = Settings.read(config, self._folder.environment, has_handler=bool(folder.handler))
        if overrides.ignores_input:
            self._settings = replace(self._settings, input=None)
        self._signature = None if self._settings.input is None else from_settings(self._settings.input)

    def _import_hooks(self, methods: Mapping[str, Any]) -> Hooks:
        if self._overrides.is_codec:
            return Hooks(predict_fn=lambda _, data, model: data)
        if self._folder.score_script and self._overrides.model is ...:
            return self._score_hooks(self._folder.score_script, methods)
        # A toolkit calls the script's hooks by itself, but knows nothing of plugins.
        is_toolkit = self._overrides.host == "toolkit"
        may_use_plugins = plugins.installed() and not self._folder.handler and self._overrides.model is ...
        hooks = self._own_hooks() if may_use_plugins or not is_toolkit else Hooks()
        if methods and hooks.transform_fn:
            raise LoadError(
                f"transform_fn would leave the handler's {', '.join(methods)} unused: keep one of them"
            )
        if may_use_plugins and hooks == Hooks() and not methods:
            with self.scope:
                self._plugins = plugins.Plugins()
            return self._plugins.hooks
        return Hooks() if is_toolkit else replace(hooks, **methods)

    def _score_hooks(self, path: Path, methods: Mapping[str, Any]) -> Hooks:
        if methods:
            raise LoadError(f"{path.name} would leave the handler's {', '.join(methods)} unused: keep one")
        with self.scope:  # outside the lock, the variables may be those of another model's script
            folder = replace(self._folder, environment=Environment.read(self._overrides.variables))
            with folder.loading_score_script():
                script = self._script = ScoreScript(path, folder)

        def init(*_: object) -> None:
            with folder.loading_score_script():
                script.init()

        return Hooks(model_fn=init, run=lambda _, *given: script.run(*given))

    def _own_hooks(self) -> Hooks:
        if (program := self._folder.program()) is None:
            return Hooks()
        prepare_old_packages(program)
        with self.scope:
            return Hooks.of_module(import_file(program))

    def load_model(self, device: Device) -> Model:
        if self._overrides.model is not ...:
            return adapt(self._overrides.model, device)
        model_dir = str(self._folder.path)
        with self.scope:
            self._run("pre_model_fn", model_dir)
            if self.hooks.model_fn:
                model = adapt(self._run("model_fn", model_dir), device)
            else:
                model = load_model(Deployment(self._folder, self._settings, device, self.hooks))
            if self._script:
                model.native, model.loader = self._script, str(self._script)
            self._run("model_warmup_fn", model_dir, model.native)
        if isinstance(model, TransformersPipeline):
            refuse_locations(model.native, self.scope.paths)
        return model

    def _run(self, name: str, *arguments: Any) -> Any:
        with loading(name):
            return hook(self._context, *arguments) if (hook := getattr(self.hooks, name)) else None

    def build(self, model: Model) -> Pipeline:
        if self._folder.environment.threads:
            follow_thread_count(model.native)
        if not self.hooks.predicts:
            self._prepare(model)
        tune_process(self._settings)
        hooks = with_criteria(self.hooks)
        if isinstance(model, BuilderModel):
            hooks = hooks.with_defaults(model.hooks)
        signature = self._signature_of(model)
        pipeline = Pipeline(model, hooks, self._settings, self.scope, signature, self._folder, self._plugins)
        if not self._overrides.is_codec:
            pipeline.selector.check_settings()
        if not hooks.reads:
            for place, run in self._overrides.stages.items():
                pipeline.stages.add_after(place, run)
        return pipeline

    def _prepare(self, model: Model) -> None:
        if type(model) is Model and not callable(model.native) and not hasattr(model.native, "predict"):
            found = type(model.native).__name__
            raise LoadError(
                f"the model is a {found}, which is not callable and has no predict: add a predict_fn"
            )
        with loading("preparing the model"):
            model.limits = self._settings.limits
            if isinstance(model, TransformersPipeline):
                model.truncates = self._settings.truncation
            model.prepare()
            model.use_signature(signature := self._signature_of(model))
            if isinstance(estimator := estimator_in(model), PlannedEstimator) and not self.hooks.reads:
                estimator.make_plan(signature, self._settings.fast_predict)

    def _signature_of(self, model: Model) -> Signature | None:
        declared = self._signature
        names = model.signature.specs if isinstance(model.signature, Columns) else {}
        # A hook that predicts expects the toolkit's input, so only a declared signature applies to it.
        if self.hooks.predicts:
            return replace(declared, order=tuple(names)) if isinstance(declared, Tensor) else declared
        if isinstance(declared, Columns) and names and (estimator := estimator_in(model)):
            return estimator.refine(declared)
        # A bare tensor would lose the names by which the model knows its columns.
        if names and isinstance(declared, Tensor) and declared.spec.shape in (None, (-1, len(names))):
            return Columns(dict.fromkeys(names, Spec(declared.spec.dtype)))
        return declared or model.signature


def tune_process(settings: Settings) -> None:
    if settings.tf32 and "torch" in sys.modules:
        sys.modules["torch"].set_float32_matmul_precision("high")
    if missing := " and ".join(name for name in ("orjson", "simdjson") if not is_installed(name)):
        log.warning("mimeserve: JSON and CSV are slower without %s: install orjson and pysimdjson", missing)
    # glibc returns freed memory to the system, so each large request would fault its pages in again. Freeing
    # one 31 MB block raises its threshold, and it then keeps up to 62 MB. The block is never touched.
    np.empty(31 * 2**20, np.uint8)
