import json

import pytest
import torch

from mimeserve.handler.common.errors import LoadError
from mimeserve.testing import Client
from tests.support.artifacts import NET, WRITERS, linear_folder
from tests.support.models import (
    CSV,
    JSON,
    NPY,
    ROWS,
    SCORES,
    check_error,
    linear,
    make_folder,
    needs_torch,
    write,
)

WEIGHTS = linear().state_dict()
TWO_CLASSES = NET + "\n    class Block(torch.nn.Module): pass"


@pytest.mark.parametrize("loader", WRITERS)
def test_every_format(tmp_path, loader):
    client = Client(linear_folder(tmp_path, loader))
    assert client.model.info.loader == loader
    for kind in (JSON, CSV, NPY):
        assert client.post(write(ROWS, kind), kind).json() == SCORES
    assert client.post("[[1, 2]]", JSON).status == 422


@pytest.mark.parametrize(
    ("saved", "files"),
    [
        (WEIGHTS, {"code__model_py": NET}),
        (WEIGHTS, {"code__nets_py": TWO_CLASSES, "config": {"handler": {"model_class": "nets:Net"}}}),
        (WEIGHTS, {"model_py": TWO_CLASSES, "config": {"handler": {"model_class": "model.Net"}}}),
        ({"epoch": 3, "model_state_dict": WEIGHTS}, {"model_py": NET}),
        ({"module.weight": WEIGHTS["weight"]}, {"model_py": NET}),
        (torch.nn.Sequential(linear(), torch.nn.Dropout(0.99)), {}),
    ],
)
def test_saved(tmp_path, saved, files):
    torch.save(saved, make_folder(tmp_path, **files) / "model.pt")
    with Client(tmp_path) as client:
        assert client.post(json.dumps(ROWS), JSON).json() == SCORES


@pytest.mark.parametrize(
    ("saved", "files", "message"),
    [
        (WEIGHTS, {}, "only weights.*model_class"),
        (WEIGHTS, {"model_py": TWO_CLASSES}, "found Block, Net.*model_class"),
        (WEIGHTS, {"model_py": NET.replace("(self)", "(self, width)")}, r"Net\(\).*width.*defaults"),
        (WEIGHTS, {"config": {"handler": {"model_class": "absent:Net"}}}, "model_class absent:Net"),
        ({**WEIGHTS, "bias": torch.ones(2)}, {"model_py": NET}, "does not fit Net.*Unexpected.*bias"),
        ({}, {"model_py": NET}, "does not fit Net.*Missing.*weight"),
        (torch.ones(2), {}, "holds a Tensor"),
    ],
)
def test_refusal(tmp_path, saved, files, message):
    torch.save(saved, make_folder(tmp_path, **files) / "model.pt")
    with pytest.raises(LoadError, match=message):
        Client(tmp_path)


class Scaled(torch.nn.Module):
    def forward(self, ids, power, *, scale):
        return ids**power * scale


@pytest.mark.parametrize("returned", [None, "program", "program.module()"])
def test_exported_inputs_keep_their_places(tmp_path, returned):
    needs_torch("2.2", "a way to save a program with a constant input")
    program = torch.export.export(Scaled(), (torch.tensor([1, 2]), 2), {"scale": torch.ones(2)})
    hook = f"""
        import torch
        def model_fn(folder):
            program = torch.export.load(folder + "/net.pt2")
            return {returned}
    """
    torch.export.save(program, make_folder(tmp_path, inference=returned and hook) / "net.pt2")
    client = Client(tmp_path)
    assert client.post('{"scale": [0.5, 2], "ids": [3, 4]}', JSON).json() == [4.5, 32]
    check_error(client.post('{"scale": [1, 2], "ids": [3.5, 4]}', JSON), 422, "input.not_an_integer", "ids")


class Difference(torch.nn.Module):
    def forward(self, batch):
        return batch["x"] - batch["y"]


@pytest.mark.parametrize(
    ("module", "sample", "body", "expected"),
    [
        (linear(), torch.ones(2, 3), ROWS, SCORES),
        (Difference(), {"x": torch.ones(2), "y": torch.ones(2)}, {"y": [1, 2], "x": [5, 9]}, [4, 7]),
    ],
)
def test_exported_with_fixed_shapes(tmp_path, module, sample, body, expected):
    torch.export.save(torch.export.export(module, (sample,)), tmp_path / "net.pt2")
    assert Client(tmp_path).post(json.dumps(body), JSON).json() == expected


def test_exported_names_and_lengths(tmp_path):
    needs_torch("2.2", "torch.export.Dim")
    rows = {0: torch.export.Dim("n")}
    batch = {"x": torch.ones(2), "y": torch.ones(2)}
    program = torch.export.export(Difference(), (batch,), dynamic_shapes=[{"x": rows, "y": rows}])
    torch.export.save(program, tmp_path / "net.pt2")
    client = Client(tmp_path)
    assert client.post('{"y": [1, 2], "x": [5, 9]}', JSON).json() == [4, 7]
    check_error(client.post('{"y": [1], "x": [5, 9]}', JSON), 422, "input.shape", "like 'x'")
    make_folder(tmp_path, config={"handler": {"input": {"tensors": {"y": "float32", "z": "float32"}}}})
    check_error(Client(tmp_path).post('{"y": [1, 2], "z": [5, 9]}', JSON), 422, "input.names", "'x', 'y'")


def test_the_manifest_names_the_class_file(tmp_path):
    # BaseHandler itself loads the other formats.
    WRITERS["safetensors"](make_folder(tmp_path, nets_py=NET, model_py=TWO_CLASSES))
    named = {"modelFile": "nets.py", "serializedFile": "net.safetensors"}
    (tmp_path / "MAR-INF").mkdir()
    (tmp_path / "MAR-INF/MANIFEST.json").write_text(json.dumps({"model": named}))
    with Client(tmp_path) as client:
        assert client.post(json.dumps(ROWS), JSON).json() == SCORES
