"""Archives are self-contained: the servers here have neither mimeserve nor its speed-ups."""

import io
import json
import os
import shutil
import subprocess
import sys
from itertools import product
from pathlib import Path

import joblib
import numpy as np
import pytest
import torch
from sklearn.datasets import load_iris

from mimeserve.archives.packaging import package
from tests.support.folders import RECIPE, environment_without, read
from tests.support.servers import Endpoint, Server, sagemaker_container

ABSENT = ("mimeserve", "orjson", "simdjson", "click")
FLOWERS = load_iris().data

# Appended to the model's code, since only a worker knows what a worker can import.
IN_THE_WORKER = f"""
import importlib.util, mimeserve
assert [name for name in {ABSENT} if importlib.util.find_spec(name)] == ["mimeserve"]
assert Path(mimeserve.__file__).parent.with_name("model.joblib").exists()
"""


def to_npy(array):
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


BODIES = {
    "application/json": json.dumps(FLOWERS.tolist()),
    "text/csv": "\n".join(",".join(map(str, row)) for row in FLOWERS.tolist()),
    "application/x-npy": to_npy(FLOWERS),
}
READERS = {
    "application/json": json.loads,
    "text/csv": lambda body: np.loadtxt(io.BytesIO(body), delimiter=","),
    "application/x-npy": lambda body: np.load(io.BytesIO(body)),
}


@pytest.fixture(scope="module")
def bare_python(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bare")
    python = environment_without(folder, *ABSENT)
    probe = f"from importlib.util import find_spec; print(*filter(find_spec, {(*ABSENT, 'torch')}))"
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("PYTHONPATH", raising=False)  # it could bring back what is absent
        assert subprocess.check_output([python, "-c", probe], cwd=folder, text=True).split() == ["torch"]
        yield python


@pytest.fixture(scope="module")
def bare_server(bare_python):
    """Set up by the recipe's config.properties, but on ports of its own."""
    lines = (RECIPE / "config.properties").read_text().splitlines()
    properties = dict(line.split("=") for line in lines if line and not line.startswith("#"))
    with Server(python=bare_python, properties=properties) as server:
        yield server


@pytest.fixture(scope="module")
def iris(iris, tmp_path_factory):
    folder = shutil.copytree(iris, tmp_path_factory.mktemp("source") / "iris")
    shutil.copy(RECIPE / "model-config.yaml", folder)
    with (folder / "code/inference.py").open("a") as hooks:
        hooks.write(IN_THE_WORKER)
    return folder


def assert_serves_iris(server, name, iris):
    expected = joblib.load(iris / "model.joblib").predict(FLOWERS)
    endpoint = server.endpoint(name)
    for content_type, accept in product(BODIES, READERS):
        reply = endpoint.post(BODIES[content_type], content_type, accept)
        assert (reply.status, reply.content_type) == (200, accept), reply.body
        np.testing.assert_array_equal(READERS[accept](reply.body), expected)
    mistake = endpoint.post("1,2,3,4\n1,x,3,4", "text/csv")
    assert (mistake.status, mistake.json()["location"]) == (400, {"row": 2, "column": 2})
    assert server.manage("GET", f"/models/{name}")[0]["batchSize"] == 8


def test_a_mar_from_package(bare_server, iris, tmp_path):
    package(iris, tmp_path / "iris.mar")
    with bare_server.model("packaged", tmp_path / "iris.mar"):
        assert_serves_iris(bare_server, "packaged", iris)


def test_a_mar_from_the_stock_archiver(bare_server, iris, tmp_path):
    before = read(iris)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    # With this TMPDIR and name, the archiver on its own would delete the model folder.
    env = {**os.environ, "PATH": path, "TMPDIR": str(iris.parent)}
    subprocess.run([RECIPE / "archive.sh", iris, iris.name, "store"], cwd=tmp_path, env=env, check=True)
    assert read(iris) == before
    with bare_server.model("stock", tmp_path / "store/iris.mar"):
        assert_serves_iris(bare_server, "stock", iris)


def test_a_mar_of_a_lone_torchscript_file_with_stored_weights(bare_server, tmp_path):
    network = torch.nn.Linear(4, 100_000)
    torch.jit.script(network).save(tmp_path / "wide.pt")
    package(tmp_path / "wide.pt", tmp_path / "wide.mar")
    with bare_server.model("wide", tmp_path / "wide.mar") as wide:
        reply = wide.post("0,0,0,0", "text/csv", "application/x-npy")
    np.testing.assert_array_equal(np.load(io.BytesIO(reply.body)), [network.bias.detach().numpy()])


def test_a_tarball_in_the_sagemaker_container(bare_python, iris, tmp_path):
    package(iris, tmp_path / "model.tar.gz")
    folder = tmp_path / "model"
    folder.mkdir()
    subprocess.run(["tar", "-xzf", "../model.tar.gz"], cwd=folder, check=True)
    with sagemaker_container(folder, python=bare_python) as server:
        assert_serves_iris(server, "model", iris)
        reply = Endpoint(f"{server.url}/invocations").post("5.1,3.5,1.4,0.2", "text/csv; charset=utf-8")
    assert (reply.status, reply.json()) == (200, [0])
