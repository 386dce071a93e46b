"""The ASGI server's routes, queue and documents. Its processes are in test_serve.py."""

import json
import socket
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack, closing
from http.client import HTTPConnection, IncompleteRead, parse_headers

import psutil
import pytest
import torch
from fastapi import FastAPI
from jsonschema import Draft202012Validator
from openapi_spec_validator import validate
from prometheus_client.parser import text_string_to_metric_families
from starlette.testclient import TestClient

from mimeserve import __version__, registry
from mimeserve.asgi import create_app
from mimeserve.handler.common.errors import LoadError
from mimeserve.serializers.limits import Limits
from tests.folders import write
from tests.servers.support import AsgiServer

JSON = "application/json"
# Each row's sum, and how many rows were in its forward pass. A first cell of -1 waits, and -2 is refused.
MODEL = """
import pathlib, time
import numpy as np
from mimeserve import RequestError

def model_fn(model_dir):
    def predict(rows):
        if rows[0, 0] == -1:
            pathlib.Path(model_dir, "busy").touch()
            while pathlib.Path(model_dir, "busy").exists():
                time.sleep(0.01)
        if rows[0, 0] == -2:
            raise RequestError("no", 409, type=f"csv.sent_{rows[0, 1]:.0f}")
        return np.stack([rows.sum(1), np.full(len(rows), len(rows), "float32")], 1)

    return predict
"""
CONFIG = """
batchSize: 3
handler:
  input: {tensor: {dtype: float32, shape: [-1, 2]}}
  merge_batches: true
  max_queue: 4
"""
FILES = {"code/inference.py": MODEL, "model-config.yaml": CONFIG, "example.json": "[[1, 2]]"}
MANIFEST = {"MAR-INF/MANIFEST.json": '{"model": {"modelName": "sums", "modelVersion": "2.1"}}'}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write(tmp_path_factory.mktemp("sums"), FILES | MANIFEST)


@pytest.fixture(scope="module")
def server(folder):
    with AsgiServer(folder) as server:
        yield server


@pytest.fixture
def mount(tmp_path):
    """A client of a FastAPI application that has the model under /ml."""
    apps = []

    def start(files):
        apps.append(create_app(write(tmp_path, files)))
        outer = FastAPI()
        outer.mount("/ml", apps[-1])
        return apps[-1], TestClient(outer)

    yield start
    for app in apps:
        app.close()


@pytest.mark.parametrize(
    "path",
    [
        *("/invocations", "/score", "/predictions/sums", "/predictions/model", "/predictions/sums/2.1"),
        *("/v1/models/sums:predict", "/v2/models/sums/infer", "/v2/models/model/versions/2.1/infer"),
        *("/endpoints/any-name/invocations", "/invocations?unused=1"),
    ],
)
def test_every_prediction_route(server, path):
    reply = server.endpoint(path).post("1,2\n3,4", "text/csv")
    assert (reply.status, reply.content_type, reply.json()) == (200, JSON, [[3, 2], [7, 2]])


TENSORS = {
    "inputs": [{"name": "input-0", "datatype": "FP32", "shape": [-1, 2]}],
    "outputs": [{"name": "output-0", "datatype": "FP32", "shape": [-1, 2]}],
}


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("/ping", {"status": "Healthy"}),
        ("/v1/models/sums", {"name": "sums", "ready": True}),
        ("/v2", {"name": "mimeserve", "version": __version__, "extensions": ["binary_tensor_data"]}),
        ("/v2/models/model", {"name": "sums", "versions": ["2.1"], "platform": "model_fn", **TENSORS}),
        (
            "/execution-parameters",
            {"BatchStrategy": "MULTI_RECORD", "MaxConcurrentTransforms": 1, "MaxPayloadInMB": 6},
        ),
    ],
)
def test_descriptions(server, path, expected):
    assert server.endpoint(path).get().json() == expected


def test_version(server):
    assert server.endpoint("/version").get().body.decode() == __version__


