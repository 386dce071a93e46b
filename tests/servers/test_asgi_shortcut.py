"""Which requests the event loop answers by itself."""

import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from prometheus_client.parser import text_string_to_metric_families

from mimeserve.asgi import create_app
from mimeserve.handler.hosts.asgi import shortcut
from mimeserve.handler.hosts.asgi.queue import ModelQueue
from mimeserve.handler.models.torchscript import Script
from tests.cases import TENSOR
from tests.models import CSV, JSON, NPY, ROWS, SCORES, linear, make_folder, npy
from tests.servers.support import AsgiServer, Endpoint

BODY = json.dumps(ROWS)
HANDLER = "from mimeserve.handler import Handler\nclass Own(Handler): pass"


class Served:
    """A queue with its thread, as `serve` has them."""

    def __init__(self, folder):
        self.queue = ModelQueue(folder, owns_process=True)
        self.queue.load()
        self.thread = threading.Thread(target=self.queue.drain)
        self.thread.start()

    async def send(self, body, content_type=JSON, accept=JSON):
        content = body.encode() if isinstance(body, str) else body
        headers = {"content-type": content_type, "accept": accept}
        return await self.queue.answer(self.queue.admit().request(content, headers))

    def post(self, *request):
        return asyncio.run(self.send(*request))

    def queues(self, *request):
        response = self.post(*request)
        assert response.status == 200
        return response.seconds["queue"] > 0

    def prove(self, *request):
        assert all(self.queues(*request) for _ in range(shortcut.QUICK_IN_A_ROW))


@pytest.fixture
def serve(tmp_path, monkeypatch):
    monkeypatch.setattr(shortcut, "QUICK_SECONDS", 60)  # however slow this machine is
    started = []

    def start(module=None, **files):
        started.append(Served(make_folder(tmp_path / "m", module or linear(), **files)))
        return started[0]

    yield start
    started[0].queue.close()
    started[0].thread.join()


def test_only_a_request_like_the_quick_ones_skips_the_queue(serve):
    served = serve()
    served.prove(BODY)
    response = served.post("[[-1.5, 0, 1e1], [1, 2, 3]]")
    assert (json.loads(response.body), response.seconds["queue"]) == ([[998.5, 8.5], SCORES[0]], 0)
    assert served.queues(json.dumps(ROWS * 2))
    assert served.queues(BODY, JSON, CSV)


def test_a_fault_gets_its_error_and_ends_the_shortcut(serve):
    served = serve()
    served.prove("1,2,3", CSV)
    response = served.post("1e99,2,3", CSV)
    assert (response.status, response.error.type, response.seconds["queue"]) == (422, "input.out_of_range", 0)
    assert served.queues("1,2,3", CSV)


def test_a_slow_answer_ends_the_shortcut(serve, monkeypatch):
    served = serve()
    served.prove(BODY)
    monkeypatch.setattr(shortcut, "QUICK_SECONDS", 0)
    assert [served.queues(BODY) for _ in range(12)] == [False] + [True] * 11


def test_only_so_many_kinds_are_remembered(serve, monkeypatch):
    served = serve()
    monkeypatch.setattr(shortcut, "MOST_KINDS", 3)
    served.prove(BODY)
    assert all(served.queues(BODY + " " * spaces) for spaces in (1, 2, 3, 0))


@pytest.mark.parametrize(
    ("files", "sent"),
    [
        ({"inference": "import torch"}, (BODY,)),
        ({"handler_py": HANDLER}, (BODY,)),
        ({"config": {"handler": {"merge_batches": True}}}, (BODY,)),
        ({"module": torch.nn.Hardswish()}, (BODY,)),
        ({}, (json.dumps(ROWS * 1000),)),
        ({}, (npy(ROWS), NPY)),
        ({}, (json.dumps({"inputs": [TENSOR]}),)),
    ],
    ids=["inference.py", "handler", "merging", "unlisted operator", "large", "binary", "a shape in digits"],
)
def test_what_always_queues(serve, files, sent):
    served = serve(**files)
    served.prove(*sent)
    assert served.queues(*sent)


