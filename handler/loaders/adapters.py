"""Which adapter calls an object. One that needs a framework is imported only for that framework's object."""

import sys
from contextlib import suppress
from typing import Any

from ..media.huggingface.locations import refuse_locations
from ..models.base import Device, Model
from ..models.classifier import EstimatorClassifier
from ..models.estimators.boosted import CatBoost, LightGBM, LightGBMBooster, XGBoost
from ..models.estimators.boosted_classifiers import WrappedClassifier
from ..models.estimators.boosters import library_of
from ..models.estimators.estimator import Estimator, is_estimator
from ..models.estimators.features import first_step
from ..models.estimators.statsmodels import Regression, is_regression
from ..models.huggingface.texts import TextPipeline
from ..models.networks.onnx import Session
from ..models.networks.saved_model import SavedModel
from ..models.plans.estimator import PlannedEstimator
from ..models.wrappers.mlflow import PYFUNC, MLflowModel, PyFunc, flavor_inside
from ..models.wrappers.mlmodel import MLmodel


def adapt(native: Any, device: Device) -> Model:
    """The adapter for a loaded object. Classes are matched by name, so that no framework is imported."""
    classes = {(kind.__module__.partition(".")[0], kind.__name__) for kind in type(native).__mro__}
    is_exported = ("torch", "GraphModule") in classes and hasattr(native, "range_constraints")
    if is_exported or ("torch", "ExportedProgram") in classes:
        from ..models.networks.exported import Exported

        return Exported(native, device)
    if "torch" in sys.modules and all(hasattr(native, name) for name in ("to", "eval", "__call__")):
        from ..models.networks.module import Module

        return Module(native, device)
    if ("onnxruntime", "InferenceSession") in classes:
        return Session(native, device)
    is_saved_model = ("tensorflow", "Trackable") in classes and hasattr(native, "signatures")
    if is_saved_model and not callable(native) and not hasattr(native, "predict"):
        return SavedModel(native, device)
    if ("transformers", "Pipeline") in classes:
        return TextPipeline(native, device)
    if ("mlflow", "PyFuncModel") in classes:
        return adapt_inner(native, device) or MLflowModel(
            adapt_pyfunc(native, device), MLmodel(native.metadata.to_dict()), PYFUNC
        )
    if is_regression(native):
        return Regression(native, device)
    if is_estimator(native) or classes & {("xgboost", "Booster"), ("lightgbm", "Booster")}:
        return adapt_estimator(native, device)
    return Model(native, device)


def adapt_pyfunc(pyfunc: Any, device: Device) -> PyFunc:
    flavor = flavor_inside(pyfunc.metadata.flavors)
    if flavor in ("sklearn", "xgboost", "lightgbm", "catboost"):
        with suppress(Exception):  # older versions do not expose the raw model, but can still predict
            return PyFunc(pyfunc, device, adapt_estimator(pyfunc.get_raw_model(), device))
    if flavor == "transformers" and hasattr(pyfunc, "get_raw_model"):
        refuse_locations(pyfunc.get_raw_model())
    return PyFunc(pyfunc, device)


def adapt_inner(pyfunc: Any, device: Device) -> Model | None:
    """The estimator inside, to which MLflow's wrapper gives neither categories nor columns in order."""
    flavors = pyfunc.metadata.flavors
    flavor = flavor_inside(flavors)
    if flavor not in ("xgboost", "lightgbm", "catboost", "sklearn") or not hasattr(pyfunc, "get_raw_model"):
        return None
    if flavor in ("xgboost", "sklearn") and pyfunc.metadata.get_params_schema():  # the wrapper passes them on
        return None
    inner = adapt_estimator(pyfunc.get_raw_model(), device, flavors[PYFUNC].get("predict_fn"))
    model = MLflowModel(inner, MLmodel(pyfunc.metadata.to_dict()), flavor)
    model.native = pyfunc  # hooks expect the pyfunc model
    return model


def adapt_estimator(native: Any, device: Device, method: str | None = None) -> Estimator:
    kind: type[Estimator] = PlannedEstimator
    if library_of(native) == "xgboost":
        kind = XGBoost
    elif library_of(native) == "lightgbm":
        kind = LightGBM if is_estimator(native) else LightGBMBooster
    elif library_of(first_step(native)) == "catboost":
        kind = CatBoost
    model = kind(native, device, method)
    if isinstance(model.classifier, EstimatorClassifier) and library_of(model.classifier.final):
        model.classifier = WrappedClassifier(native)
    return model
