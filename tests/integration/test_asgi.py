"""The ASGI server's routes, queue and documents. Its processes are in test_serve.py."""

import json
import socket
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack, closing
from http.client import HTTPConnection, IncompleteRead, parse_headers

import psutil
import pytest

from mimeserve import __version__, registry
from mimeserve.serializers.limits import Limits
from tests.support.folders import write
from tests.support.server_models import SUMS
from tests.support.servers import AsgiServer

JSON = "application/json"
MANIFEST = {"MAR-INF/MANIFEST.json": '{"model": {"modelName": "sums", "modelVersion": "2.1"}}'}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write(tmp_path_factory.mktemp("sums"), SUMS | MANIFEST)


@pytest.fixture(scope="module")
def server(folder):
    with AsgiServer(folder) as server:
        yield server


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
            sent = {pool.submit(post, f"[[{number}, 0.5]]"): number for number in range(5)}
            refused = next(as_completed(sent))
        finally:
            (folder / "busy").unlink()
    del sent[refused]
    busy = refused.result()
    assert (busy.status, busy.json()["type"], busy.headers["Retry-After"]) == (503, "server.busy", "1")
    rows = {number: future.result().json()[0] for future, number in sent.items()}
    assert [total for total, _ in rows.values()] == [number + 0.5 for number in rows]
    assert sorted(size for _, size in rows.values()) == [1, 3, 3, 3]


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
