"""Generators on both servers. The test makes a file to let the generator go on, so nothing is timed."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest

from tests.support.models import JSON, make_folder

LINES, EVENTS = "application/jsonlines", "text/event-stream"
PROGRAM = """
import json, pathlib, time

def model_fn(model_dir): return None
def input_fn(body, content_type): return json.loads(body)

def predict_fn(order, model, context):
    context.set_response_header(0, "X-Own", str(order["first"]))
    try:
        yield order["first"]
        for _ in range(3000):
            if "gate" not in order or pathlib.Path(order["gate"]).exists():
                break
            time.sleep(0.01)
        else:
            raise TimeoutError("the first piece never arrived")
        for number in range(order["more"]):
            time.sleep(order.get("pause", 0))
            yield number
        if "failure" in order:
            raise ValueError(order["failure"])
    except GeneratorExit:
        pathlib.Path(order["gate"]).write_text("closed")
        raise
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    config = {"batchSize": 4, "maxBatchDelay": 50}
    return make_folder(tmp_path_factory.mktemp("streams") / "m", None, PROGRAM, config)


@pytest.fixture(scope="module", params=["asgi", "torchserve"])
def endpoint(request, served_on, folder):
    with served_on(request.param, folder) as endpoint:
        yield endpoint


@contextmanager
def opened(endpoint, accept, **order):
    url = urlsplit(endpoint.url)
    with closing(HTTPConnection(url.netloc, timeout=60)) as connection:
        connection.request("POST", url.path, json.dumps(order), {"Content-Type": JSON, "Accept": accept})
        with connection.getresponse() as reply:
            yield reply


@pytest.mark.parametrize(
    ("accept", "first", "rest"),
    [(LINES, b"7\n", b"0\n1\n"), (EVENTS, b"data: 7\n", b"\ndata: 0\n\ndata: 1\n\n")],
)
def test_the_first_piece_leaves_before_the_second_is_made(endpoint, tmp_path, accept, first, rest):
    with opened(endpoint, accept, first=7, more=2, gate=str(tmp_path / "gate")) as reply:
        assert (reply.status, reply.headers["Content-Type"], reply.headers["X-Own"]) == (200, accept, "7")
        assert reply.readline() == first
        (tmp_path / "gate").touch()
        assert reply.read() == rest


def test_a_failure_ends_the_stream_with_a_record(endpoint):
    reply = endpoint.post(json.dumps({"first": 7, "more": 0, "failure": "é"}), JSON, LINES)
    first, last = map(json.loads, reply.body.splitlines())
    assert (reply.status, first, last["code"], last["type"]) == (200, 7, 500, "server.failed")
    assert last["message"].endswith("ValueError: é")
    assert endpoint.post("{}", JSON, LINES).status == 500


def test_streams_and_whole_replies_share_a_batch(endpoint):
    def check(number):
        reply = endpoint.post(json.dumps({"first": number, "more": 2}), JSON, LINES if number % 3 else JSON)
        expected = b"%d\n0\n1\n" if number % 3 else b"[%d,0,1]"
        assert (reply.headers["X-Own"], reply.body) == (str(number), expected % number)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(check, range(24)))


def test_a_client_that_goes_away(endpoint, tmp_path):
    """TorchServe does not tell its worker, so there the generator runs to its end."""
    gate, is_told = tmp_path / "gate", endpoint.url.endswith("/invocations")
    with opened(endpoint, LINES, first=7, more=3000 if is_told else 20, pause=0.01, gate=str(gate)) as reply:
        assert reply.readline() == b"7\n"
    gate.touch()
    assert endpoint.post('{"first": 1, "more": 0}', JSON).json() == [1]
    assert gate.read_text() == ("closed" if is_told else "")
