"""Handlers written for TorchServe, in process. tests/integration compares them with TorchServe itself."""

import io
import json
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import torch
from prometheus_client import REGISTRY

from mimeserve import decode
from mimeserve.archives.packaging import package
from mimeserve.cli.checking import report
from mimeserve.handler.common.errors import LoadError
from mimeserve.handler.hosts.torchserve import handle
from mimeserve.handler.usercode.context import Context
from mimeserve.handler.usercode.torchserve.stand_in import new_context
from mimeserve.testing import Client
from tests.support.handlers import STYLES, archive
from tests.support.models import CSV, JSON, check_error, linear, make_folder

ECHO = "def handle(data, context): return data and [row['body'] for row in data]"
INVERSE = STYLES["batch"].source
SEND = "from ts.handler_utils.utils import send_intermediate_predict_response as send\n"
RETRY = {"handler": {"retry_alone": True}}
OURS = "from mimeserve.handler import Handler\nclass Own(Handler):\n"


def naming(handler, **others):
    return {"MAR-INF__MANIFEST_json": json.dumps({"model": {"handler": handler, **others}})}


def batch(client, *numbers, **headers):
    model, headers = client.model, {"Content-Type": JSON, **headers}
    return model([model.request(json.dumps({"n": number}).encode(), headers) for number in numbers])


def stream(client, body, wanted=100):
    """The early pieces that a client takes before it leaves, and the last response."""
    pieces, request = [], client.model.request(body, {"Content-Type": JSON})
    request.send_early = lambda piece: pieces.append(piece.body) or len(pieces) < wanted
    return pieces, client.model([request])[0]


def test_an_archive_answers_the_same_when_repackaged_twice(tmp_path):
    paths, here = [archive("plain_class", tmp_path), tmp_path / "a.mar", tmp_path / "b.tar.gz"], Path.cwd()
    package(paths[0], paths[1])
    package(paths[1], paths[2])
    for path in paths:
        with Client(path) as client:
            assert client.post("you", "text/plain").body.startswith(b"hello YOU [('input', 'text')")
        assert (Path.cwd(), "words" in sys.modules) == (here, False)


def test_invoke_and_check(tmp_path):
    path = str(make_folder(tmp_path, handler_py=ECHO, example_json="[[1, 2]]"))
    command = [sys.executable, "-m", "mimeserve", "invoke", path, f"{path}/example.json", "--accept", CSV]
    assert subprocess.check_output(command).strip() == b"1,2"
    text, has_passed = report(Client(path))
    assert (has_passed, "TorchServe handler handler.py" in text, "ok" in text.split()) == (True, True, True)


def test_a_built_in_handler_under_an_envelope(serve, monkeypatch):
    monkeypatch.setenv("TS_SERVICE_ENVELOPE", "json")
    client = serve(linear(), **naming("base_handler", serializedFile="model.pt"))
    assert client.post('{"instances": [[1.0, 2, 3]]}', JSON).json() == {"predictions": [[321, 6]]}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (naming("image_classifier"), "image_classifier.*torchvision"),
        (naming("absent.py"), "absent"),
        (naming("own.py") | {"own_py": "def handel(data, context): pass"}, "found neither"),
        (naming("own:run") | {"own_py": ECHO}, "no function run"),
        ({"handler_py": "from ts.torch_handler.image_classifier import ImageClassifier as I"}, "torchvision"),
        (
            naming("a.py")
            | {"a_py": "class A: handle = initialize = 1\nclass B(dict): handle = initialize = 1"},
            "found A, B",
        ),
    ],
)
def test_a_handler_is_never_passed_over(serve, monkeypatch, files, message):
    monkeypatch.setitem(sys.modules, "torchvision", None)
    monkeypatch.setitem(sys.modules, "captum", None)
    with pytest.raises(LoadError, match=message.replace("torchvision", "(torchvision|captum)")):
        serve(linear(), **files)


