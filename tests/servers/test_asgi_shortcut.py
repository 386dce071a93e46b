"""Which requests the event loop answers by itself."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
import torch
from starlette.testclient import TestClient

from mimeserve.asgi import create_app
from mimeserve.handler.hosts.asgi import shortcut
from mimeserve.handler.models.torchscript import Script
from mimeserve.handler.pipeline import Pipeline
from tests.models import CSV, JSON, NPY, ROWS, SCORES, linear, make_folder, npy
from tests.servers.support import AsgiServer

BODY = json.dumps(ROWS)
OWN_FORMAT = """
from mimeserve import Serializer, registry
class Own(Serializer):
    media_type = "text/own"
    def encode(self, value, options): return b"own"
registry.register(Own())
"""


@pytest.fixture
def serve(tmp_path, monkeypatch):
    """A function that posts, and gives the reply and whether the request was queued."""
    monkeypatch.setattr(shortcut, "QUICK_SECONDS", 60)  # however slow this machine is
    threads, run = [], Pipeline.__call__
    monkeypatch.setattr(
        Pipeline, "__call__", lambda *args: threads.append(threading.current_thread().name) or run(*args)
    )

    def start(*args, **kwargs):
        app = create_app(make_folder(tmp_path / "m", *args, **kwargs))
        client = stack.enter_context(TestClient(app))
        assert app.wait()

        def post(body, content_type=JSON, accept=JSON):
            reply = client.post(
                "/invocations", content=body, headers={"Content-Type": content_type, "Accept": accept}
            )
            return reply, threads[-1] == "mimeserve-model"

        post.client = client
        return post

    with ExitStack() as stack:
        yield start


def prove(post, *request):
    assert all(post(*request)[1] for _ in range(shortcut.QUICK_IN_A_ROW))


def test_only_a_request_like_the_quick_ones_skips_the_queue(serve):
    post = serve(linear())
    prove(post, BODY)
    reply, was_queued = post("[[-1.5, 0, 1e1], [1, 2, 3]]")
    assert (reply.json(), was_queued) == ([[998.5, 8.5], SCORES[0]], False)
    assert reply.headers["x-request-id"]
    assert 'mimeserve_stage_seconds_count{stage="queue"} 9.0' in post.client.get("/metrics").text
    for other in [(json.dumps(ROWS * 2),), (BODY, JSON, CSV), (f'{{"instances": {BODY}}}',)]:
        assert post(*other)[1]


def test_a_fault_gets_its_error_and_ends_the_shortcut(serve):
    post = serve(linear())
    prove(post, BODY)
    reply, was_queued = post(BODY.replace("1", "1e99"))
    assert (reply.status_code, reply.json()["type"], was_queued) == (422, "input.out_of_range", False)
    assert post(BODY)[1]


def test_a_slow_answer_ends_the_shortcut(serve, monkeypatch):
    post = serve(linear())
    prove(post, BODY)
    monkeypatch.setattr(shortcut, "QUICK_SECONDS", 0)
    assert [post(BODY)[1] for _ in range(12)] == [False] + [True] * 11


@pytest.mark.parametrize(
    ("folder", "sent"),
    [
        ({"inference": "def predict_fn(data, model): return model(data)"}, (BODY,)),
        ({"inference": OWN_FORMAT}, (BODY,)),
        ({"config": {"handler": {"merge_batches": True}}}, (BODY,)),
        ({}, (json.dumps(ROWS * 1000),)),
        ({}, (npy(ROWS), NPY)),
    ],
    ids=["hook", "format", "merging", "large", "binary"],
)
def test_what_always_queues(serve, folder, sent):
    post = serve(linear(), **folder)
    prove(post, *sent)
    reply, was_queued = post(*sent)
    assert (reply.status_code, was_queued) == (200, True)


def test_the_loop_does_not_wait_for_a_busy_model(serve, monkeypatch):
    post, is_busy, may_end = serve(linear()), threading.Event(), threading.Event()
    prove(post, BODY)
    predict = Script.predict
    monkeypatch.setattr(
        Script, "predict", lambda *args: (is_busy.set(), may_end.wait(60), predict(*args))[-1]
    )
    with ThreadPoolExecutor(3) as pool:
        try:
            slow = pool.submit(post, json.dumps(ROWS * 2))
            assert is_busy.wait(60)
            quick = pool.submit(post, BODY)
            time.sleep(0.2)  # for it to arrive
            assert pool.submit(post.client.get, "/ping").result(20).status_code == 200
        finally:
            may_end.set()
    assert (slow.result()[0].json(), quick.result()[0].json(), quick.result()[1]) == (
        SCORES * 2,
        SCORES,
        True,
    )


def test_a_real_server_gives_each_client_its_own_answer(tmp_path):
    with AsgiServer(make_folder(tmp_path, linear())) as server, ThreadPoolExecutor(4) as pool:

        def score(number):  # a long body now and then keeps the model's thread at work
            rows = 1 if number % 10 else 3000
            return server.endpoint().post(json.dumps([[number, 0, 0]] * rows), JSON).json()[-1]

        assert list(pool.map(score, range(400))) == [[number, number] for number in range(400)]


class Forward(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.seen = torch.zeros(0)


class LoopsByShape(Forward):
    def forward(self, x):
        for _ in range(x.size(0)):
            x = x + 1
        return x, x


class LoopsByValue(Forward):
    def forward(self, x):
        while x.sum() > 0:
            x = x - 1
        return x


class SizesByValue(Forward):
    def forward(self, x):
        return torch.ones(int(x[0, 0])) if x.dim() == 2 else x


class Repeats(Forward):
    def forward(self, x):
        return x.repeat_interleave(x.long())


class TakesSteps(Forward):
    def forward(self, x, steps: int = 1):
        return x.repeat(steps, 1)


class Remembers(Forward):
    def forward(self, x):
        self.seen = torch.cat([self.seen, x])
        return self.seen


def layers():
    nn = torch.nn
    return nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.ReLU(), nn.Dropout(), nn.Softmax(1)).eval()


@pytest.mark.parametrize(
    ("module", "is_steady"),
    [
        (LoopsByShape, True),
        (lambda: torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.ReLU(), torch.nn.Dropout()), True),
        (lambda: torch.jit.trace(layers(), torch.ones(2, 3)), True),
        *((each, False) for each in (LoopsByValue, SizesByValue, Repeats, TakesSteps, Remembers)),
        (lambda: torch.nn.Sequential(LoopsByValue()), False),
    ],
)
def test_which_graphs_are_steady(module, is_steady):
    assert Script(torch.jit.script(module()), "cpu").is_steady() == is_steady
