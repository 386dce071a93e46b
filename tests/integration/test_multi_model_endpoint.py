"""`mimeserve serve DIR` with SAGEMAKER_MULTI_MODEL=true, called as SageMaker calls a container."""

import json
import resource
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import boto3
import psutil
import pytest

from mimeserve.handler.config.environment import Environment
from mimeserve.server.config import ServerConfig
from mimeserve.server.multi_model import configure
from tests.support.folders import write
from tests.support.server_models import until
from tests.support.servers import AsgiServer, Endpoint

JSON, TARGET, MB = "application/json", "X-Amzn-SageMaker-Target-Model", 2**20
HOOKS = """
import os, pathlib, time

def model_fn(model_dir):
    pathlib.Path(model_dir, f"{{os.getpid()}}.pid").touch()
    held = {load}
    while pathlib.Path(model_dir, "gate").exists():
        time.sleep(0.01)
    return held

def transform_fn(held, body, content_type, accept):
    return str({answer}), "application/json"
"""


class Container:
    def __init__(self, server, store):
        self.server, self.store = server, store

    def call(self, method, path, document=None, **headers):
        body = b"" if document is None else json.dumps(document).encode()
        return Endpoint(self.server.url + path).request(method, body, {"Content-Type": JSON, **headers})

    def add(self, name, answer="[1]", load="0", files=None):
        hooks = {"code/inference.py": HOOKS.format(load=load, answer=answer)}
        return write(self.store / name / "model", hooks | (files or {}))

    def load(self, name, url, **others):
        return self.call("POST", "/models", {"model_name": name, "url": str(url), **others})

    def invoke(self, name, **headers):
        return self.call("POST", f"/models/{quote(name)}/invoke", [0], **headers)

    def unload(self, name):
        return self.call("DELETE", f"/models/{quote(name)}")

    def names(self):
        return [each["modelName"] for each in self.call("GET", "/models").json()["models"]]


def started(folder):
    """The processes in which the model's model_fn has run."""
    return [int(path.stem) for path in folder.glob("*.pid")]


def running(folder):
    return list(filter(psutil.pid_exists, started(folder)))


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    store = tmp_path_factory.mktemp("models")
    env = {"SAGEMAKER_MULTI_MODEL": "true", "MIMESERVE_MODEL_MEMORY_BYTES": str(1100 * MB)}
    env |= {"SAGEMAKER_PROGRAM": "inference.py", "SAGEMAKER_SUBMIT_DIRECTORY": "/opt/ml/model/code"}
    with AsgiServer(store, env=env) as server:
        yield Container(server, store)


@pytest.fixture
def container(shared):
    """It is empty and healthy before each test, and still healthy after it."""
    assert (shared.call("GET", "/ping").status, shared.names()) == (200, [])
    yield shared
    assert shared.call("GET", "/ping").status == 200
    for name in shared.names():
        shared.unload(name)


def test_the_contract(container, monkeypatch):
    manifest = {"MAR-INF/MANIFEST.json": json.dumps({"model": {"modelName": "own", "modelVersion": "2"}})}
    first = container.add("first", "[1]", files=manifest)
    second = container.add("second", "[2]", files={"model-config.yaml": "minWorkers: 2"})
    odd = "_é x:y%.tar.gz"
    assert container.load(odd, first, handler="elsewhere.py", initial_workers=0).status == 200

    # The only model has no other name.
    for name in ("model", "own", "first"):
        assert container.invoke(name, **{TARGET: odd}).status == 404
        assert (container.call("GET", f"/models/{name}").status, container.unload(name).status) == (404, 404)
    for path in ("/invocations", f"/endpoints/{quote(odd)}/invocations"):
        assert container.call("POST", path, [0]).status == 400
        assert container.call("POST", path, [0], **{TARGET: "model"}).status == 404
    assert container.call("POST", "/v1/embeddings", {"model": "other", "input": "a"}).status == 404

    assert container.load(odd, second).status == 409  # even as another version
    assert container.load("b", second).status == 200
    assert (len(running(first)), len(running(second))) == (1, 2)
    assert container.invoke(odd, **{TARGET: "b"}).json() == [1]
    assert container.invoke("b", **{TARGET: "a.tar.gz"}).json() == [2]
    assert container.call("PUT", "/models/b?min_worker=9").status == 405

    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    keys = {"aws_access_key_id": "test", "aws_secret_access_key": "test", "region_name": "us-east-1"}
    client = boto3.client("sagemaker-runtime", endpoint_url=container.server.url, **keys)
    reply = client.invoke_endpoint(EndpointName="any", TargetModel="b", Body="[0]", ContentType=JSON)
    assert json.load(reply["Body"]) == [2]

    page = container.call("GET", "/models?limit=1").json()
    assert page["models"] == [{"modelName": odd, "modelUrl": str(first)}]
    rest = container.call("GET", f"/models?next_page_token={page['nextPageToken']}").json()
    assert rest == {"models": [{"modelName": "b", "modelUrl": str(second)}]}
    assert container.call("GET", "/models/b").json() == rest["models"][0]

    assert container.unload("b").status == 200
    assert running(second) == []
    assert (second / "code/inference.py").is_file()
    assert (container.invoke("b").status, container.names()) == (404, [odd])


