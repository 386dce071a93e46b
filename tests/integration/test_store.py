"""`mimeserve serve` on a folder of archives."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import boto3
import pytest

from mimeserve.archives.sources import archives_in_store
from mimeserve.cli.serving import serve
from mimeserve.cli.torchserve import ServerError
from mimeserve.handler.common.errors import LoadError
from mimeserve.server.config import ServerConfig
from tests.support.folders import write
from tests.support.server_models import until
from tests.support.servers import AsgiServer

JSON = "application/json"
HOOKS = """
import pathlib, time

def model_fn(model_dir):
    return {factor}

def predict_fn(data, factor):
    if data[0] < 0:
        pathlib.Path({busy!r}).touch()
        while pathlib.Path({busy!r}).exists():
            time.sleep(0.01)
    return data * factor
"""


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    store = tmp_path_factory.mktemp("store")

    def add(file, factor, **manifest):
        files = {"inference.py": HOOKS.format(factor=factor, busy=str(store / "busy"))}
        files |= {"MAR-INF/MANIFEST.json": json.dumps({"model": manifest})} if manifest else {}
        folder = write(tmp_path_factory.mktemp("model"), files)
        shutil.move(shutil.make_archive(folder, "zip" if manifest else "gztar", folder), store / file)

    add("old.mar", 2, modelName="times", modelVersion="9.0")
    add("new.mar", 3, modelName="times", modelVersion="10.0")
    add("plain.tar.gz", 5)
    add("bad.mar", "1 / 0", modelName="bad")
    return write(store, {"torn.mar": "not a zip", "config.properties": ""})


@pytest.fixture(scope="module")
def server(store):
    with AsgiServer(store) as server:
        yield server


@pytest.mark.parametrize(
    ("path", "factor"),
    [("times", 3), ("times/9.0", 2), ("times/9", 2), ("times/10.0", 3), ("plain", 5), ("plain/1.0", 5)],
)
def test_each_archive_has_its_name_and_version(server, path, factor):
    assert server.endpoint(f"/predictions/{path}").post("[1]", JSON).json() == [factor]


@pytest.mark.parametrize("path", ["/predictions/model", "/predictions/times/1.0", "/invocations"])
def test_no_model_is_guessed(server, path):
    reply = server.endpoint(path).post("[1]", JSON)
    assert (reply.status, reply.json()["type"]) == (404, "model.unknown")


@pytest.mark.parametrize(("name", "cause"), [("bad", "ZeroDivisionError"), ("torn", "cannot unpack")])
def test_one_that_cannot_load_leaves_the_rest(server, name, cause):
    reply = server.endpoint(f"/predictions/{name}").post("[1]", JSON)
    assert (reply.status, reply.json()["type"]) == (503, "server.load_failed")
    assert [line for line in server.log.splitlines() if f"{name}.mar is not served" in line and cause in line]
    assert server.endpoint(f"/models/{name}").get().json()[0]["workers"] == []
    assert server.endpoint("/ping").get().status == 200


def test_models_are_listed_and_cannot_be_changed(server):
    files = {"bad": "bad.mar", "plain": "plain.tar.gz", "times": "new.mar", "torn": "torn.mar"}
    listed = [{"modelName": name, "modelUrl": file} for name, file in files.items()]
    assert server.endpoint("/models").get().json() == {"models": listed}
    for path, versions in {"times": ["10.0"], "times/9.0": ["9.0"], "times/all": ["9.0", "10.0"]}.items():
        described = server.endpoint(f"/models/{path}").get().json()
        assert [each["modelVersion"] for each in described] == versions
        assert [worker["status"] for worker in described[0]["workers"]] == ["READY"]
    for method, path in [("POST", "/models"), ("PUT", "/models/times"), ("DELETE", "/models/times/9.0")]:
        assert server.endpoint(path).request(method, b"", {}).status == 405


DESCRIBING = """
def handle(rows, context):
    return rows and [{"described": context.get_request_header(0, "describe")}]
"""


def test_a_model_is_described_as_torchserve_describes_it(torchserve, tmp_path):
    model = {"modelName": "told", "modelVersion": "1.0", "handler": "told.py", "configFile": "config.yaml"}
    manifest = json.dumps({"runtime": "python", "model": model})
    files = {"told.py": DESCRIBING, "config.yaml": "batchSize: 2", "MAR-INF/MANIFEST.json": manifest}
    folder, path = write(tmp_path / "told", files), "/models/told?customized=true"
    with AsgiServer(folder) as server, torchserve.model("told", folder):
        [ours], [theirs] = server.endpoint(path).get().json(), torchserve.manage("GET", path)
    assert ours.pop("workers")[0].keys() <= theirs["workers"][0].keys()
    assert (ours.pop("modelUrl"), ours.pop("loadedAtStartup")) == ("told", True)  # theirs was registered
    assert (ours.pop("startupTimeout"), theirs["startupTimeout"]) == (600, 120)
    assert ours == {key: theirs[key] for key in ours}
    assert ours["customizedMetadata"] == {"described": "True"}


def test_models_with_hooks_do_not_hold_each_other_up(server, store):
    with ThreadPoolExecutor(1) as threads:
        slow = threads.submit(server.endpoint("/predictions/times").post, "[-1]", JSON)
        until((store / "busy").exists)
        try:
            assert server.endpoint("/predictions/plain").post("[1]", JSON).json() == [5]
        finally:
            (store / "busy").unlink()
    assert slow.result().json() == [-3]


def test_boto3_with_the_bare_url(server, monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    keys = {"aws_access_key_id": "test", "aws_secret_access_key": "test", "region_name": "us-east-1"}
    client = boto3.client("sagemaker-runtime", endpoint_url=server.url, **keys)
    for names, factor in [
        ({"EndpointName": "plain"}, 5),
        ({"EndpointName": "x", "TargetModel": "old.mar"}, 2),
    ]:
        assert json.load(client.invoke_endpoint(Body="[1]", ContentType=JSON, **names)["Body"]) == [factor]


@pytest.mark.parametrize("file", ["model.pt", "model.onnx", "inference.py", "code/inference.py"])
def test_a_model_that_has_an_archive_in_it_is_no_store(tmp_path, file):
    assert archives_in_store(write(tmp_path, {"data.tar.gz": "", "notes.txt": ""})) == [
        tmp_path / "data.tar.gz"
    ]
    assert archives_in_store(write(tmp_path, {file: ""})) == []


def test_a_store_with_nothing_to_serve_ends_the_command(tmp_path):
    with pytest.raises(ServerError, match=r"Error: a\.mar: cannot unpack .*; b\.mar: cannot unpack"):
        AsgiServer(write(tmp_path, {"a.mar": "", "b.mar": ""})).start().ready()


def test_only_the_asgi_server_takes_a_store(store):
    with pytest.raises(LoadError, match="only --server asgi"):
        serve(store, "torchserve", ServerConfig(port=0))
