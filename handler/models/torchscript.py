"""TorchScript."""

from pathlib import Path
from typing import Any

import torch

from ..folder import Folder
from ..settings import Settings
from .module import Module
from .tensors import default_device

# Not one of these lets a tensor's values steer a loop or set a shape, as a mask or `item` would.
_STEADY_OPERATORS = """
    Constant GetAttr If Loop ListConstruct ListUnpack TupleConstruct TupleUnpack NumToTensor RaiseException
    format __is__ __isnot__ __getitem__ unchecked_cast size dim len dtype device to type_as contiguous
    view reshape flatten squeeze unsqueeze transpose permute t slice select cat stack
    add sub mul div neg pow sqrt exp log abs clamp eq ne lt le gt ge sum mean max min argmax
    linear addmm mm bmm matmul embedding conv1d conv2d _convolution max_pool2d avg_pool2d adaptive_avg_pool2d
    relu leaky_relu elu gelu silu tanh sigmoid softplus softmax log_softmax dropout batch_norm layer_norm
"""
_STEADY = {
    f"{space}::{name}{in_place}"
    for space in ("prim", "aten")
    for name in _STEADY_OPERATORS.split()
    for in_place in ("", "_")
}


class Script(Module):
    loader = "torchscript"

    def is_steady(self) -> bool:
        module = self.native
        has_hooks = module._forward_hooks or module._forward_pre_hooks  # which the graph does not show
        takes_tensor = next(iter(self._forward.annotations.values()), "") == "Tensor"
        is_plain = self.device.type == "cpu" and takes_tensor and not has_hooks
        return is_plain and _is_steady(module.inlined_graph)


def load(path: Path, folder: Folder, settings: Settings, device: Any) -> Module:
    return Script(torch.jit.load(path, map_location=device or default_device()), device)


def _is_steady(block: Any) -> bool:
    return all(
        (node.kind() in _STEADY or _is_traced_size(node)) and all(map(_is_steady, node.blocks()))
        for node in block.nodes()
    )


def _is_traced_size(node: Any) -> bool:
    """Tracing makes a tensor of `x.size(0)`, and then a number again."""
    return bool(node.kind() == "aten::Int" and next(node.inputs()).node().kind() == "prim::NumToTensor")
