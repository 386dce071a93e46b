"""Models go to the GPU, where there is one, and their replies come back from it."""

import json

import pytest
import torch

from mimeserve.handler.loaders.onnx import choose_providers
from mimeserve.testing import Client
from tests.support.artifacts import WRITERS, linear_folder, sst2_folder
from tests.support.models import JSON, NPY, ROWS, SCORES, read

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"


@needs_gpu
@pytest.mark.parametrize("loader", sorted(WRITERS.keys() - {"onnx"}))
def test_weights_saved_on_the_cpu_run_on_the_gpu(tmp_path, loader):
    client = Client(linear_folder(tmp_path, loader))
    assert {each.device.type for each in client.model.info.model.parameters()} == {"cuda"}
    assert read(client.post(json.dumps(ROWS), JSON, NPY).body, NPY) == SCORES


class Offset(torch.nn.Module):
    def forward(self, rows):
        return rows + torch.arange(3, device=rows.device)


@needs_gpu
def test_an_exported_graph_moves_with_its_weights(tmp_path):
    torch.export.save(torch.export.export(Offset(), (torch.ones(1, 3),)), tmp_path / "net.pt2")
    assert Client(tmp_path).post("[[1, 1, 1]]", JSON).json() == [[1, 2, 3]]


@needs_gpu
def test_a_pipeline_runs_on_the_gpu():
    client = Client(sst2_folder())
    assert client.model.info.model.model.device.type == "cuda"
    assert client.post('"A lovely film"', JSON).json()[0]["label"] == "POSITIVE"


@pytest.mark.parametrize(
    ("available", "device", "expected"),
    [
        ([CUDA, CPU], torch.device("cuda", 1), [(CUDA, {"device_id": 1}), CPU]),
        ([CUDA, CPU], None, [(CUDA, {"device_id": 0}), CPU]),
        ([CUDA, CPU], torch.device("cpu"), [CPU]),
        ([CPU], torch.device("cuda", 0), [CPU]),
    ],
)
def test_onnx_providers(available, device, expected):
    assert choose_providers(available, device) == expected
