"""Copying tensors out of a mapped file, whose pages would count as a second copy until it is closed."""

import copy
import ctypes
import mmap
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

_PART_BYTES = 8 * 2**20


class MappedFiles:
    """The files that are mapped now. Nothing may have written to the tensors that it is given."""

    def __init__(self) -> None:
        self._ranges: list[range] = []
        with suppress(OSError):  # only Linux lists them
            for line in Path("/proc/self/maps").read_bytes().splitlines():
                addresses, _, _, _, inode, *_ = line.split()
                if inode != b"0":
                    self._ranges.append(range(*(int(each, 16) for each in addresses.split(b"-"))))

    def copy(self, target: torch.Tensor, source: torch.Tensor) -> None:
        """`target.copy_(source)` for tensors of one shape, a few megabytes at a time."""
        target, source = torch.atleast_1d(target.detach(), source.detach())
        rows = max(1, _PART_BYTES * len(source) // max(1, source.nbytes))
        for into, part in zip(target.split(rows), source.split(rows), strict=True):
            into.copy_(part)
            self.release(part)

    def release(self, tensor: torch.Tensor) -> None:
        """Give back the pages of its file. They are read again if they are needed."""
        address = tensor.data_ptr()
        if pages := next((each for each in self._ranges if address in each), None):
            libc = ctypes.CDLL(None)
            libc.madvise(ctypes.c_void_p(pages.start), ctypes.c_size_t(len(pages)), mmap.MADV_DONTNEED)


def is_dense(value: object) -> bool:
    """Whether it is an ordinary tensor, with its values in one block of memory."""
    if not isinstance(value, torch.Tensor) or type(value) not in (torch.Tensor, torch.nn.Parameter):
        return False
    return value.layout == torch.strided and not (value.is_quantized or value.is_meta or value.is_nested)


def unmap_values(weights: Any) -> Any:
    """Replace each value of a state dict with a copy. Those that shared their memory still do."""
    files, originals = MappedFiles(), dict(weights)
    copies: dict[int, Any] = {}
    for name, value in originals.items():
        weights[name] = copy.deepcopy(value, copies)
        if is_dense(value):
            files.release(value)
    return weights


def unmap_module(module: torch.nn.Module) -> None:
    """transformers leaves weights mapped, so overwriting their file would change the model or crash it."""
    copies: dict[object, torch.Tensor] = {}
    for tensor in filter(is_dense, (*module.parameters(), *module.buffers())):
        if tensor.is_cpu and not tensor.untyped_storage().resizable():  # torch did not allocate it
            view = (tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride())
            if view not in copies:
                copies[view] = tensor.detach().clone()
            tensor.data = copies[view]
