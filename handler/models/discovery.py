"""Which file in a folder is the model, and which loader reads it."""

import sys
from typing import Any

from ..errors import LoadError, loading
from ..folder import Folder
from .base import Model


def load_model(folder: Folder, device: Any) -> Model:
    named = folder.manifest.get("serializedFile", "model.pt")
    candidates = sorted(path for path in folder.path.iterdir() if path.suffix in (".pt", ".pth"))
    candidates = [path for path in candidates if path.name == named] or candidates
    if len(candidates) != 1:
        found = ", ".join(path.name for path in candidates) or "neither"
        raise LoadError(f"expected one .pt or .pth file in {folder.path}, or a model_fn; found {found}")
    with loading(f"loading {candidates[0]}"):
        from . import torchscript

        return torchscript.load(candidates[0], device)


def adapt(native: Any, device: Any) -> Model:
    """The way to call an object that a hook loaded."""
    if "torch" in sys.modules and all(hasattr(native, name) for name in ("to", "eval", "__call__")):
        from .module import Module

        return Module(native, device)
    return Model(native, device)
