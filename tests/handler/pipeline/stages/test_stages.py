"""Which stages a model gets, and what they share with other models."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import cloudpickle
import pytest

from mimeserve import CannotHold, Serializer
from mimeserve.cli.checking import report
from mimeserve.testing import Client
from tests.support.cases import BODY
from tests.support.models import CSV, JSON, check_error, linear, make_folder

HANDLER = "from mimeserve.handler import Handler\nclass Own(Handler):\n def {}(self, data): return data"


@pytest.mark.parametrize(
    ("folder", "stages"),
    [
        ({}, "negotiate, decode, unwrap, conform, predict, present, wrap, encode"),
        (
            {"inference": "def input_fn(a, b): pass\ndef output_fn(a, b): pass"},
            "negotiate, decode (input_fn), predict, present, encode (output_fn)",
        ),
        (
            {"inference": "def predict_fn(a, b): pass"},
            "negotiate, decode, unwrap, conform, predict (predict_fn), present, wrap, encode",
        ),
        ({"inference": "def transform_fn(a, b, c, d): pass"}, "negotiate, predict (transform_fn)"),
        (
            {"handler_py": HANDLER.format("postprocess")},
            "negotiate, decode, unwrap, conform, predict, present (postprocess), wrap, encode",
        ),
    ],
)
def test_check_prints_the_stages(serve, folder, stages):
    assert f"\nstages     {stages}\n" in report(serve(linear(), **folder))[0]


@pytest.mark.parametrize("merges", [False, True])
def test_a_model_may_fill_the_transform_and_present_places(serve, merges):
    local = serve(linear(), config={"handler": {"merge_batches": merges}}).model
    model = local.service.pipeline.model
    model.transform = lambda given: replace(given, params={}) if given.params else given
    model.present = lambda scores: {"best": scores.argmax(-1)}
    pipeline = replace(local.service.pipeline)
    assert (
        str(pipeline.stages)
        == "negotiate, decode, unwrap, transform, conform, predict, present, wrap, encode"
    )
    bodies = [b"[[1,2,3]]", b'{"instances": [[1,-1,0.05]], "params": {"dropped": 1}}', b"[[1,2,3],[1,2,3]]"]
    replies = pipeline([local.request(body, {"Content-Type": JSON}) for body in bodies])
    assert [each.body for each in replies] == [
        b'{"best":[0]}',
        b'{"predictions":{"best":[1]}}',
        b'{"best":[0,0]}',
    ]


@pytest.mark.parametrize(
    ("code", "stage"),
    [
        ("def model_fn(_): return lambda data: (1 / n for n in (1, 0))", "predict"),
        ("def predict_fn(data, model): return (1 / n for n in (1, 0))", "predict_fn"),
    ],
)
def test_a_generators_failure_is_its_makers(serve, code, stage):
    check_error(serve(linear(), code).post(BODY, JSON), 500, "server.failed", f"{stage} failed (")


class Pieces(Serializer):
    media_type = "text/x-pieces"

    def encode(self, value, options):
        if len(value) == 3:
            raise CannotHold("not three")
        for row in value:
            yield f"{1 // int(row[1])};"


def test_a_reply_may_come_in_pieces(serve):
    code = f"from {__name__} import Pieces\nimport mimeserve\nmimeserve.registry.register(Pieces())"
    client = serve(linear(), code, {"handler": {"max_reply_bytes": 30}})
    accept = f"{Pieces.media_type}, {CSV}"
    (response,) = client.model([client.model.request(b"[[1,0,0],[2,0,0]]", {"Accept": accept})])
    assert list(response.body) == [b"1;", b"0;"]
    assert client.post("[[1,0,0],[2,0,0]]", JSON, accept).body == b"1;0;"
    assert client.post("1,0,0\n" * 3, CSV, accept).content_type == CSV
    check_error(client.post("[[1,0,0],[0,0,0]]", JSON, accept), 500, "server.failed", "encode failed")
    check_error(client.post("1,0,0\n" * 16, CSV, accept), 413, "limit.reply_bytes")


LATE = """
class Late:
    def __call__(self, data):
        {statement}
        return sibling.NUMBER
def model_fn(_): return Late()
"""


@pytest.mark.parametrize(
    "statement", ["import sibling", "sibling = __import__('sibling')", "import os, sibling as sibling"]
)
@pytest.mark.parametrize("early", ["", "import sibling as imported_at_load"])
def test_a_model_that_imports_late_gets_its_own_modules(serve, statement, early):
    code = early + LATE.format(statement=statement)
    clients = [serve(inference=code, code__sibling_py=f"NUMBER = {number}") for number in (1, 2)]
    assert [client.post("[1]", JSON).json() for client in clients * 2] == [1, 2, 1, 2]


@pytest.mark.parametrize("found", ["pickle.loads(SAVED).number()", "sys.modules['sibling'].NUMBER"])
def test_a_model_that_looks_a_module_up_gets_its_own(serve, found):
    code = "import pickle, sys, sibling\nSAVED = pickle.dumps(sibling.Own())\n"
    code += f"def model_fn(_): return lambda _: {found}"
    sibling = "NUMBER = {}\nclass Own:\n def number(self): return NUMBER"
    clients = [serve(inference=code, code__sibling_py=sibling.format(number)) for number in (1, 2)]
    assert [client.post("[1]", JSON).json() for client in clients * 2] == [1, 2, 1, 2]


def test_a_pickled_function_that_imports_late_gets_its_own_modules(tmp_path):
    for number in (1, 2):
        folder = make_folder(tmp_path / str(number), sibling_py=f"NUMBER = {number}")
        (folder / "m.pkl").write_bytes(cloudpickle.dumps(lambda _: __import__("sibling").NUMBER))
    clients = [Client(tmp_path / name) for name in "12"]
    assert [client.post("[1]", JSON).json() for client in clients * 2] == [1, 2, 1, 2]


def test_a_slow_hook_holds_up_only_other_folders_with_code(serve):
    plain, hooked = (
        serve(linear()),
        serve(linear(), "def predict_fn(data, model): return 1"),
    )
    slow = serve(inference="def model_fn(_): return []\ndef predict_fn(data, model): return model[0]()")
    has_started, may_end = threading.Event(), threading.Event()
    slow.model.info.model.append(lambda: has_started.set() or may_end.wait(60))
    with ThreadPoolExecutor(3) as pool:
        first = pool.submit(slow.post, BODY, JSON)
        assert has_started.wait(60)
        second = pool.submit(hooked.post, BODY, JSON)
        assert pool.submit(plain.post, BODY, JSON).result(60).status == 200
        assert not first.done() and not second.done()
        may_end.set()
    assert (first.result().json(), second.result().json()) == (True, 1)


def test_a_hook_that_calls_another_model_keeps_its_own_modules(serve):
    inner = serve(inference=LATE.format(statement="import sibling"), code__sibling_py="NUMBER = 1")
    code = "def model_fn(_): return []\n"
    code += "def predict_fn(data, model): return [model[0](), __import__('sibling').NUMBER]"
    outer = serve(inference=code, code__sibling_py="NUMBER = 2")
    outer.model.info.model.append(lambda: inner.post("[1]", JSON).json())
    assert outer.post("[1]", JSON).json() == [1, 2]
