"""TorchScript."""

from pathlib import Path
from typing import Any

import torch

from ..folder import Folder
from ..settings import Settings
from .module import Module
from .tensors import default_device


def load(path: Path, folder: Folder, settings: Settings, device: Any) -> Module:
    model = Module(torch.jit.load(path, map_location=device or default_device()), device)
    model.loader = "torchscript"
    return model