@pytest.mark.parametrize(
    ("method", "path", "status", "kind", "allow"),
    [
        ("GET", "/nowhere", 404, "route.unknown", None),
        ("POST", "/predictions/other", 404, "model.unknown", None),
        ("POST", "/predictions/sums/1.0", 404, "model.unknown", None),
        ("POST", "/v1/models/%C3%A9%0D:predict", 404, "model.unknown", None),
        ("GET", "/v2/models/other/ready", 404, "model.unknown", None),
        ("GET", "/invocations", 405, "route.method", "POST"),
        ("DELETE", "/ping", 405, "route.method", "GET, HEAD"),
    ],
)
def test_refusals(server, method, path, status, kind, allow):
    reply = server.endpoint(path).request(method, b"", {})
    assert (reply.status, reply.json()["code"], reply.json()["type"]) == (status, status, kind)
    assert reply.headers["Allow"] == allow


@pytest.mark.parametrize("chunked", [False, True])
def test_a_large_body_is_refused_before_its_end(server, chunked):
    size = Limits().body_bytes + 1
    with closing(HTTPConnection(server.url.removeprefix("http://"), timeout=60)) as connection:
        connection.putrequest("POST", "/invocations")
        connection.putheader(*(("Transfer-Encoding", "chunked") if chunked else ("Content-Length", size)))
        connection.endheaders(b"%x\r\n%s\r\n" % (size, b" " * size) if chunked else b"[")
        reply = connection.getresponse()
        assert (reply.status, json.load(reply)["type"]) == (413, "limit.body_bytes")
    assert server.endpoint().post("[[1, 2]]").json() == [[3, 1]]


def test_refused_bodies_are_not_kept(server):
    host, port = server.url.removeprefix("http://").split(":")
    head = b"POST /invocations HTTP/1.1\r\nHost: x\r\nContent-Length: 100000000\r\n\r\n"
    process = psutil.Process(server.process.pid)
    before = process.memory_info().rss
    with ExitStack() as stack:
        for _ in range(40):
            connection = stack.enter_context(socket.create_connection((host, int(port)), 60))
            connection.sendall(head + b" " * 8_000_000)
            assert connection.recv(12) == b"HTTP/1.1 413"
        assert process.memory_info().rss - before < 100_000_000


def test_large_bodies_on_one_connection_stay_apart(server):
    """Sent without waiting for replies. Some are gathered in several goes, and one is never read."""

    def request(number, size, path="/invocations", extra=""):
        body = f"[[{number},{' ' * size}0]]"
        return f"POST {path} HTTP/1.1\r\nHost: x\r\n{extra}Content-Length: {len(body)}\r\n\r\n{body}".encode()

    def reply(stream):
        status = int(stream.readline().split()[1])
        body = json.loads(stream.read(int(parse_headers(stream)["Content-Length"])))
        return body[0][0] if status == 200 else status

    requests = [
        *(request(1, 40_000), request(2, 0), request(3, 20 * 2**20), request(4, 9 * 2**20, "/nowhere")),
        *(request(5, 2**20, extra="Connection: Upgrade\r\nUpgrade: h2c\r\n"), request(6, 0)),
    ]
    host, port = server.url.removeprefix("http://").split(":")
    with socket.create_connection((host, int(port)), 60) as connection, connection.makefile("rb") as stream:
        connection.sendall(b"".join(requests))
        assert [reply(stream) for _ in requests] == [1, 2, 3, 404, 5, 6]


def test_repeated_accept_headers_are_one_list(server):
    for first, second in [("text/csv", "text/html"), ("text/html", "text/csv")]:
        reply = server.endpoint().post("[[1, 2]]", JSON, headers={"Accept": first, "accept": second})
        assert (reply.status, reply.content_type) == (200, "text/csv")


def test_what_waits_is_merged_and_bounded(server, folder):
    post = server.endpoint().post
    with ThreadPoolExecutor(6) as pool:
        blocking = pool.submit(post, "[[-1, 0]]")
        while not (folder / "busy").exists() and not blocking.done():
            time.sleep(0.01)
        try:
            sent = {pool.submit(post, f"[[{number}, 10]]"): number for number in range(5)}
            refused = next(as_completed(sent))
        finally:
            (folder / "busy").unlink()
    del sent[refused]
    busy = refused.result()
    assert (busy.status, busy.json()["type"], busy.headers["Retry-After"]) == (503, "server.busy", "1")
    rows = {number: future.result().json()[0] for future, number in sent.items()}
    assert [total for total, _ in rows.values()] == [number + 10 for number in rows]
    assert sorted(size for _, size in rows.values()) == [1, 3, 3, 3]


