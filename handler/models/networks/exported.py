"""A program written by `torch.export`."""

from collections.abc import Iterator
from typing import Any

import torch
from torch.utils._pytree import tree_unflatten

from ....serializers.values import ArrayValue, DictValue
from ...signatures import Signature, Spec
from ..base import Device, Input
from ..parameters import require_known
from ..tensors import to_tensor
from .graph_inputs import by_name, require_equal_lengths, signature_of
from .module import Module
from .training_mode import require_eval_mode


def module_on(program: Any, device: torch.device) -> Any:
    """The program's module on `device`. The graph names devices too, so `to` is not enough."""
    try:
        from torch.export.passes import move_to_device_pass
    except ImportError:  # before torch 2.5
        return program.module().to(device)
    return move_to_device_pass(program, torch.device(device)).module()


class Exported(Module):
    def __init__(self, native: Any, device: Device = None) -> None:
        super().__init__(native, device)
        module: Any = native if isinstance(native, torch.nn.Module) else native.module()
        self._structure = module._in_spec
        inputs = {node.name: node.meta.get("val") for node in module.graph.nodes if node.op == "placeholder"}
        self._samples = dict(zip(_names(list(inputs), self._structure), inputs.values(), strict=True))
        """Fake tensors, symbolic integers, and the constants that export has fixed."""
        self._specs = {name: spec for name, sample in self._samples.items() if (spec := _spec_of(sample))}
        self._symbols = {
            name: [None if isinstance(size, int) else str(size) for size in getattr(sample, "shape", ())]
            for name, sample in self._samples.items()
        }
        self.signature = signature_of(self._specs)

    def use_signature(self, signature: Signature | None) -> None:
        """Nothing to bind: `predict` matches names with the graph's inputs."""

    def prepare(self) -> None:
        """No `eval`: export has fixed the mode, and the module refuses the call."""
        if isinstance(self.native, torch.nn.Module):
            self.native.to(self.device)
        else:
            self.native = module_on(self.native, self.device)
        require_eval_mode(self.native)

    def predict(self, given: Input) -> Any:
        if given.origin != "signature" or not isinstance(given.value, (DictValue, ArrayValue)):
            return super().predict(given)
        require_known(given.params)
        arrays = by_name(given.value.data, self._specs, self._specs)
        require_equal_lengths(arrays, self._symbols)
        leaves = [self._leaf(sample, arrays.get(name)) for name, sample in self._samples.items()]
        # The program takes each input only as it was exported: by position, by keyword, or nested.
        arguments, keywords = _split_call(tree_unflatten(leaves, self._structure))
        with torch.no_grad():
            return self.native(*arguments, **keywords)

    def _leaf(self, sample: Any, array: Any) -> Any:
        if array is None:
            return sample
        return to_tensor(array, self.device) if isinstance(sample, torch.Tensor) else array.item()


def _split_call(tree: tuple[Any, ...]) -> tuple[Any, ...]:
    """Arguments and keywords. Where there are no keywords, torch 2.1 records the arguments alone."""
    is_pair = len(tree) == 2 and isinstance(tree[0], tuple) and isinstance(tree[1], dict)
    return tree if is_pair else (tree, {})


def _names(placeholders: list[str], structure: Any) -> list[str]:
    """An input inside a dict goes by its key, unless that would give two inputs one name."""
    keys = dict(_keys(tree_unflatten(placeholders, structure)))
    names = [keys.get(name, name) for name in placeholders]
    return names if len(set(names)) == len(names) else placeholders


def _keys(tree: Any) -> Iterator[tuple[str, str]]:
    if isinstance(tree, dict):
        for key, item in tree.items():
            yield from [(item, key)] if isinstance(item, str) and isinstance(key, str) else _keys(item)
    elif isinstance(tree, (list, tuple)):
        for item in tree:
            yield from _keys(item)


def _spec_of(sample: Any) -> Spec | None:
    if isinstance(sample, torch.Tensor):
        shape = tuple(size if isinstance(size, int) else -1 for size in sample.shape)
        return Spec(str(sample.dtype).removeprefix("torch."), shape)
    return Spec("int64", ()) if isinstance(sample, torch.SymInt) else None
