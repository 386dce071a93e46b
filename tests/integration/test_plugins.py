"""A plugin installed through its entry point, here and on inference-server itself."""

import json
import subprocess
import sys

import pytest

from tests.support.folders import write
from tests.support.servers import AsgiServer, Server, sagemaker_container

PROJECT = """
[project]
name = "shouting"
version = "1"
entry-points.inference_server = {shouting = "shouting"}
"""
PLUGIN = """
import pathlib
from inference_server import BatchStrategy, plugin_hook
from werkzeug.exceptions import NotAcceptable

@plugin_hook
def model_fn(model_dir):
    return pathlib.Path(model_dir, "suffix.txt")

@plugin_hook
def input_fn(content_type, input_data):
    return f"{content_type} {input_data!r}"

@plugin_hook
def predict_fn(model, data):
    return data.upper() + model.read_text()

@plugin_hook
def output_fn(prediction, accept):
    if accept and not accept["text/plain"]:
        raise NotAcceptable()
    return f"{prediction} {accept.best}".encode(), "text/plain"

@plugin_hook
def ping_fn(model):
    return model.exists()

@plugin_hook
def batch_strategy():
    return BatchStrategy.SINGLE_RECORD

@plugin_hook
def max_concurrent_transforms():
    return 3

@plugin_hook
def max_payload_in_mb():
    return 2
"""
REQUESTS = [
    ('{"instances": "é"}', {"Content-Type": "application/json", "Accept": "text/html;q=0.5, text/plain"}),
    ("1,2", {"Content-Type": "text/csv", "Accept": "*/*"}),
    ("\0", {"Content-Type": "application/x-own; v=1"}),
    ("1", {"Content-Type": "text/csv", "Accept": "image/png"}),
]
REFERENCE = """
import json, sys, inference_server, werkzeug.test
inference_server._MODEL_DIR = sys.argv[1]
client = werkzeug.test.Client(inference_server.create_app())
replies = [client.post("/invocations", data=body, headers=headers) for body, headers in json.load(sys.stdin)]
answers = [[each.status_code, [each.content_type, each.text] * (each.status_code == 200)] for each in replies]
print(json.dumps({"answers": answers, "parameters": client.get("/execution-parameters").json}))
"""


@pytest.fixture(scope="module")
def env(tmp_path_factory):
    source = write(tmp_path_factory.mktemp("plugin"), {"pyproject.toml": PROJECT, "shouting.py": PLUGIN})
    target = tmp_path_factory.mktemp("site")
    install = ["pip", "install", "--quiet", "--no-index", "--no-build-isolation", "--target", target, source]
    subprocess.run([sys.executable, "-m", *install], check=True)
    return {"PYTHONPATH": str(target)}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write(tmp_path_factory.mktemp("model"), {"suffix.txt": "!"})


@pytest.fixture(scope="module")
def reference(env, folder):
    command = [sys.executable, "-c", REFERENCE, folder]
    found = json.loads(subprocess.check_output(command, env=env, input=json.dumps(REQUESTS), text=True))
    assert [status for status, _ in found["answers"]] == [200, 200, 200, 406]
    return found


def answers(endpoint):
    replies = [endpoint.post(body, headers=headers) for body, headers in REQUESTS]
    return [[each.status, [each.content_type, each.body.decode()] * (each.status == 200)] for each in replies]


def test_asgi(env, folder, reference):
    with AsgiServer(folder, env=env) as server:
        assert answers(server.endpoint()) == reference["answers"]
        assert reference["parameters"]["BatchStrategy"] == "SingleRecord"  # which AWS's guide does not have
        parameters = reference["parameters"] | {"BatchStrategy": "SINGLE_RECORD"}
        assert server.endpoint("/execution-parameters").get().json() == parameters
        assert server.endpoint("/ping").get().status == 200
        (folder / "suffix.txt").rename(folder / "away")
        unhealthy = server.endpoint("/ping").get()
        (folder / "away").rename(folder / "suffix.txt")
        assert (unhealthy.status, unhealthy.json()["type"]) == (503, "server.unhealthy")


def test_torchserve(env, folder, reference, tmp_path):
    archive = tmp_path / "shouting.mar"
    subprocess.run([sys.executable, "-m", "mimeserve", "package", folder, "-o", archive], env=env, check=True)
    with Server({"shouting": archive}, env=env) as server:
        assert answers(server.endpoint("shouting")) == reference["answers"]


def test_under_the_toolkit(env, reference, tmp_path):
    program = "from mimeserve.sagemaker import model_fn, transform_fn"
    write(tmp_path, {"suffix.txt": "!", "code/inference.py": program})
    with sagemaker_container(tmp_path, env=env) as server:
        assert answers(server.endpoint("model")) == reference["answers"]


def test_a_folders_own_hooks_come_first(env, tmp_path):
    write(tmp_path, {"code/inference.py": "def model_fn(model_dir):\n    return lambda data: data * 2\n"})
    with AsgiServer(tmp_path, env=env) as server:
        assert server.endpoint().post("[[1, 2]]").json() == [[2, 4]]