def test_the_rest_of_a_burst_queues(serve):
    served = serve()
    served.prove(BODY)

    async def burst():
        return await asyncio.gather(*(served.send(BODY) for _ in range(5)))

    assert [response.seconds["queue"] > 0 for response in asyncio.run(burst())] == [False] + [True] * 4


def test_the_loop_does_not_wait_for_a_busy_model(serve, monkeypatch):
    served, may_end, predict = serve(), threading.Event(), Script.predict
    served.prove(BODY)
    monkeypatch.setattr(Script, "predict", lambda *args: may_end.wait(5) and predict(*args))

    async def quick_after_slow():
        tasks = []
        for body in (json.dumps(ROWS * 2), BODY):
            tasks.append(asyncio.create_task(served.send(body)))
            await asyncio.sleep(0.01)
        may_end.set()
        return [json.loads((await task).body) for task in tasks]

    assert asyncio.run(quick_after_slow()) == [SCORES * 2, SCORES]


def test_a_mounted_application_always_queues(tmp_path):
    app = create_app(make_folder(tmp_path, linear()))
    assert app.wait()
    app.close()
    assert not isinstance(app._queue.answer, shortcut.Shortcut)


def test_a_real_server_takes_it_and_gives_each_client_its_own_answer(tmp_path):
    with AsgiServer(make_folder(tmp_path, linear())) as server, ThreadPoolExecutor(4) as pool:

        def score(number):  # a long body now and then keeps the model's thread at work
            rows = 1 if number % 10 else 3000
            return server.endpoint().post(json.dumps([[number, 0, 0]] * rows), JSON).json()[-1]

        def queued_seconds_after_a_request():
            assert score(1) == [1, 1]
            families = text_string_to_metric_families(Endpoint(f"{server.url}/metrics").get().body.decode())
            sums = [each for family in families for each in family.samples if each.name.endswith("_sum")]
            return next(each.value for each in sums if each.labels["stage"] == "queue")

        assert any(queued_seconds_after_a_request() == queued_seconds_after_a_request() for _ in range(500))
        assert list(pool.map(score, range(400))) == [[number, number] for number in range(400)]


class LoopsByShape(torch.nn.Module):
    def forward(self, x):
        for _ in range(x.size(0)):
            x = x + 1
        return x, x


class Flattens(torch.nn.Module):
    def forward(self, x):
        return x.view(x.size(0), -1)


class LoopsByValue(torch.nn.Module):
    def forward(self, x):
        while x.sum() > 0:
            x = x - 1
        return x


class SizesByValue(torch.nn.Module):
    def forward(self, x):
        return x[: int(x[0, 0])] if x.dim() == 2 else x


class TakesNumber(torch.nn.Module):
    def forward(self, steps: int):
        for _ in range(steps):
            steps += 1
        return steps


class Masks(torch.nn.Module):
    def forward(self, x):
        return x[x > 0.5]


class Remembers(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.seen = torch.zeros(0)

    def forward(self, x):
        self.seen = torch.cat([self.seen, x])
        return self.seen


class HasNoForward(torch.nn.Module):
    pass


def hooked():
    def hook(module, given: tuple[torch.Tensor]) -> None:
        pass

    module = Flattens()
    module.register_forward_pre_hook(hook)
    return module


def traced():
    nn = torch.nn
    layers = nn.Sequential(nn.Conv1d(1, 2, 3), nn.BatchNorm1d(2), nn.ReLU(True), Flattens(), nn.Softmax(1))
    return torch.jit.trace(layers.eval(), torch.ones(2, 1, 5))


@pytest.mark.parametrize(
    ("module", "is_steady"),
    [
        *((each, True) for each in (LoopsByShape, Flattens, traced)),
        (lambda: torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.ReLU(), torch.nn.Dropout()), True),
        *((each, False) for each in (LoopsByValue, SizesByValue, TakesNumber, Masks, Remembers)),
        *((each, False) for each in (HasNoForward, hooked)),
        (lambda: torch.nn.Sequential(LoopsByValue()), False),
    ],
)
def test_which_graphs_are_steady(module, is_steady):
    assert Script(torch.jit.script(module()), "cpu").is_steady() == is_steady


def test_only_the_cpu_is_steady():
    assert not Script(torch.jit.script(Flattens()), "cuda").is_steady()
