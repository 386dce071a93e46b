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
    return path.is_file() and bool(any(map(path.match, PATTERNS)) or pickled_class(path))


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
