"""mimeserve's hooks under each toolkit's own Transformer, on a running TorchServe."""

import io
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.support.models import read
from tests.support.servers import sagemaker_container, unavailable

JSON, CSV, NPY = "application/json", "text/csv", "application/x-npy"
GENERIC_TOOLKIT = Path(__file__).parents[2] / ".envs/sagemaker-inference"
BATCH_SIZE = 4
ROWS, SUMS = [[1.0, 2.0], [3.5, 4.0]], [[3.0, -1.0], [7.5, -0.5]]

ONE_LINE = "from mimeserve.sagemaker import model_fn, transform_fn\n"
CODECS_ONLY = """
import sagemaker_inference, torch
from mimeserve.sagemaker import input_fn, output_fn

def model_fn(model_dir):
    print("toolkit:", sagemaker_inference.__file__)
    return torch.jit.load(f"{model_dir}/model.pt")

def predict_fn(data, model):
    assert isinstance(data, torch.Tensor)
    return model(data.float()) * 10
"""


def write(rows, content_type):
    if content_type == NPY:
        np.save(buffer := io.BytesIO(), np.array(rows))
        return buffer.getvalue()
    return json.dumps(rows) if content_type == JSON else "\n".join(",".join(map(str, row)) for row in rows)


def model_folder(folder, code):
    layer = torch.nn.Linear(2, 2, bias=False)
    layer.weight.data = torch.tensor([[1.0, 1.0], [1.0, -1.0]])
    (folder / "code").mkdir()
    (folder / "code/inference.py").write_text(code)
    torch.jit.script(layer).save(folder / "model.pt")
    return folder


@pytest.fixture(scope="module", params=["sagemaker-pytorch-inference", "sagemaker-inference"])
def toolkit(request):
    return request.param


@pytest.fixture(scope="module")
def server(toolkit):
    env = {"SAGEMAKER_MULTI_MODEL": "true"}  # each model's code/ goes on its own worker's path
    if toolkit == "sagemaker-inference":
        if not GENERIC_TOOLKIT.is_dir():
            unavailable("sagemaker-inference is not under .envs/: `make test` installs it")
        env["PYTHONPATH"] = str(GENERIC_TOOLKIT)
    with sagemaker_container(env=env) as server:
        yield server
        assert "Retry worker" not in server.log


@pytest.fixture(scope="module")
def one_line(server, tmp_path_factory):
    folder = model_folder(tmp_path_factory.mktemp("one_line"), ONE_LINE)
    return server.register("one_line", folder, batch_size=BATCH_SIZE, max_batch_delay=100)


@pytest.fixture(scope="module")
def codecs_only(server, tmp_path_factory):
    return server.register("codecs_only", model_folder(tmp_path_factory.mktemp("codecs_only"), CODECS_ONLY))


def test_the_intended_toolkit_runs(toolkit, server, codecs_only):
    [line] = [line for line in server.log.splitlines() if "toolkit: " in line]
    assert (str(GENERIC_TOOLKIT) in line) == (toolkit == "sagemaker-inference")


@pytest.mark.parametrize("accept", [JSON, CSV, NPY])
@pytest.mark.parametrize("content_type", [JSON, CSV, NPY])
def test_every_pair_of_formats(one_line, codecs_only, content_type, accept):
    for endpoint, factor in ((one_line, 1), (codecs_only, 10)):
        reply = endpoint.post(write(ROWS, content_type), content_type, accept)
        assert (reply.status, reply.content_type) == (200, accept), reply.body
        assert read(reply.body, accept) == (np.array(SUMS) * factor).tolist()


def test_headers_that_the_stock_hooks_refuse(one_line, codecs_only):
    for endpoint in (one_line, codecs_only):
        reply = endpoint.post("[[0, 0]]", "Application/JSON; charset=utf-8", f"{JSON};q=0.1, text/*")
        assert (reply.status, reply.content_type) == (200, CSV), reply.body
        assert read(reply.body, CSV) == [[0, 0]]


@pytest.mark.parametrize(
    ("body", "content_type", "accept", "status", "words"),
    [
        ("1,2\n3,x", CSV, JSON, 400, "row 2, column 2"),
        ("1,2\n3,é", CSV, JSON, 400, "row 2, column 2"),
        ("[[1, 2]", JSON, CSV, 400, JSON),
        (b"\x93NUMPY", NPY, JSON, 400, NPY),
        ("[[1, 2, 3]]", JSON, JSON, 422, "1x3"),
        ("[[1, 2]]", "application/x-unknown", JSON, 415, CSV),
        ("[[1, 2]]", JSON, "application/x-unknown", 406, CSV),
    ],
)
def test_errors_are_clean(one_line, body, content_type, accept, status, words):
    reply = one_line.post(body, content_type, accept)
    assert (reply.status, reply.content_type, reply.json()["code"]) == (status, JSON, status)
    assert words in reply.json()["message"]
    assert b"Traceback" not in reply.body


@pytest.mark.parametrize("cell", ["x", "é"])
def test_a_lone_input_fn_gives_the_status_and_place(codecs_only, cell):
    reply = codecs_only.post(f"1,2\n3,{cell}", CSV, JSON)
    assert reply.status == 400
    assert b"row 2, column 2" in reply.body
    assert codecs_only.post("1,2", CSV, JSON).status == 200


def test_each_request_in_a_batch_has_its_own_formats_and_status(one_line):
    # Text only: the Transformer decodes a whole batch as UTF-8 when its first request is JSON or CSV.
    def check(number):
        content_type, accept = (JSON, CSV)[number % 2], (JSON, CSV, NPY)[number % 3]
        if number % 5 == 4:
            reply = one_line.post(f"1,2\n3,x{number}", CSV, accept)
            assert (reply.status, reply.content_type) == (400, JSON)
            assert f"'x{number}'" in reply.json()["message"]
        else:
            reply = one_line.post(write([[number, 1]], content_type), content_type, accept)
            assert (reply.status, reply.content_type) == (200, accept), reply.body
            assert read(reply.body, accept) == [[number + 1, number - 1]]

    with ThreadPoolExecutor(2 * BATCH_SIZE) as pool:
        list(pool.map(check, range(60)))
