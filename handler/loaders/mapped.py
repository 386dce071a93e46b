"""Copying tensors out of a mapped file, whose pages would count as a second copy until it is closed."""

import copy
import ctypes
import mmap
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

_PART_BYTES = 8 * 2**20
_ALIGNMENT = 64  # of the memory that torch allocates


class MappedFiles:
    """The files that are mapped now. Releasing a tensor undoes whatever was written to it."""

    def __init__(self) -> None:
        self._ranges: list[range] = []
        with suppress(OSError, TypeError):  # only Linux lists them
            self._libc = ctypes.CDLL(None)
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
        """Give back the pages that it lies in, if they are a file's. They are read again if needed."""
        last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
        start, end = tensor.data_ptr(), tensor.data_ptr() + last * tensor.element_size()
        start, end = start + -start % mmap.PAGESIZE, end - end % mmap.PAGESIZE  # none that a neighbour shares
        if start < end and any(start in each and end <= each.stop for each in self._ranges):
            self._libc.madvise(ctypes.c_void_p(start), ctypes.c_size_t(end - start), mmap.MADV_DONTNEED)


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
    files = MappedFiles()
    copies: dict[tuple[int, int], torch.UntypedStorage] = {}
    for tensor in filter(is_dense, (*module.parameters(), *module.buffers())):
        storage = tensor.untyped_storage()
        if tensor.is_cpu and not storage.resizable():  # torch did not allocate it
            address, size = place = storage.data_ptr(), storage.nbytes()
            if place not in copies:
                # The last digits of a result depend on how the weights are aligned, so that is kept.
                shift = address % _ALIGNMENT
                copies[place] = torch.UntypedStorage(shift + size)[shift:]
                files.copy(bytes_of(copies[place]), bytes_of(storage))
            layout = tensor.storage_offset(), tensor.shape, tensor.stride()
            tensor.data = tensor.new_empty(0).set_(copies[place], *layout)


def bytes_of(storage: torch.UntypedStorage) -> torch.Tensor:
    """Its content as integers, so that NaN equals itself and 0 differs from -0."""
    content = torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage)
    return content if len(content) % 8 or not len(content) else content.view(torch.int64)