def test_a_batch_waits_when_a_delay_is_set(mount):
    app, client = mount(FILES | {"model-config.yaml": CONFIG + "maxBatchDelay: 60000\n"})
    assert app.wait()
    with ThreadPoolExecutor(3) as pool:
        sent = []
        for number in range(3):
            sent.append(pool.submit(client.post, "/ml/invocations", json=[[number, 10]]))
            time.sleep(0.05)
    assert [each.result().json() for each in sent] == [[[10, 3]], [[11, 3]], [[12, 3]]]


def test_metrics(mount):
    app, client = mount(FILES)
    assert app.wait()
    for body in ("1,2", "1,x", "-2,5", "-2,6"):
        client.post("/ml/invocations", content=body, headers={"Content-Type": "text/csv"})
    client.post("/ml/predictions/other")
    found = [
        (each.name, "/".join(each.labels.values()), each.value)
        for family in text_string_to_metric_families(client.get("/ml/metrics").text)
        for each in family.samples
    ]
    requests = {labels: value for name, labels, value in found if name == "mimeserve_requests_total"}
    assert requests == {"200/": 1, "400/csv.not_a_number": 1, "409/custom": 2, "404/model.unknown": 1}
    stages = {labels: value for name, labels, value in found if name == "mimeserve_stage_seconds_count"}
    assert stages == {"queue": 4, "decode": 4, "predict": 3, "encode": 1}


def test_a_users_error_type_is_no_label_when_it_is_reworded(mount):
    app, client = mount(FILES)
    assert app.wait()
    reply = client.post("/ml/invocations", json={"samples": [[-2, 7]]})
    assert (reply.status_code, reply.json()["type"]) == (409, "csv.sent_7")
    assert "sent_7" not in client.get("/ml/metrics").text


@pytest.mark.parametrize(
    ("signature", "good", "bad"),
    [
        ("{tensor: {dtype: uint8, shape: [-1, 2]}}", [[1, 2]], [[1, 300]]),
        ("{tensors: {a: {dtype: int64, shape: [-1]}, b: {dtype: str}}}", {"a": [1], "b": ["x"]}, {"a": [1]}),
        ("{columns: {age: int64, city: {dtype: str, default: x}}}", [{"age": 3}], [{"age": "old"}]),
        ("{json: {type: array, items: {$ref: '#/$defs/n'}, $defs: {n: {type: integer}}}}", [1], ["a"]),
    ],
)
def test_openapi_agrees_with_the_server(mount, signature, good, bad):
    model = "def model_fn(model_dir):\n    return lambda data: 1\n"
    config = f"handler:\n  input: {signature}\n"
    app, client = mount(
        {"inference.py": model, "model-config.yaml": config, "example.json": json.dumps(good)}
    )
    assert app.wait()
    document = client.get("/ml/openapi.json").json()
    validate(document)
    assert document["servers"] == [{"url": "/ml"}]
    body = document["paths"]["/invocations"]["post"]["requestBody"]["content"][JSON]
    assert body["example"] == good
    schema = Draft202012Validator({**body["schema"], "components": document["components"]})
    assert [schema.is_valid(each) for each in (good, bad)] == [True, False]
    assert [client.post("/ml/invocations", json=each).status_code for each in (good, bad)] == [200, 422]


