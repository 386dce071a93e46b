"""TorchScript."""

from pathlib import Path
from typing import Any

import torch

from .module import Module
from .tensors import default_device


def load(path: Path, device: Any) -> Module:
    return Module(torch.jit.load(path, map_location=device or default_device()), device)
