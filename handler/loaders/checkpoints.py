"""Reading what `torch.save` or safetensors wrote, with no more copies of its tensors than are needed."""

import re
import sys
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import torch

from ..common.errors import LoadError
from . import kept
from .mapped import bytes_of, unmap_values

_CHECKPOINT_KEYS = ("state_dict", "model_state_dict", "model")
_OPTIMIZER = re.compile(r"optim(izer)?(_states?(_dict)?)?")  # often twice the size of the weights
_DICT = re.compile(rb"(?s)\x80.(\x95.{8})?(}|ccollections\nOrderedDict\n|\x8c\x0bcollections)")


class Checkpoint(NamedTuple):
    saved: Any
    """The weights, or a whole module."""
    rest: Mapping[Any, Any]
    """Whatever else the file holds."""
    is_mapped: bool = False
    """Its tensors are views of the file, which may be overwritten, so none may outlive the load."""


def read(path: Path) -> Checkpoint:
    if path.suffix == ".safetensors":
        return kept.take(_read_safetensors, path) or _map_safetensors(path)
    if not (pickle := _pickle_in(path)):
        return kept.read(_read_saved, path)
    if _DICT.match(pickle) and b"_forward_hooks" not in pickle:  # every pickled module has that attribute
        return kept.take(_read_saved, path) or _read_saved(path, mmap=True)._replace(is_mapped=True)
    # Unpickling a module needs the user's class, so only its storages can be read ahead.
    ahead = iter(kept.take(_read_storages, path) or ())

    def shared(storage: torch.UntypedStorage, _: str) -> torch.UntypedStorage:
        other = next(ahead, None)
        return other if other is not None and bytes_of(other).equal(bytes_of(storage)) else storage

    return _read_saved(path, shared)


def _map_safetensors(path: Path) -> Checkpoint:
    from safetensors import safe_open
    from safetensors.torch import load_file

    with safe_open(path, "pt") as file:
        return Checkpoint(load_file(path), file.metadata() or {}, is_mapped=True)


def _read_safetensors(path: Path) -> Checkpoint:
    weights, metadata, _ = _map_safetensors(path)
    return Checkpoint(unmap_values(weights), metadata)


def _read_saved(path: Path, map_location: Any = "cpu", mmap: bool = False) -> Checkpoint:
    saved = torch.load(str(path), map_location, weights_only=False, mmap=mmap)
    if isinstance(saved, Mapping):
        for key in _CHECKPOINT_KEYS:
            if isinstance(saved.get(key), (Mapping, torch.nn.Module)):
                names = [name for name in saved if name != key and not _OPTIMIZER.fullmatch(str(name))]
                return Checkpoint(saved[key], {name: saved[name] for name in names})
    elif not callable(saved) and not hasattr(saved, "predict"):
        raise LoadError(f"{path} holds a {type(saved).__name__}: expected a module or a state dict")
    return Checkpoint(saved, {})


def _pickle_in(path: Path) -> bytes:
    """The pickle in a zip file of torch's, if its tensors can be used just as they lie in the file."""
    with suppress(zipfile.BadZipFile, KeyError), path.open("rb") as file:
        if file.read(2) == b"PK":
            archive = zipfile.ZipFile(file)
            members = {each.filename.partition("/")[2]: each for each in archive.infolist()}
            order = archive.read(members["byteorder"]).decode() if "byteorder" in members else "little"
            pickle = archive.read(members["data.pkl"])
            is_packed = any(each.compress_type for each in members.values())
            if order == sys.byteorder and not is_packed and b"_rebuild_device_tensor" not in pickle:
                return pickle
    return b""


def _read_storages(path: Path) -> list[torch.UntypedStorage]:
    """In the order in which unpickling asks for them."""
    storages = {}
    with zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            if number := re.fullmatch(r"[^/]*/data/(\d+)", member.filename):
                content = torch.empty(member.file_size, dtype=torch.uint8)
                with archive.open(member) as file:
                    for part in content.split(2**20):
                        file.readinto(part.numpy())  # type: ignore[attr-defined]
                storages[int(number[1])] = content.untyped_storage()
    return [storages[number] for number in sorted(storages)]