def test_openapi_lists_every_format_and_real_routes(server):
    document = server.endpoint("/openapi.json").get().json()
    assert server.endpoint("/swagger.json").get().json() == document
    operation = document["paths"]["/score"]["post"]
    read = {each.media_type for each in registry.decoders}
    assert set(operation["requestBody"]["content"]) == {*read, "multipart/form-data"}
    assert set(operation["responses"]["200"]["content"]) == {each.media_type for each in registry.encoders}
    for path, operations in document["paths"].items():
        endpoint = server.endpoint(path.format(model_name="sums", model_version="2.1"))
        for method, operation in operations.items():
            reply = endpoint.request(method.upper(), b"[[1, 2]]" * (method != "get"), {})
            assert reply.status == 200, path
            assert reply.content_type.partition(";")[0] in operation["responses"]["200"]["content"]


HOOKS = """
def model_fn(model_dir):
    return None

def transform_fn(model, body, content_type, accept, context):
    context.set_response_header(0, "X-Seen", context.get_all_request_header(0)["X-Tenant"])
    context.set_response_status(int(context.get_request_header(0, "X-STATUS")))
    return "done", "text/plain"
"""


@pytest.mark.parametrize(("status", "body"), [(201, "done"), (204, "")])
def test_hooks_read_and_set_headers(mount, status, body):
    app, client = mount({"inference.py": HOOKS})
    assert app.wait()
    reply = client.post("/ml/invocations", content="x", headers={"x-tenant": "a", "x-status": str(status)})
    assert (reply.status_code, reply.headers["x-seen"], reply.text) == (status, "a", body)


def test_a_mounted_model_that_cannot_load(mount):
    app, client = mount(FILES | {"model-config.yaml": "batchSize: many"})
    with pytest.raises(LoadError, match="batchSize: expected a whole number from 1, found 'many'"):
        app.wait()
    for path in ("/ml/ping", "/ml/v2/health/live"):
        assert (client.get(path).status_code, client.get(path).json()["type"]) == (503, "server.load_failed")


WAITING_NET = """
import pathlib, torch
import timing

class Net(torch.nn.Module):
    def forward(self, x):
        if x[0] < 0:
            timing.wait(pathlib.Path(__file__).with_name("busy"))
        return x + timing.NUMBER
"""
TIMING = """
import time
NUMBER = {number}
def wait(flag):
    flag.touch()
    while flag.exists():
        time.sleep(0.01)
"""


def test_two_mounted_models_do_not_hold_each_other_up(tmp_path):
    outer = FastAPI()
    with ExitStack() as stack, ThreadPoolExecutor(2) as pool:
        for number in (1, 2):
            files = {"model.py": WAITING_NET, "timing.py": TIMING.format(number=number)}
            torch.save({}, write(tmp_path / str(number), files) / "weights.pt")
            app = stack.enter_context(closing(create_app(tmp_path / str(number))))
            assert app.wait(60)
            outer.mount(f"/{number}", app)
        client, busy = TestClient(outer), tmp_path / "1" / "busy"
        slow = pool.submit(client.post, "/1/invocations", json=[-1])
        try:
            while not (busy.exists() or slow.done()):
                time.sleep(0.01)
            assert pool.submit(client.post, "/2/invocations", json=[1]).result(30).json() == [3]
            assert not slow.done()
        finally:
            busy.unlink(missing_ok=True)
        assert slow.result().json() == [0]


PIECES = """
import pathlib, time
import mimeserve

class Pieces(mimeserve.Serializer):
    media_type = "text/x-pieces"

    def encode(self, value, options):
        yield "first;"
        while not pathlib.Path(__file__).with_name("seen").exists():
            time.sleep(0.01)
        yield f"{1 // int(value[0])};"

mimeserve.registry.register(Pieces())
def model_fn(_): return lambda data: data
"""


def test_a_piece_leaves_before_the_next_is_made(tmp_path):
    headers = {"Content-Type": JSON, "Accept": "text/x-pieces"}
    with AsgiServer(write(tmp_path, {"code/inference.py": PIECES})) as server:
        with closing(HTTPConnection(server.url.removeprefix("http://"), timeout=30)) as connection:
            connection.request("POST", "/invocations", "[1]", headers)
            reply = connection.getresponse()
            assert reply.read(6) == b"first;"
            (tmp_path / "code" / "seen").touch()
            assert reply.read() == b"1;"
        with pytest.raises(IncompleteRead):
            server.endpoint().post("[0]", headers=headers)
