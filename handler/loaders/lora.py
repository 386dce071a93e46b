"""A PEFT adapter, such as a LoRA, beside its base weights. transformers skips one in silence."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ...serializers.base import is_installed
from ...serializers.errors import quote_all
from ..common.errors import LoadError
from .base import Deployment

_CONFIG, _WEIGHTS = "adapter_config.json", ("adapter_model.safetensors", "adapter_model.bin")
_CHECKPOINT = re.compile(r"checkpoint-\d+")
_MERGE = "save the model after merge_and_unload(), without the adapter's files"


def has_adapter(path: Path) -> bool:
    return any((path / name).is_file() for name in (_CONFIG, *_WEIGHTS))


def adapters_in(root: Path) -> list[Path]:
    """The folders that hold an adapter, apart from a trainer's checkpoints."""
    found = filter(has_adapter, sorted([root, *root.glob("*"), *root.glob("*/**/*")]))  # `*` follows links
    return [each for each in found if not any(map(_CHECKPOINT.fullmatch, each.relative_to(root).parts))]


def require_peft(adapter: Path) -> None:
    if not is_installed("peft"):
        raise LoadError(f"{adapter} has an adapter, which needs the package peft: install it, or {_MERGE}")


def refuse_other_adapters(path: Path, deployment: Deployment) -> None:
    """Refuse an adapter in another folder, which may belong to these weights, unless `model_file` is set."""
    others = [each for each in adapters_in(deployment.folder.path) if each != path]
    if others and not deployment.settings.model_file:
        raise LoadError(
            f"the adapter in {others[0]} would be ignored: move its files into {path}, or {_MERGE}, "
            "or name the model to serve without it in handler.model_file"
        )


@contextmanager
def without_adapter(path: Path) -> Iterator[Path]:
    """The base model alone. Beside an adapter, transformers does not report the weights that it lacks."""
    if not has_adapter(path):
        yield path
        return
    require_peft(path)
    with TemporaryDirectory() as base:
        for file in path.iterdir():
            if file.name not in (_CONFIG, *_WEIGHTS):
                Path(base, file.name).symlink_to(file.absolute())
        yield Path(base)


def apply_adapter(network: Any, path: Path) -> list[str]:
    """Returns the names of the adapter's weights, once all of them are seen to be in the network."""
    import torch
    from safetensors.torch import load_file

    safe, pickled = (path / name for name in _WEIGHTS)
    if not ((path / _CONFIG).is_file() and (safe.is_file() or pickled.is_file())):
        raise LoadError(f"{path} has only part of an adapter: expected {_CONFIG} and {_WEIGHTS[0]}")
    network.load_adapter(str(path))
    network.eval()
    saved = load_file(safe) if safe.is_file() else torch.load(pickled, "cpu", weights_only=True)
    # Weights are compared by value, since both libraries rename them as they load.
    loaded = list(network.state_dict().values())
    lost = [
        name
        for name, weight in saved.items()
        if not any(each.shape == weight.shape and each.equal(weight.to(each)) for each in loaded)
    ]
    if lost:
        kind = type(network).__name__
        raise LoadError(f"a {kind} has no place for {quote_all(lost, 3)} of the adapter in {path}: {_MERGE}")
    return list(saved)
