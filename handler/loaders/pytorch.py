"""The files that torch writes: TorchScript, exported programs, whole modules and weights."""

import zipfile
from pathlib import Path
from typing import Any

from ..models.base import Model
from . import kept
from .base import Deployment

PATTERNS = ("*.pt", "*.pth", "*.safetensors", "*.pt2")

# torch writes zip files under any name, so one of their members tells them apart. The first match wins.
_KIND_BY_MEMBER = {
    "constants.pkl": "torchscript",
    "archive_format": "exported",
    "serialized_exported_program.json": "exported",
    "data.pkl": "saved",
}
_OLD_MAGIC = bytes.fromhex("6cfc9c46f9206aa85019")  # before version 1.6, torch wrote no zip files


def recognises(path: Path) -> bool:
    return path.is_file() and (any(map(path.match, (*PATTERNS, "*.bin"))) or is_torch_file(path))


def is_torch_file(path: Path) -> bool:
    with path.open("rb") as file:
        return _OLD_MAGIC in file.read(32) or bool(kind_of(path))


def load(path: Path, deployment: Deployment) -> Model:
    import torch

    from ..models.networks.exported import Exported
    from ..models.networks.module import Module
    from ..models.networks.training_mode import require_eval_mode
    from ..models.tensors import default_device
    from . import state_dict

    kind = kind_of(path) or ("exported" if path.suffix == ".pt2" else "saved")
    device = deployment.device or default_device()
    if kind == "saved":
        return state_dict.load(path, deployment)
    if kind == "torchscript":
        model = Module(kept.read(torch.jit.load, path, device), device)
    else:
        model = Exported(kept.read(_read_exported, path, device), device)
    require_eval_mode(model.native)  # checked here, since it applies with a predict_fn too
    model.loader = kind
    return model


def _read_exported(path: Path, device: Any) -> Any:
    import torch

    from ..models.networks.exported import module_on

    with path.open("rb") as file:  # given a path, torch insists on the suffix .pt2
        return module_on(torch.export.load(file), device)


def kind_of(path: Path) -> str | None:
    try:
        with path.open("rb") as file:
            if file.read(2) != b"PK":  # zipfile would also find an archive that a pickle holds
                return None
            members = {name.split("/", 1)[-1] for name in zipfile.ZipFile(file).namelist()}
    except (zipfile.BadZipFile, IsADirectoryError):
        return None
    return next((kind for member, kind in _KIND_BY_MEMBER.items() if member in members), None)