@pytest.mark.parametrize(
    "files",
    [
        {"handler_py": "import absent  # the Lambda's Handler"},
        {"handler_py": "ts = 1\nwith open('absent') as handle: pass"},
        {"handler_py": "import logging\nclass Quiet(logging.Handler): pass"},
        {"handler_py": "class Job:\n def initialize(self): 1 / 0\n def handle(self): 1", "inference": ""},
        {"handler_py": "handle = open('absent')"},
        {"handler_py": "import absent\nfrom base import run", "base_py": "from ts import *"},
        {"handler_py": "import absent\nfrom base import *", "base_py": "from handler import *"},
        naming("inference.py") | {"inference_py": "def predict_fn(data, model): return model(data)"},
        naming("mimeserve_handler.py", ownHandler="own.py") | {"own_py": ""},
        naming("own.py") | {"own_py": "from mimeserve.handler.hosts.torchserve import handle"},
        naming("sagemaker_pytorch_serving_container.handler_service"),
    ],
)
def test_a_folder_with_no_real_handler_is_served_by_the_pipeline(serve, files):
    assert serve(linear(), **files).post("1,2,3\n", CSV).json() in ([321, 6], [[321, 6]])


OWN_REPLY = " def postprocess(self, data): return [[7]]"
PLAIN = "class Own:\n def initialize(self, context): pass\n def handle(self, data, context): return [[7]]"


@pytest.mark.parametrize(
    "files",
    [
        {"handler_py": "from base import Own\nclass Mine(Own):\n" + OWN_REPLY, "base_py": OURS + " pass"},
        {"handler_py": "import base as b\nclass Mine(b.Own): pass", "base_py": PLAIN},
        {"handler_py": "from lib import base\nclass Mine(base.Own): pass", "lib__base_py": PLAIN},
        {"handler_py": "from a import *", "a_py": "from b import *", "b_py": "handle = lambda *_: [[7]]"},
        {"handler_py": "import base\nhandle = base.run", "base_py": "def run(data, context): return [[7]]"},
        naming("mimeserve_handler.py") | {"mimeserve_handler_py": OURS + OWN_REPLY},
        naming("mimeserve_handler.py") | {"mimeserve_handler_py": PLAIN},
    ],
)
def test_a_handler_is_found_however_it_is_put_together(serve, files):
    assert serve(linear(), **files).post("[[1,2,3]]", JSON).json() == [7]


def test_an_asynchronous_handler(serve):
    source = """
        import asyncio
        class Echo:
            def initialize(self, context): self.loops = set()
            async def handle(self, data, context):
                self.loops.add(asyncio.get_running_loop())
                return [await asyncio.sleep(0, len(self.loops) / row["body"]["n"]) for row in data]
        """
    client = serve(handler_py=source, config=RETRY)
    good, bad = batch(client, 2, 0)
    assert (good.body, bad.status, batch(client, 4)[0].body) == (b"0.5", 503, b"0.25")
    with pytest.raises(LoadError, match="original archive"):
        handle(None, new_context(folder := client.model.info.folder, Context(folder)))


def test_a_cancelled_handler_fails_only_its_request(serve):
    source = "import asyncio\nclass A:\n def initialize(*_): pass\n async def handle(*_): raise "
    assert serve(handler_py=source + "asyncio.CancelledError").post("").status == 503


def test_a_slice_of_the_batch_holds_no_other_requests_values(serve):
    source = "import torch\ndef handle(data, context): return [*torch.tensor([[1], [2]])]"
    first, _ = batch(serve(handler_py=source), 1, 2)
    saved = torch.load(io.BytesIO(first.whole()))
    assert (saved.tolist(), saved.untyped_storage().nbytes()) == ([1], 8)


@pytest.mark.parametrize("accept", ["application/x-npy", JSON, CSV, "application/jsonlines"])
def test_a_second_try_does_not_overwrite_an_earlier_reply(serve, accept):
    source = """
        import numpy
        kept = numpy.zeros((3, 300_000, 2), int)
        def handle(data, context):
            for index, row in enumerate(data or ()):
                kept[index] = 6 // row["body"]["n"]
            return data and list(kept[: len(data)])
        """
    first, _, _ = batch(serve(handler_py=source, config=RETRY), 1, 0, 2, Accept=accept)
    assert np.unique(decode(first.whole(), accept)).tolist() == [6]


