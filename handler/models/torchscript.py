"""TorchScript."""

from pathlib import Path
from typing import Any

import torch

from ..folder import Folder
from ..settings import Settings
from .module import Module
from .tensors import default_device

_SHAPE_QUERIES = {"aten::size", "aten::dim", "aten::len", "aten::numel", "prim::dtype", "prim::device"}
_UNSTEADY = {
    # Their values set the size of the result.
    *("aten::repeat_interleave", "aten::bincount", "aten::one_hot", "aten::tensor_split"),
    *("aten::sparse_coo_tensor", "aten::_reshape_from_tensor"),
    # They keep state, or run what the graph does not show.
    *("prim::SetAttr", "prim::CallMethod", "prim::CallFunction", "prim::fork"),
}


class Script(Module):
    loader = "torchscript"

    def is_steady(self) -> bool:
        module = self.native
        has_hooks = module._forward_hooks or module._forward_pre_hooks
        if self.device.type != "cpu" or has_hooks or not hasattr(module, "forward"):
            return False
        graph = module.inlined_graph
        # A client may set a parameter that is no tensor, such as a number of steps.
        return all(map(_holds_tensors, list(graph.inputs())[1:])) and _follows_shapes(graph)


def load(path: Path, folder: Folder, settings: Settings, device: Any) -> Module:
    return Script(torch.jit.load(path, map_location=device or default_device()), device)


def _follows_shapes(block: Any) -> bool:
    """Whether no tensor's values become a number, which could steer a loop or size a tensor."""
    for node in block.nodes():
        kind = node.kind()
        if kind in _UNSTEADY or not kind.startswith(("aten::", "prim::", "quantized::")):
            return False
        leaves_tensors = any(map(_holds_tensors, node.inputs())) and not all(
            map(_holds_tensors, node.outputs())
        )
        if (leaves_tensors and kind not in _SHAPE_QUERIES) or not all(map(_follows_shapes, node.blocks())):
            return False
    return True


def _holds_tensors(value: Any) -> bool:
    return "Tensor" in str(value.type())
