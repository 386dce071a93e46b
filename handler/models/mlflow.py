"""An MLflow model. The sklearn and pytorch flavors load without MLflow, which takes seconds to import."""

import importlib
import os
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ...serializers.errors import RequestError, last_line
from ...serializers.table import Table
from ..errors import LoadError
from ..folder import Folder
from ..settings import Settings
from ..signatures import Signature
from .base import Input, Model
from .discovery import adapt, adapt_estimator, load_path
from .mlmodel import MLmodel
from .packages import reading
from .pickled import unpickle

_PYFUNC = "python_function"


def load(path: Path, folder: Folder, settings: Settings, device: Any) -> Model:
    return load_flavor(path, None, device)


def load_flavor(path: Path, flavor: str | None, device: Any) -> Model:
    """The model in the folder `path`. With no `flavor`, it answers as its `python_function` flavor would."""
    with reading(path / "MLmodel"):
        import yaml

        described = MLmodel(yaml.safe_load((path / "MLmodel").read_bytes()))
        flavors = described.flavors
        is_default = flavor in (None, "", "pyfunc", _PYFUNC)
        flavor = _default_flavor(flavors) if is_default else str(flavor)
        if flavor not in flavors:
            found = ", ".join(flavors) or "none"
            raise LoadError(f"{path / 'MLmodel'} has no {flavor} flavor: it has {found}")
        if (code := flavors[flavor].get("code")) and str(path / code) not in sys.path:
            sys.path.insert(0, str(path / code))
        if flavor == "sklearn":
            method = flavors.get(_PYFUNC, {}).get("predict_fn") if is_default else None
            inner = adapt_estimator(_read_estimator(path, flavors[flavor]), device, method)
        elif flavor == "pytorch":
            data = path / flavors[flavor]["model_data"]
            file = data / "model.pth" if (data / "model.pth").is_file() else data / "model.pt2"
            inner = load_path(file, Folder(path, {}), Settings(), device)
        elif flavor == _PYFUNC:
            inner = _PyFunc(_import_mlflow("pyfunc").load_model(str(path)), device)
        else:
            inner = adapt(_import_mlflow(flavor).load_model(str(path)), device)
        model = Logged(inner, described, flavor)
        model.loader, model.example = f"mlflow ({flavor})", described.example(path)
    return model


def adapt_pyfunc(native: Any, device: Any) -> Model:
    return Logged(_PyFunc(native, device), MLmodel(native.metadata.to_dict()), _PYFUNC)


def _default_flavor(flavors: dict[str, Any]) -> str:
    if _PYFUNC not in flavors:
        return next(iter(flavors), _PYFUNC)
    own = flavors[_PYFUNC].get("loader_module", "").removeprefix("mlflow.")
    return own if own in ("sklearn", "pytorch") and own in flavors else _PYFUNC


def _read_estimator(path: Path, config: dict[str, Any]) -> Any:
    file = path / config["pickled_model"]
    if config.get("serialization_format") != "skops":
        return unpickle(file)
    import skops.io

    return skops.io.load(file, trusted=config.get("skops_trusted_types"))


def _import_mlflow(flavor: str) -> Any:
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    importlib.import_module("mlflow")
    return importlib.import_module(f"mlflow.{flavor}")


class Logged(Model):
    """A flavor's model, with the signature and the parameters that were logged beside it."""

    def __init__(self, inner: Model, described: MLmodel, flavor: str) -> None:
        super().__init__(inner.native, inner.device)
        self._inner, self._described, self._flavor = inner, described, flavor
        self.signature = inner.refine(described.signature())
        self.wants = inner.wants

    def expect(self, signature: Signature | None) -> None:
        self._inner.expect(signature)

    def prepare(self) -> None:
        self._inner.prepare()

    def predict(self, given: Input) -> Any:
        params = self._described.parameters(given.params)
        if self._flavor == _PYFUNC:  # it fills the defaults by itself
            params = {name: params[name] for name in given.params}
        elif self._flavor != "pytorch":  # MLflow checks them, but does not pass them on
            params = {}
        value = self._arrange(given.value) if given.origin == "signature" else given.value
        return self._inner.predict(replace(given, value=value, params=params))

    def _arrange(self, value: Any) -> Any:
        """As MLflow hands it to the flavor."""
        if self._described.has_unnamed_columns:
            if isinstance(value, Table):
                value = Table(value.columns)
            elif isinstance(value, np.ndarray) and value.ndim == 1 and self._flavor == _PYFUNC:
                value = Table([value])
        return value.to_matrix("float32") if self._flavor == "pytorch" and isinstance(value, Table) else value


class _PyFunc(Model):
    def predict(self, given: Input) -> Any:
        value = given.value
        # Objects may be nested input, which only MLflow's schema can arrange.
        is_nested = isinstance(value, dict) or (isinstance(value, list) and self._has_schema)
        if given.origin != "user" and not is_nested:
            value = self.to_native(value)
        try:
            return self.native.predict(value, params=dict(given.params) or None)
        except Exception as error:
            if type(error).__name__ != "MlflowException" or "Failed to enforce schema" not in str(error):
                raise
            problem = last_line(ValueError(str(error).rpartition("Error: ")[2]))
            raise RequestError(
                f"the model's schema refused the input: {problem}", type="model.refused"
            ) from None

    @property
    def _has_schema(self) -> bool:
        return self.native.metadata.signature is not None
