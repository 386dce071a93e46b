"""What a hook that predicts is given. It is decided at load, from the container that the script is for."""

from typing import Any

import numpy as np

from ....serializers.base import Options, is_installed
from ....serializers.errors import Misfit
from ....serializers.limits import kinds_by_level
from ....serializers.values import Bytes, Table, Text
from ....serializers.values.arrays import Array
from ...config.folder import Folder
from ...config.imports import imported_by, imported_through
from ...config.settings import Settings
from ...loaders import huggingface, lora
from ...models.base import Input, Model, map_arrays, numeric
from ...models.estimators.dmatrix import DMatrixMaker, is_xgboost
from ...models.estimators.estimator import estimator_in
from ...models.estimators.for_hooks import EstimatorHook
from ...models.estimators.needs_dmatrix import needs_dmatrix
from ...models.holding import libraries_in, parts_of
from ...usercode.hooks import Hooks

_HUGGING_FACE = {"transformers", "sentence_transformers", "diffusers"}
_ESTIMATORS = {"sklearn", "xgboost", "lightgbm", "catboost"}
_KINDS = {
    "tensor": "a tensor",
    "numpy": "a NumPy array",
    "object": "the whole JSON object",
    "dmatrix": "a DMatrix",
}


class HookArray(np.ndarray[Any, Any]):
    """A script for the PyTorch container need not import torch, and starts by asking for NumPy."""

    def numpy(self) -> Array:
        return np.asarray(self)

    def cpu(self) -> "HookArray":
        return self

    detach, to_numpy = cpu, numpy

    def __array_wrap__(self, array: Any, *others: Any) -> Any:
        """A sum is a number, as that of a plain array is."""
        return array[()] if array.ndim == 0 else super().__array_wrap__(array, *others)


class HookInput:
    def __init__(
        self, folder: Folder, model: Model, hooks: Hooks, settings: Settings, is_declared: bool
    ) -> None:
        self.kind, self._reason = _decide(folder, model, hooks, settings)
        self._is_declared, self._estimator = is_declared, estimator_in(model)
        self._model = self._estimator or model
        self._for_estimator = None
        self._to_dmatrix = DMatrixMaker(model.native) if self.kind == "dmatrix" and not hooks.reads else None
        if self._estimator and hooks.predicts and not is_declared:
            is_auto = settings.hook_input in ("auto", "dmatrix")
            self._for_estimator = EstimatorHook(self._estimator, settings.limits, is_auto)
            if not (hooks.reads or hooks.explain):
                self._for_estimator.widen_methods()

    def __str__(self) -> str:
        if self._to_dmatrix:
            return f"{_KINDS[self.kind]}: {self._reason}"
        if self._is_declared:
            return (
                f"the declared input, with numbers as {_KINDS['numpy' if self.kind == 'numpy' else 'tensor']}"
            )
        frame = f", or a DataFrame for {self._for_estimator.frames}" if self._for_estimator else ""
        return f"{_KINDS[self.kind]}{frame}: {self._reason}"

    def options(self, usual: Options) -> Options:
        options = self._for_estimator.options(usual) if self._for_estimator else usual
        if self._to_dmatrix and self._to_dmatrix.width and not (options.columns or self._is_declared):
            return options._replace(shape=(-1, self._to_dmatrix.width))
        return options

    def argument(self, given: Input) -> object:
        data = self._data(given)
        return self._to_dmatrix(data) if self._to_dmatrix else data

    def _data(self, given: Input) -> object:
        if given.origin == "user" or isinstance(given.value, Bytes):
            return given.value.data
        if self._for_estimator:
            return map_arrays(self._convert, self._for_estimator.argument(given))
        if isinstance(given.value, Text):
            return given.value.data
        if given.origin == "signature":
            return self._conformed(given)
        try:
            return map_arrays(
                self._convert, numeric(given.value, "float32" if given.origin == "untyped" else None)
            )
        except Misfit:
            if any(bytes in kinds for kinds in kinds_by_level([given.value.data])):  # no tensor holds bytes
                return given.value.data
            raise

    def _conformed(self, given: Input) -> object:
        if not isinstance(given.value, Table):
            return map_arrays(self._convert, given.value.data)
        if self._estimator and not self._estimator.reads_text:
            return self._estimator.to_frame(given.value)
        return self._model.to_native(given.value)

    def _convert(self, item: object) -> object:
        if not (isinstance(item, np.ndarray) and item.dtype.kind in "biufc"):
            return item
        if self.kind in ("numpy", "dmatrix") or not is_installed("torch"):
            return np.require(item, requirements=["C", "W"]).view(HookArray)
        from ...models.tensors import choose_device, to_tensor

        return to_tensor(item, choose_device(self._model.device))


def _decide(folder: Folder, model: Model, hooks: Hooks, settings: Settings) -> tuple[str, str]:
    if settings.hook_input != "auto":
        return settings.hook_input, "the setting hook_input says so"
    if not is_installed("torch"):
        usual = "numpy", "torch is not installed"
    else:
        usual = "tensor", "that is what the PyTorch container gives"
    if not hooks.predict_fn or hooks.reads or (program := folder.program()) is None:
        return usual
    if named := imported_by(program) & _HUGGING_FACE:
        return "object", f"the script imports {min(named)}"
    if huggingface.recognises(folder.path) or lora.has_adapter(folder.path):
        return "object", "the folder is a Hugging Face model"
    has_booster = any(is_xgboost(part, "Booster") for part in parts_of(model.native))
    if has_booster and needs_dmatrix(getattr(hooks.predict_fn, "function", None), model.native):
        return "dmatrix", "predict_fn uses its input as only a DMatrix can be used"
    imported = imported_through(program, folder.import_paths)
    if "torch" in imported:
        return usual
    if "sagemaker_containers" in imported:
        return "numpy", "the script imports sagemaker_containers and not torch"
    held = libraries_in(model.native)
    if estimator_in(model) or (held & _ESTIMATORS and "torch" not in held):
        return "numpy", "the model is an estimator, and the script does not import torch"
    return usual