def test_only_folders_under_the_store_load(container, tmp_path):
    outside, inside = write(tmp_path, {"inference.py": HOOKS.format(load=0, answer=0)}), container.add("in")
    store, linking = container.store, write(container.store / "linking", {"notes.txt": ""})
    (store / "link").symlink_to(outside)
    (store / "loop").symlink_to("loop")
    (linking / "code").symlink_to(outside)
    urls = [outside, store, f"{store}/.", f"{store}/../{outside.name}", f"{inside}/../..", store / "link"]
    urls += [linking, store / "loop", store / "missing", inside / "code/inference.py", "a\0", "\ud800"]
    urls += [f"file://{outside}", f"{container.server.url}/a.mar"]
    assert [container.load("a", url).status for url in urls] == [404] * len(urls)
    assert {container.load(name, inside).status for name in ("", None, 1, "a/b", "a\n", "\ud800")} == {400}
    assert container.call("POST", "/models", {"model_name": "a"}).status == 400
    assert (container.names(), started(outside), started(inside)) == ([], [], [])


def test_a_load_in_progress_holds_its_name_and_its_memory(container):
    slow, other = container.add("slow", files={"gate": ""}), container.add("other")
    for folder in (slow, other):
        with (folder / "weights").open("wb") as file:
            file.truncate(560 * MB)
    with ThreadPoolExecutor() as threads:
        loading = threads.submit(container.load, "slow", slow)
        until(lambda: started(slow))
        assert container.load("slow", slow).status == 409
        assert (container.load("other", other).status, started(other)) == (507, [])
        assert container.call("GET", "/ping").status == 200
        early = threads.submit(container.invoke, "slow")
        (slow / "gate").unlink()
        assert (loading.result().status, early.result().json()) == (200, [1])


def test_a_model_that_outgrows_its_files_loads_after_an_unload(container):
    first = container.add("large", load=f"b'x' * {550 * MB}")
    second = container.add("larger", load=f"b'x' * {560 * MB}", files={"gate": ""})
    assert container.load("first", first).status == 200
    assert container.load("second", second).status == 507  # while its model_fn still runs
    assert (len(started(second)), running(second), container.names()) == (1, [], ["first"])
    assert (container.invoke("first").status, container.invoke("second").status) == (200, 404)
    (second / "gate").unlink()
    assert container.unload("first").status == 200
    assert container.load("second", second).status == 200


@pytest.mark.parametrize(
    ("load", "status", "words"),
    [
        ("1 / 0", 500, "ZeroDivisionError"),
        ("bytearray(2**60)", 507, "MemoryError"),
        ("os.kill(os.getpid(), 9)", 507, "status -9"),
    ],
)
def test_a_failed_load_leaves_nothing(container, load, status, words):
    folder = container.add("failing", load=load)
    reply = container.load("a", folder)
    assert (reply.status, words in reply.json()["message"]) == (status, True)
    assert (container.names(), running(folder), container.invoke("a").status) == ([], [], 404)


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")
def test_too_few_file_descriptors_is_a_507(container):
    folder, server = container.add("files"), psutil.Process(container.server.process.pid)
    limits = server.rlimit(resource.RLIMIT_NOFILE)
    server.rlimit(resource.RLIMIT_NOFILE, (server.num_fds() + 20, limits[1]))
    reply = container.load("a", folder)
    server.rlimit(resource.RLIMIT_NOFILE, limits)
    assert (reply.status, started(folder)) == (507, [])


def test_the_toolkits_defaults(tmp_path):
    config = configure(ServerConfig(environment=Environment.of({})), tmp_path)
    assert config.model_defaults == {"minWorkers": 1, "responseTimeout": 60}


def test_the_toolkits_variables(tmp_path):
    env = {"SAGEMAKER_MULTI_MODEL": "true", "SAGEMAKER_MODEL_SERVER_WORKERS": "2"}
    env |= {"SAGEMAKER_MODEL_SERVER_TIMEOUT": "1", "SAGEMAKER_SUBMIT_DIRECTORY": "s3://bucket/code.tar.gz"}
    with AsgiServer(tmp_path, env=env) as server:
        container = Container(server, tmp_path)
        folder = container.add("hanging", "time.sleep(600)")
        assert (container.load("a", folder).status, len(running(folder))) == (200, 2)
        assert "timed out after 1 seconds" in container.invoke("a").json()["message"]
        assert container.call("GET", "/ping").status == 200
        reply = container.load("b", write(tmp_path / "bare", {"model.pt": ""}))
        assert (reply.status, "s3://bucket/code.tar.gz is not run" in reply.json()["message"]) == (500, True)


def test_another_server_is_refused(serve, tmp_path):
    command = serve(tmp_path, "--server", "sagemaker", SAGEMAKER_MULTI_MODEL="true")
    assert command.finish() == 2
    assert "SAGEMAKER_MULTI_MODEL needs --server asgi" in command.stderr.read_text()
