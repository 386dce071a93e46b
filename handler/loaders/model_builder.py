"""An artifact of the SageMaker SDK's ModelBuilder: the four things that its serve.pkl may hold."""

import importlib
import json
from pathlib import Path
from typing import Any

from ..common.errors import LoadError, loading
from ..config.folder import Folder
from ..models.base import Device, Model
from ..models.wrappers.model_builder import BuilderModel
from . import kept
from .adapters import adapt
from .base import Deployment
from .boosters import XGBOOST_CLASSES
from .mlflow import load_flavor
from .serve_pkl import unpickling
from .serve_pkl.unpickling import SchemaBuilder


def is_artifact(folder: Folder) -> bool:
    return _find(folder) is not None


def load(deployment: Deployment) -> Model:
    kept.leave_to_workers()  # serve.pkl holds the user's code
    folder, _, device, *_ = deployment
    path = _find(folder) or folder.path / "code" / "serve.pkl"
    with loading(f"loading {path}"):
        match unpickling.read(path, folder.environment):
            case SchemaBuilder() as schema:
                return BuilderModel("MLflow", _load_mlflow(folder, device), schema)
            case ("xgboost", SchemaBuilder() as schema):
                booster = _load_xgboost(path.with_name("model.json"), folder.environment.model_class_name)
                return BuilderModel("XGBoost", adapt(booster, device), schema)
            case (spec, schema) if hasattr(spec, "load") and hasattr(spec, "invoke"):
                return BuilderModel("InferenceSpec", Model(_LoadedSpec(spec, folder.path), device), schema)
            case (native, SchemaBuilder() as schema) if callable(native) or hasattr(native, "predict"):
                return BuilderModel("model", adapt(native, device), schema)
            case other:
                parts = other if isinstance(other, tuple) else [other]
                raise LoadError(
                    f"{path}: expected a SchemaBuilder, alone or after a model or an InferenceSpec, "
                    f"found {', '.join(type(part).__name__ for part in parts)}"
                )


def _find(folder: Folder) -> Path | None:
    """The path of serve.pkl. The stock archiver moves it to the root, where metadata.json identifies it."""
    usual, flattened = folder.path / "code" / "serve.pkl", folder.path / "serve.pkl"
    if usual.is_file():
        return usual
    return flattened if flattened.is_file() and flattened.with_name("metadata.json").is_file() else None


class _LoadedSpec:
    def __init__(self, spec: Any, model_dir: Path) -> None:
        self.spec = spec
        with loading(f"{type(spec).__name__}.load"):
            self.model = spec.load(str(model_dir))

    def __call__(self, data: object) -> object:
        prediction = self.spec.invoke(self._through("preprocess", data), model=self.model)
        return self._through("postprocess", prediction)

    def _through(self, method: str, value: object) -> object:
        result = getattr(self.spec, method)(value) if hasattr(self.spec, method) else None
        return value if result is None else result


def _load_mlflow(folder: Folder, device: Device) -> Model:
    if not (folder.path / "MLmodel").is_file():
        raise LoadError(f"serve.pkl holds no model, so expected an MLmodel file in {folder.path}")
    return load_flavor(folder.path, folder.environment.mlflow_flavor or None, device)


def _load_xgboost(path: Path, class_name: str) -> Any:
    try:
        importlib.import_module("xgboost")
    except ModuleNotFoundError as error:
        raise LoadError("the model needs xgboost: list it in code/requirements.txt") from error
    module, _, name = (class_name or _saved_class(path)).rpartition(".")
    native = getattr(importlib.import_module(module), name)()
    native.load_model(str(path))
    return native


def _saved_class(path: Path) -> str:
    """The class that the file records, for an endpoint that does not set MODEL_CLASS_NAME."""
    attributes = json.loads(path.read_bytes())["learner"].get("attributes", {})
    if "scikit_learn" not in attributes:
        return "xgboost.Booster"
    kind = json.loads(attributes["scikit_learn"]).get("_estimator_type")
    if kind not in XGBOOST_CLASSES:
        raise LoadError(f"{path} does not say which class saved it: set MODEL_CLASS_NAME")
    return f"xgboost.{XGBOOST_CLASSES[kind]}"
