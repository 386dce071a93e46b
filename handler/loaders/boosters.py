"""The files of XGBoost, LightGBM and CatBoost, which are known by their first bytes and not by name."""

import json
import re
from pathlib import Path
from typing import Any

from ...serializers.errors import last_line
from ..common.errors import LoadError
from ..models.base import Model
from . import kept
from .adapters import adapt
from .base import Deployment
from .pickled import unpickle

PATTERNS = ("*.ubj", "*.bst", "*.cbm", "xgboost-model")
XGBOOST_CLASSES = {"classifier": "XGBClassifier", "regressor": "XGBRegressor", "ranker": "XGBRanker"}

_BEGINNINGS = {
    # JSON or UBJSON. The output of save_config begins with "learner" too, but has no attributes.
    "xgboost": rb'(?s)\s*\{\s*"learner"\s*:\s*\{\s*"attributes"|\{[iUIlL].{0,7}\x07learner\{.{2,9}attributes',
    "lightgbm": rb"tree\r?\nversion=v\d",
    "catboost": rb"CBM1",
    "pickled": rb"\x80[\x02-\x05]|ccopy_reg\n",
}


def recognises(path: Path) -> bool:
    return path.is_file() and (any(map(path.match, PATTERNS)) or kind_of(path) not in (None, "pickled"))


def load(path: Path, deployment: Deployment) -> Model:
    kind = kind_of(path) or ("catboost" if path.suffix == ".cbm" else "xgboost")
    read = {"xgboost": _xgboost, "lightgbm": _lightgbm, "catboost": _catboost, "pickled": unpickle}[kind]
    model = adapt(kept.read(read, path), deployment.device)
    model.loader = kind
    return model


def kind_of(path: Path) -> str | None:
    try:
        with path.open("rb") as file:
            start = file.read(128)
    except PermissionError:
        return None
    return next((kind for kind, pattern in _BEGINNINGS.items() if re.match(pattern, start)), None)


def _xgboost(path: Path) -> Any:
    """Load it as the class that saved it, since a wrapper gives labels and stops at the best iteration."""
    import xgboost

    content = bytearray(path.read_bytes())  # given a path, XGBoost would go by its suffix
    # XGBoost would read past the end of UBJSON, and take what lies there for a length to allocate.
    if re.match(rb"\{[iUIlL]", content) and not re.search(rb"(?s)\x07version\[.*\}\Z", content[-64:]):
        raise LoadError(f"{path} is cut short: expected it to end with XGBoost's version")
    try:
        booster = xgboost.Booster(model_file=content)
    except xgboost.core.XGBoostError as error:
        if content.lstrip().startswith(b"{"):
            raise
        raise LoadError(
            f"{path} is neither JSON nor UBJSON, and XGBoost {xgboost.__version__} cannot read it. If it is "
            f"in the old binary format, save it as .ubj with XGBoost 3.0 or earlier ({last_line(error)})"
        ) from error
    saved_by = json.loads(booster.attr("scikit_learn") or "{}")
    if name := XGBOOST_CLASSES.get(saved_by.get("_estimator_type")):
        import sklearn  # noqa: F401  (so that its absence is explained)

        wrapper = getattr(xgboost, name)()
        wrapper.load_model(content)
        return wrapper
    return booster


def _lightgbm(path: Path) -> Any:
    import lightgbm

    text = path.read_text("utf-8")  # this turns CRLF into LF, which the recorded tree sizes assume
    if "\nend of trees" not in text:  # LightGBM would read past the end, and take the process down
        raise LoadError(f"{path} is cut short: expected the line 'end of trees'")
    return lightgbm.Booster(model_str=text)


def _catboost(path: Path) -> Any:
    """The file does not say which class saved it, but only a classifier has classes."""
    import catboost

    model = catboost.CatBoost().load_model(str(path))
    is_classifier = len(model.classes_) or "CrossEntropy" in model.get_all_params().get("loss_function", "")
    kind = catboost.CatBoostClassifier if is_classifier else catboost.CatBoostRegressor
    return kind().load_model(str(path))
