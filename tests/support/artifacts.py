"""The same small linear model in each kind of file, and a real pretrained one."""

import numpy as np
import onnx
import torch
from huggingface_hub import snapshot_download
from onnx import TensorProto, helper, numpy_helper
from safetensors.torch import save_file

from tests.support.models import WEIGHTS, linear, make_folder, needs_torch

SST2 = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
NET = """
    import torch
    from torch.nn import Linear

    class Net(Linear):
        def __init__(self):
            super().__init__(3, 2, bias=False)
"""


def save_onnx(path, nodes, inputs, outputs, **constants):
    """`inputs` and `outputs` are (name, type, shape)."""
    ends = [[helper.make_tensor_value_info(*each) for each in side] for side in (inputs, outputs)]
    weights = [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()]
    graph = helper.make_graph([helper.make_node(*node) for node in nodes], "test", *ends, weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)


def _onnx(path):
    ends = [("x", TensorProto.FLOAT, ["rows", 3])], [("y", TensorProto.FLOAT, ["rows", 2])]
    save_onnx(path / "net.onnx", [("MatMul", ["x", "w"], ["y"])], *ends, w=WEIGHTS.T)


def _exported(path):
    needs_torch("2.2", "torch.export.Dim")
    program = torch.export.export(linear(), (torch.ones(2, 3),), dynamic_shapes=[{0: torch.export.Dim("n")}])
    torch.export.save(program, path / "net.pt2")


WRITERS = {
    "torchscript": lambda path: torch.jit.script(linear()).save(path / "net.pt"),
    "exported": _exported,
    "state_dict": lambda path: torch.save(linear().state_dict(), path / "net.pt"),
    "safetensors": lambda path: save_file(linear().state_dict(), path / "net.safetensors"),
    "pickled module": lambda path: torch.save(linear(), path / "net.pt"),
    "onnx": _onnx,
}


def linear_folder(path, loader):
    WRITERS[loader](make_folder(path, model_py=NET))
    return path


def sst2_folder():
    files = ["config.json", "model.safetensors", "tokenizer_config.json", "vocab.txt"]
    return snapshot_download(SST2, allow_patterns=files)