def test_a_copy_of_the_toolkits_handler_is_replaced_unless_it_was_changed(serve, monkeypatch):
    # The toolkit adds code/ to this variable, which later servers would inherit.
    monkeypatch.setenv("PYTHONPATH", os.environ.get("PYTHONPATH", ""))
    source = Path(find_spec("sagemaker_pytorch_serving_container.handler_service").origin).read_text()
    files = naming("service.py") | {"inference": "def predict_fn(data, model): return model(data) + 1"}
    assert serve(linear(), service_py=source, **files).post("1,2,3", CSV).json() == [[322, 7]]
    source += "\n    def handle(self, data, context): return ['own']"
    assert serve(linear(), service_py=source, **files).post("1,2,3", CSV).body == b"own"


def test_keys_of_a_subclass(tmp_path, caplog):
    config = {"handler": {"threshold": 1, "merge_batch": True}}
    folder = make_folder(tmp_path / "m", linear(), config=config, handler_py=OURS + " pass")
    package(folder, tmp_path / "m.mar")
    assert Client(folder).post("[[1,2,3]]", JSON).status == 200
    assert ("Did you mean merge_batches?" in caplog.text, "threshold" in caplog.text) == (True, False)
    make_folder(folder, config={"handler": {"task": 3}})
    for load in (Client, lambda folder: package(folder, tmp_path / "m.mar")):
        with pytest.raises(LoadError, match=r"handler\.task: expected text"):
            load(folder)


def test_a_setting_with_a_value_that_is_not_ours_is_left_to_the_handler(serve, caplog):
    client = serve(handler_py=ECHO, config={"handler": {"max_queue": "many", "max_reply_bytes": 3}})
    assert "max_queue" in caplog.text
    check_error(client.post("four"), 413, "limit.reply_bytes")


@pytest.mark.parametrize(
    ("source", "config", "headers", "statuses"),
    [
        (INVERSE, RETRY, {}, [200, 503]),
        (INVERSE, {}, {}, [503, 503]),
        (INVERSE, RETRY | {"sequenceBatching": True}, {}, [503, 503]),
        (INVERSE, RETRY, {"ts_request_sequence_id": "a"}, [503, 503]),
        (SEND + INVERSE, RETRY, {}, [503, 503]),
    ],
)
def test_who_is_tried_alone(serve, source, config, headers, statuses):
    responses = batch(serve(handler_py=source, config=config), 1, 0, **headers)
    assert [each.status for each in responses] == statuses


@pytest.mark.parametrize(
    ("error", "status"),
    [("ValueError(text)", 503), ("PredictionException(text, 418)", 418), ("RequestError(text)", 422)],
)
def test_a_failed_batch_shows_nobody_anothers_data(serve, error, status):
    source = f"""
        from mimeserve import RequestError
        from ts.utils.util import PredictionException
        def handle(data, context):
            if text := data and data[-1]["body"]["n"]:
                raise {error}
        """
    innocent, _ = batch(serve(handler_py=source), 1, "secret")
    assert (innocent.status, b"in its batch" in innocent.body, b"secret" in innocent.body) == (
        status,
        True,
        False,
    )


def test_torchserves_own_handlers_are_tried_alone(serve):
    assert serve(linear(), **naming("base_handler", serializedFile="model.pt")).model.info.may_retry


def test_an_explanation_does_not_share_a_batch(tmp_path):
    with Client(archive("subclass", tmp_path)) as client:
        headers = [{"Content-Type": JSON, "explain": asked} for asked in ("False", "True", "False")]
        first, second, third = client.model([client.model.request(b"[1, 2, 3]", each) for each in headers])
    assert (first.body, third.body) == (b"setosa", b"setosa")
    assert json.loads(second.body) == {"weights": [[1, 20, 300]]}


def test_which_accept_names_a_format(serve):
    client = serve(handler_py=ECHO)
    assert client.post("[1]", JSON, "text/html, image/gif, */*; q=.2").body == b"[\n  1\n]"
    assert client.post("[1]", JSON, "application/json, text/plain, */*").body == b"[1]"
    assert client.post('"setosa"', JSON, JSON).body == b"setosa"
    check_error(client.post("[1]", JSON, "text/html"), 406, "media.not_acceptable")


