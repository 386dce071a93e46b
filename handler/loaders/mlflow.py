"""An MLflow folder. The sklearn and pytorch flavors load without MLflow, which takes seconds to import."""

import importlib
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..common.errors import LoadError
from ..config.environment import export_default
from ..config.folder import Folder
from ..config.settings import Settings
from ..models.base import Device, Model
from ..models.wrappers.mlflow import PYFUNC, MLflowModel, flavor_inside
from ..models.wrappers.mlmodel import MLmodel
from . import kept, pytorch, skops
from .adapters import adapt, adapt_estimator, adapt_inner, adapt_pyfunc
from .base import Deployment
from .lora import adapters_in, require_peft
from .packages import explaining_failure
from .pickled import unpickle

PATTERNS = ("MLmodel", "*/MLmodel")
# These flavors run none of the user's code, and their models own no threads.
_FORKABLE = ("xgboost", "lightgbm", "catboost", "statsmodels", "transformers", "sentence_transformers")


def recognises(path: Path) -> bool:
    return (path / "MLmodel").is_file()


def load(path: Path, deployment: Deployment) -> Model:
    return load_flavor(path, None, deployment.device)


def load_flavor(path: Path, flavor: str | None, device: Device) -> Model:
    """The model in the folder `path`. With no `flavor`, it answers as its `python_function` flavor would."""
    with explaining_failure(path / "MLmodel"):
        import yaml

        described = MLmodel(yaml.safe_load((path / "MLmodel").read_bytes()))
        flavors = described.flavors
        is_default = flavor in (None, "", "pyfunc", PYFUNC)
        flavor = _default_flavor(flavors) if is_default else str(flavor)
        if flavor not in flavors:
            found = ", ".join(flavors) or "none"
            raise LoadError(f"{path / 'MLmodel'} has no {flavor} flavor: it has {found}")
        if (code := flavors[flavor].get("code")) and str(path / code) not in sys.path:
            sys.path.insert(0, str(path / code))
        if flavors.keys() & {"transformers", "sentence_transformers"}:
            for adapter in adapters_in(path):
                require_peft(adapter)
        inner: Model
        if flavor == "sklearn":
            method = flavors.get(PYFUNC, {}).get("predict_fn") if is_default else None
            inner = adapt_estimator(_read_estimator(path, flavors[flavor]), device, method)
        elif flavor == "pytorch":
            data = path / flavors[flavor]["model_data"]
            file = data / "model.pth" if (data / "model.pth").is_file() else data / "model.pt2"
            inner = pytorch.load(file, Deployment(Folder(path, {}), Settings(), device))
        elif flavor == PYFUNC:
            inner = adapt_pyfunc(_load_with_mlflow(path, "pyfunc", flavors), device)
        else:
            inner = adapt(_load_with_mlflow(path, flavor, flavors), device)
        unwrapped = adapt_inner(inner.native, device) if flavor == PYFUNC else None
        model = unwrapped or MLflowModel(inner, described, flavor)
        model.loader, model.example = f"mlflow ({flavor})", described.example(path)
    return model


def _default_flavor(flavors: dict[str, Any]) -> str:
    if PYFUNC not in flavors:
        return next(iter(flavors), PYFUNC)
    own = flavor_inside(flavors)
    return own if own in ("sklearn", "pytorch") and own in flavors else PYFUNC


def _read_estimator(path: Path, config: dict[str, Any]) -> Any:
    file = path / config["pickled_model"]
    if config.get("serialization_format") != "skops":
        return kept.read(unpickle, file)
    return kept.read(skops.read, file, config.get("skops_trusted_types"))


def _load_with_mlflow(path: Path, flavor: str, flavors: dict[str, Any]) -> Any:
    inside = flavors[PYFUNC].get("loader_module") if flavor == "pyfunc" else f"mlflow.{flavor}"
    has_code = any(each.get("code") for each in flavors.values())
    if has_code or inside not in [f"mlflow.{each}" for each in _FORKABLE]:
        kept.leave_to_workers()
    return kept.read(_read_with_mlflow, path, flavor, "transformers" in str(inside))


def _read_with_mlflow(path: Path, flavor: str, maps_weights: bool) -> Any:
    export_default("MLFLOW_DISABLE_TELEMETRY", "true")
    importlib.import_module("mlflow")
    native = importlib.import_module(f"mlflow.{flavor}").load_model(str(path))
    if maps_weights:
        from .mapped import unmap_module

        with suppress(AttributeError, NotImplementedError):  # older versions do not expose the raw model
            raw = native.get_raw_model() if flavor == "pyfunc" else native
            unmap_module(getattr(raw, "model", raw))
    return native
