"""`load_state_dict`, with the same result and without a lasting or a needless second copy of the weights."""

import copy
import ctypes
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch

from .mapped import MappedFiles, bytes_of, is_dense, unmap_values

_LOADING_METHODS = ("load_state_dict", "_load_from_state_dict", "set_extra_state")
_LONGEST_WAIT_SECONDS = 20


def fill(module: torch.nn.Module, weights: Any, is_mapped: bool, load: Callable[[Any], object]) -> None:
    """Call `load`, which passes its argument to `module.load_state_dict`. This uses up `weights`."""
    if not is_mapped:
        users = {name: _users(each) for name, each in weights.items() if is_dense(each)}
        load(_aliases(weights))
        # A tensor with more users than before has been kept by a hook.
        _share(module, {name: weights[name] for name in users if _users(weights[name]) == users[name]})
    elif _only_copies(module):
        _copy_from_file(module, weights)
        load(weights)
    else:  # its own code may keep a tensor, or write to one
        load(unmap_values(weights))


def _aliases(weights: Any) -> Any:
    """The same state dict, with new tensors over the same memory."""
    aliases = copy.copy(weights)
    aliases.update({name: copy.copy(each) for name, each in weights.items() if is_dense(each)})
    return aliases


def _tensors(module: torch.nn.Module) -> Iterator[tuple[str, torch.Tensor]]:
    """In the order of `load_state_dict`, and under each of their names."""
    for prefix, part in module.named_modules(remove_duplicate=False):
        yield from part.named_parameters(prefix, recurse=False, remove_duplicate=False)
        yield from part.named_buffers(prefix, recurse=False, remove_duplicate=False)


def _only_copies(module: torch.nn.Module) -> bool:
    """Whether all the code that loading runs is torch's own, which at most renames a tensor."""
    steps: list[object] = []
    for part in module.modules():
        steps += [getattr(type(part), name) for name in _LOADING_METHODS]
        steps += part._load_state_dict_pre_hooks.values()
    is_torch = all(str(step.__module__).startswith(("torch.nn.", "torchvision.")) for step in steps)
    return is_torch and all(is_dense(tensor) for _, tensor in _tensors(module))


def _copy_from_file(module: torch.nn.Module, weights: Any) -> None:
    """This leaves `load_state_dict` its checks, and tensors to copy onto themselves, which costs nothing."""
    files = MappedFiles()
    for name, tensor in _tensors(module):
        if is_dense(saved := weights.get(name)) and saved.shape == tensor.shape:
            files.copy(tensor, saved)
            weights[name] = tensor


def _share(module: torch.nn.Module, weights: Any) -> None:
    """Where a tensor has become an exact copy of the saved one, use the saved one, which workers share."""
    used = set()
    for name, tensor in _tensors(module):
        if _is_copy(tensor, saved := weights.get(name)) and saved.data_ptr() not in used:
            used.add(saved.data_ptr())  # weights that are tied only in the file stay apart
            tensor.data = saved.detach()
    with suppress(AttributeError, OSError, TypeError):  # only glibc has it, and keeps freed memory otherwise
        ctypes.CDLL(None).malloc_trim(0)


def _is_copy(tensor: torch.Tensor, saved: Any) -> bool:
    if not (is_dense(tensor) and is_dense(saved) and tensor.is_cpu and _layout(tensor) == _layout(saved)):
        return False
    # A view of the tensor would be left behind with the old memory.
    has_views = _users(tensor) > _users(torch.empty(1))
    return not has_views and bytes_of(tensor.untyped_storage()).equal(bytes_of(saved.untyped_storage()))


def _layout(tensor: torch.Tensor) -> object:
    return tensor.dtype, tensor.shape, tensor.stride(), tensor.storage_offset(), tensor.is_conj()


def _users(tensor: torch.Tensor) -> int:
    storage = tensor.untyped_storage()
    return torch._C._storage_Use_Count(storage._cdata)


@contextmanager
def one_at_a_time(path: Path) -> Iterator[None]:
    """A new module has weights of its own until it is filled, so the workers of a model take turns.

    A worker that waits too long, or cannot lock the file, goes ahead.
    """
    deadline = time.monotonic() + _LONGEST_WAIT_SECONDS
    with path.open("rb") as file:
        with suppress(ImportError, OSError):
            import fcntl

            while time.monotonic() < deadline:
                with suppress(BlockingIOError):
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                time.sleep(0.01)
        yield
        with suppress(ImportError, OSError):  # a child that the module has forked would keep the lock
            import fcntl

            fcntl.flock(file, fcntl.LOCK_UN)
