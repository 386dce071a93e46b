"""What `torch.save` or safetensors wrote: weights for a class, or a whole module."""

import copy
import pkgutil
from collections.abc import Mapping
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch

from ...serializers.errors import last_line
from ..common.errors import LoadError, loading
from ..config.folder import Folder
from ..config.settings import Settings
from ..models.base import Model
from ..usercode.import_scope import import_file
from . import checkpoints
from .adapters import adapt
from .arguments import trained_arguments
from .base import Deployment
from .weights import fill, one_at_a_time

_WRAPPER_PREFIXES = ("module.", "_orig_mod.")  # left by DataParallel and torch.compile
_SETTING = "set handler.model_class in model-config.yaml to module:Class"


def load(path: Path, deployment: Deployment) -> Model:
    folder, settings, device, hooks, *_ = deployment
    saved, rest, is_mapped = checkpoints.read(path)
    steps = [name for name, each in rest.items() if _holds_fitted(each)]
    if steps and not (hooks.reads or hooks.predicts):
        raise LoadError(f"{path.name} holds {steps[0]} beside the model: apply it in a predict_fn")
    if isinstance(saved, Mapping):
        with nullcontext() if is_mapped else one_at_a_time(path):
            module = _new_module(path, rest, folder, settings)
            _fill(module, path, saved, is_mapped)
        loader = "safetensors" if path.suffix == ".safetensors" else "state_dict"
    else:
        module, loader = saved, "pickled module"
    model = adapt(module, device)
    if isinstance(module, torch.nn.Module):
        model.prepare()  # so that a predict_fn also gets it on the device and in eval mode
    model.loader = loader
    return model


def _holds_fitted(value: object, depth: int = 3) -> bool:
    """Whether it is an estimator of scikit-learn's, such as a scaler, or a collection with one."""
    if depth and isinstance(value, (Mapping, list, tuple)):
        parts = value.values() if isinstance(value, Mapping) else value
        return any(_holds_fitted(each, depth - 1) for each in parts)
    return hasattr(value, "n_features_in_")


def _without_prefixes(weights: Mapping[str, Any], module: torch.nn.Module) -> Mapping[str, Any]:
    expected = module.state_dict().keys()
    for prefix in _WRAPPER_PREFIXES:
        if weights.keys() != expected and all(str(name).startswith(prefix) for name in weights):
            weights = {name.removeprefix(prefix): value for name, value in weights.items()}
    return weights


def _fill(module: torch.nn.Module, path: Path, weights: Mapping[str, Any], is_mapped: bool) -> None:
    try:
        if path.suffix == ".safetensors":
            fill(module, weights, is_mapped, partial(_load_with_ties, module, path))
        else:
            load_all = partial(module.load_state_dict, strict=True)
            fill(module, _without_prefixes(weights, module), is_mapped, load_all)
    except RuntimeError as error:
        raise LoadError(
            f"{path.name} does not fit {type(module).__name__}: {last_line(error)} "
            f"If that is the wrong class, {_SETTING}"
        ) from error


def _load_with_ties(module: torch.nn.Module, path: Path, weights: Mapping[str, Any]) -> None:
    """safetensors knows which tied names a file may omit. It only maps the file, and `weights` are used."""
    from safetensors.torch import load_model

    stand_in: Any = SimpleNamespace(
        state_dict=module.state_dict,
        load_state_dict=lambda _, strict: module.load_state_dict(weights, strict=strict),
    )
    try:
        load_model(stand_in, path, strict=True)
    except RuntimeError as error:
        raise RuntimeError(str(error).replace(SimpleNamespace.__name__, type(module).__name__)) from error


def _new_module(
    path: Path, checkpoint: Mapping[Any, Any], folder: Folder, settings: Settings
) -> torch.nn.Module:
    if settings.model_class:
        with loading(f"importing model_class {settings.model_class}"):
            kind = pkgutil.resolve_name(settings.model_class)
    else:
        kind = _only_class(path, folder)
    name = getattr(kind, "__name__", settings.model_class)
    arguments = copy.deepcopy(trained_arguments(kind, checkpoint, path))  # no tensor may stay mapped
    try:
        module = kind(**arguments)
    except TypeError as error:
        raise LoadError(
            f"cannot call {name}({', '.join(arguments)}): {last_line(error)}. "
            "Give its arguments defaults, or write a model_fn"
        ) from error
    if not isinstance(module, torch.nn.Module):
        raise LoadError(f"{name}() gave a {type(module).__name__}: expected a torch.nn.Module")
    return module


def _only_class(path: Path, folder: Folder) -> type:
    names = filter(None, (folder.manifest.get("modelFile"), "model.py", "code/model.py"))
    file = next((folder.path / name for name in names if (folder.path / name).is_file()), None)
    if file is None:
        raise LoadError(f"{path.name} holds only weights: put their class in model.py, or {_SETTING}")
    source = import_file(file)
    classes = {
        kind
        for kind in vars(source).values()
        if isinstance(kind, type) and issubclass(kind, torch.nn.Module) and kind.__module__ == source.__name__
    }
    if len(classes) != 1:
        found = ", ".join(sorted(kind.__name__ for kind in classes)) or "none"
        raise LoadError(f"expected one torch.nn.Module class in {file.name}, found {found}: {_SETTING}")
    return classes.pop()
