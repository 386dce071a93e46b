"""Generators, in process. tests/integration/test_streaming.py has them on both servers."""

import json
import threading

import pytest

from tests.support.models import CSV, JSON, linear

LINES, EVENTS = "application/x-ndjson", "text/event-stream"
PROGRAM = """
import flask, numpy as np
from mimeserve import RequestError
log = []
def model_fn(model_dir): return log
def pieces(*items):
    try:
        for item in items:
            log.append("made")
            if isinstance(item, BaseException):
                raise item
            yield item
    finally:
        log.append("closed")
"""
VALUES = "pieces('a\\nb', {'n': np.float32(0.1)})"
HOOKS = {
    "predict_fn": f"def predict_fn(data, model): return {VALUES}",
    "model": f"def model_fn(model_dir): return lambda data: {VALUES}",
}
WRITERS = {
    "output_fn": "def predict_fn(data, model): pass\ndef output_fn(prediction, accept): return {}",
    "transform_fn": "def transform_fn(model, body, content_type, accept): return {}",
}


@pytest.mark.parametrize("hook", HOOKS)
@pytest.mark.parametrize(
    ("accept", "label", "body"),
    [
        (LINES, LINES, b'"a\\nb"\n{"n":0.1}\n'),
        (EVENTS, EVENTS, b'data: "a\\nb"\n\ndata: {"n":0.1}\n\n'),
        (f"{EVENTS}, {JSON}", EVENTS, b'data: "a\\nb"\n\ndata: {"n":0.1}\n\n'),
        (f"{JSON}, {EVENTS}", JSON, b'["a\\nb",{"n":0.1}]'),
        (None, JSON, b'["a\\nb",{"n":0.1}]'),
    ],
)
def test_accept_chooses(serve, hook, accept, label, body):
    reply = serve(None, PROGRAM + HOOKS[hook]).post("[[1]]", JSON, accept)
    assert (reply.status, reply.content_type, reply.body) == (200, label, body)


@pytest.mark.parametrize("hook", WRITERS)
@pytest.mark.parametrize(
    ("result", "label", "body"),
    [
        ("pieces('data: a\\n\\n', b'data: b\\n\\n', [1])", EVENTS, b"data: a\n\ndata: b\n\ndata: [1]\n\n"),
        ("pieces('a', 'b'), 'text/plain'", "text/plain", b"ab"),
        ("flask.Response(pieces('a', b'b'), content_type='a/b')", "a/b", b"ab"),
    ],
)
def test_a_hook_that_writes_frames_its_own_text(serve, hook, result, label, body):
    reply = serve(None, PROGRAM + WRITERS[hook].format(result)).post("[[1]]", JSON, EVENTS)
    assert (reply.status, reply.content_type, reply.body) == (200, label, body)


@pytest.mark.parametrize(
    "method",
    ["inference(self, data): yield from (1, 2)", "postprocess(self, data): yield from (1, 2)"],
)
def test_a_handlers_method(serve, method):
    handler = f"from mimeserve.handler import Handler\nclass Own(Handler):\n    def {method}"
    client = serve(linear(), handler_py=handler)
    assert client.post("1,2,3", CSV, LINES).body == b"1\n2\n"
    assert client.post("1,2,3", CSV).json() == [1, 2]


@pytest.mark.parametrize("hook", [HOOKS["predict_fn"], *(each.format(VALUES) for each in WRITERS.values())])
def test_sending_holds_no_lock_and_stops_when_the_client_has_gone(serve, hook):
    client, other = serve(None, PROGRAM + hook), serve(None, PROGRAM + hook)
    log = client.model.info.model

    def send(piece):
        thread = threading.Thread(target=other.post, args=("[[1]]", JSON), daemon=True)
        thread.start()
        thread.join(10)
        log.append("held up" if thread.is_alive() else "sent")
        return False

    request = client.model.request(b"[[1]]", {"Content-Type": JSON, "Accept": LINES})
    request.send_early = send
    client.model([request])
    assert log == ["made", "sent", "closed"]


@pytest.mark.parametrize(
    ("failure", "status", "words"),
    [
        ("KeyError('x')", 500, "predict_fn failed"),
        ("SystemExit(1)", 500, "SystemExit"),
        ("RequestError('no', 409)", 409, "no"),
        ("'long' * 100", 413, "max_reply_bytes"),
        ("object()", 500, "no format can hold"),
    ],
)
def test_failures(serve, failure, status, words):
    hook = f"def predict_fn(data, model): return pieces(*[1] * int(data), {failure}, 2)"
    client = serve(None, PROGRAM + hook, {"handler": {"max_reply_bytes": 100}})
    assert client.post("[0]", JSON, LINES).status == status
    for accept, start in ((LINES, b"1\n"), (EVENTS, b"data: 1\n\nevent: error\ndata: ")):
        reply = client.post("[1]", JSON, accept)
        assert (reply.status, reply.body[: len(start)]) == (200, start)
        record = json.loads(reply.body[len(start) :])
        assert record["code"] == status and words in record["error"]
        assert client.model.info.model[-1] == "closed"


def test_an_error_record_starts_its_own_line(serve):
    client = serve(None, PROGRAM + WRITERS["output_fn"].format("pieces('[1,', KeyError())"))
    half, record = client.post("[1]", JSON, LINES).body.splitlines()
    assert (half, json.loads(record)["code"]) == (b"[1,", 500)


def test_a_whole_prediction_is_one_event_only_if_nothing_else_will_do(serve):
    client = serve(linear())
    assert client.post("0,0,0", CSV, EVENTS).body == b"data: [[0.0,0.0]]\n\n"
    assert client.post("0,0,0", CSV, f"{EVENTS}, {JSON}").content_type == JSON


def test_a_format_of_ones_own_keeps_the_name(serve):
    own = f"""
from mimeserve import Serializer, registry
class Own(Serializer):
    media_type = "{EVENTS}"
    def encode(self, value, options): return b"%d values" % len(value)
registry.register(Own())
"""
    assert serve(None, PROGRAM + own + HOOKS["model"]).post("[1]", JSON, EVENTS).body == b"2 values"