def test_an_array_is_written_as_json(serve):
    reply = serve(handler_py="import numpy\ndef handle(data, _): return [numpy.arange(2)]").post("")
    assert (reply.content_type, reply.json()) == (JSON, [0, 1])


def test_each_model_has_its_own_metrics(serve):
    source = "def handle(data, context): return data and [context.metrics.add_counter('Seen-it', 2)]"
    for name in ("one", "two", "two"):
        serve(handler_py=source, **naming("handler.py", modelName=name)).post("")
    (metric,) = [each for each in REGISTRY.collect() if each.name == "Seen_it"]
    totals = {each.labels["ModelName"]: each.value for each in metric.samples if "total" in each.name}
    assert totals == {"one": 2, "two": 4}


PIECES = """
    for count in range(int({count})):
        send([str(1 // (3 - count))], {context}.request_ids, "", 200, {context})
    return {end}
"""
SENDERS = {
    "stock": {
        "handler_py": SEND
        + "def handle(data, context):\n    if not data: return"
        + PIECES.format(count="data[0]['body']", context="context", end="['7']")
    },
    "subclass": {
        "handler_py": SEND
        + OURS
        + "  def inference(self, data):"
        + PIECES.format(count="data", context="self.context", end=7)
    },
    "hook": {
        "inference": SEND
        + "def predict_fn(data, model, context):"
        + PIECES.format(count="data", context="context", end=7)
    },
}


@pytest.mark.parametrize("sender", SENDERS)
def test_early_pieces(serve, sender):
    client = serve(linear(), **SENDERS[sender])
    pieces, last = stream(client, b"3")
    assert (pieces, last.body) == ([b"0", b"0", b"1"], b"7")
    assert client.post("3", JSON).body == b"0017"
    assert stream(client, b"3", wanted=1)[0] == [b"0"]
    pieces, last = stream(client, b"4")
    assert (len(pieces), last.body[:1], last.error) == (3, b"\n", None)
    assert "ZeroDivisionError" in json.loads(last.body)["message"]
    assert client.post("4", JSON).status >= 500


HOOK_TURNS = """
left = {}
def predict_fn(data, model, context):
    name = context.get_request_id()
    left[name] = left.get(name, int(data) + 1) - 1
    context.stopping_criteria = [lambda result: 1 / (result["left"] - 9) and result["left"] == 0]
    return {"left": left[name]}
"""


@pytest.mark.parametrize("files", [{"handler_py": STYLES["turns"].source}, {"inference": HOOK_TURNS}])
def test_further_turns(serve, files):
    client = serve(linear(), **files)
    pieces, last = stream(client, b"2")
    assert [json.loads(each)["left"] for each in [*pieces, last.body]] == [2, 1, 0]
    assert len(stream(client, b"-1", wanted=5)[0]) == 5
    assert client.post("1", JSON).body.translate(None, b" \n") == b'{"left":1}{"left":0}'


def test_a_short_stream_does_not_wait_for_a_long_one(serve):
    model, pieces = serve(handler_py=STYLES["turns"].source).model, []
    requests = [model.request(body, {"Content-Type": JSON}) for body in (b"1", b"3")]
    for request in requests:
        request.send_early = lambda piece: pieces.append(json.loads(piece.body)["left"]) or True
    short, long = model(requests)
    assert (pieces, short.body, json.loads(long.body)) == ([1, 3, 0, 2, 1], b"", {"left": 0})


def test_a_criterion_that_fails(serve):
    check_error(serve(linear(), HOOK_TURNS).post("10", JSON), 500, "server.failed", "stopping_criteria")


def test_an_endless_stream_that_is_gathered_ends_at_the_limit(serve):
    client = serve(handler_py=STYLES["turns"].source, config={"handler": {"max_reply_bytes": 100}})
    check_error(client.post("-1", JSON), 413, "limit.reply_bytes")
