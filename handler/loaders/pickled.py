"""An estimator or a callable, saved by pickle, cloudpickle or joblib."""

import pickle
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np  # noqa: F401  (statsmodels evaluates a formula's `np.log` in the module that unpickles it)

from ..models.base import Model
from . import kept
from .adapters import adapt
from .base import Deployment
from .pickle_contents import pickled_class

PATTERNS = ("*.pkl", "*.pickle", "*.joblib", "*.cloudpickle")


def recognises(path: Path) -> bool:
    return path.is_file() and (any(map(path.match, PATTERNS)) or is_pickled_model(path))


def is_pickled_model(path: Path) -> bool:
    """By content, except under LZ4, which the standard library cannot unpack."""
    return any(path.match(f"{pattern}.lz4") for pattern in PATTERNS) or bool(pickled_class(path))


def load(path: Path, deployment: Deployment) -> Model:
    model = adapt(kept.read(unpickle, path), deployment.device)
    model.loader = "pickled"
    return model


def unpickle(path: Path) -> Any:
    """Load with pickle, which is faster, or with joblib if the file is in its format, whatever its name."""
    with path.open("rb") as file:
        if file.peek(1)[:1] == pickle.PROTO:
            with suppress(_NeedsJoblib):
                return _PlainUnpickler(file).load()
    import joblib

    return joblib.load(path)


class _NeedsJoblib(Exception):
    pass


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> object:
        if module.startswith("joblib.numpy_pickle"):
            raise _NeedsJoblib
        return super().find_class(module, name)
