"""A folder in which timm has saved a model for the Hugging Face hub."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from ..media.timm import TimmModel
from . import huggingface, kept
from .adapters import adapt
from .base import Deployment
from .lora import refuse_other_adapters
from .pretrained import read_config

PATTERNS = ()


def recognises(path: Path) -> bool:
    if path.is_dir() and any(any(path.glob(pattern)) for pattern in huggingface.WEIGHTS):
        with suppress(ValueError, TypeError):  # the file is somebody else's
            keys = set(read_config(path / "config.json"))
            # Older versions wrote the keys of pretrained_cfg at the top.
            return "architecture" in keys and bool(keys & {"pretrained_cfg", "first_conv"})
    return False


def load(path: Path, deployment: Deployment) -> TimmModel:
    refuse_other_adapters(path, deployment)
    inner = adapt(kept.read(_read_network, path), deployment.device)
    model = TimmModel(inner, has_own_transform=deployment.settings.image is None)
    model.loader = "timm"
    return model


def _read_network(path: Path) -> Any:
    import timm

    return timm.create_model(f"local-dir:{path}", pretrained=True)
