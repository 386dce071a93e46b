"""`Handler` under TorchServe's own `Context`. tests/integration has the same on a running server."""

import json
import os
import subprocess
import sys
from unittest.mock import Mock

import pytest
import torch
from ts.context import Context, RequestProcessor
from ts.torch_handler.base_handler import BaseHandler

from mimeserve.archives.packaging import package
from mimeserve.handler import Handler
from mimeserve.testing import Client
from tests.support.cases import BODY
from tests.support.models import CSV, JSON, ROWS, SCORES, check_error, linear, make_folder


@pytest.fixture(autouse=True)
def restore_decoding(monkeypatch):
    monkeypatch.setenv("TS_DECODE_INPUT_REQUEST", "true")


def start(handler, folder, config=None, **manifest):
    context = Context("m", str(folder), {"model": manifest}, 1, None, "0.12", True, Mock(), config or {})
    handler.initialize(context)

    def handle(*requests):
        context.request_processor = [RequestProcessor(headers) for _, headers in requests]
        context.request_ids = dict(enumerate("abcdefgh"[: len(requests)]))
        bodies = handler.handle([row for row, _ in requests], context)
        return [
            (context.get_response_status(index)[0], json.loads(body)) for index, body in enumerate(bodies)
        ]

    return handle


def test_whatever_the_worker_delivers(tmp_path):
    assert issubclass(Handler, BaseHandler)
    replies = start(Handler(), make_folder(tmp_path, linear()))(
        ({"body": BODY}, {"content-type": JSON}),
        ({"body": bytearray(BODY), "query": b"1"}, {"Content-Type": JSON}),
        ({"body": ROWS}, {"CONTENT-TYPE": JSON}),
        ({"data": ROWS}, {}),
        ({"body": "1,2,3\n4,5,6"}, {"Content-Type": f"{CSV}; charset=utf-16"}),
        ({"file": "1,2,3\n4,5,6"}, {"Content-Type": "multipart/form-data", "file": {"content-type": CSV}}),
    )
    assert replies == [(200, SCORES)] * 6


def test_a_parsed_json_string_stays_a_string(tmp_path, monkeypatch):
    handle = start(Handler(), make_folder(tmp_path, linear()))
    monkeypatch.setenv("TS_DECODE_INPUT_REQUEST", "true")
    assert handle(({"body": "[[1,2,3]]"}, {"Content-Type": JSON}))[0][0] == 422


def test_overrides_get_one_request_each(tmp_path):
    class Own(Handler):
        def preprocess(self, data):
            (row,) = data
            return torch.tensor(row["body"]["rows"], dtype=torch.float32)

        def inference(self, data):
            return super().inference(data) + 1

        def postprocess(self, data):
            return [{"id": self.context.get_request_id(0), "best": self.mapping[str(int(data.argmax()))]}]

    handle = start(Own(), make_folder(tmp_path, linear(), index_to_name_json='{"0": "sum", "1": "count"}'))
    bodies = [b'{"rows": [1,2,3]}', b"{}", b'{"rows": [0,-1,0]}']
    first, second, third = handle(*[({"body": body}, {"Content-Type": JSON}) for body in bodies])
    assert (first, third) == ((200, {"id": "a", "best": "sum"}), (200, {"id": "c", "best": "count"}))
    assert (second[0], second[1]["message"]) == (400, "preprocess: KeyError: 'rows'")


def test_a_subclass_may_load_by_itself(tmp_path):
    class Own(Handler):
        def initialize(self, context):
            self.model = linear()

    assert start(Own(), tmp_path)(({"body": BODY}, {})) == [(200, SCORES)]


def test_compile_options_apply(tmp_path):
    handler = Handler()
    folder = make_folder(
        tmp_path, inference="from tests.support.models import linear\ndef model_fn(_): return linear()"
    )
    handle = start(handler, folder, {"pt2": {"compile": {"enable": True, "backend": "eager"}}})
    assert handle(({"body": BODY}, {})) == [(200, SCORES)]
    assert type(handler.model).__name__ == "OptimizedModule"


def test_the_profiler_writes_its_trace(tmp_path, monkeypatch):
    monkeypatch.setenv("ENABLE_TORCH_PROFILER", "true")
    handler, traces = Handler(), []
    handler.profiler_args = {"on_trace_ready": traces.append}
    assert start(handler, make_folder(tmp_path, linear()))(({"body": BODY}, {})) == [(200, SCORES)]
    assert "aten::linear" in [event.name for event in traces[0].events()]


def test_the_folders_handler_is_used_in_process(serve):
    code = """
        from mimeserve.handler import Handler
        class Own(Handler):
            def preprocess(self, data):
                return super().preprocess(data) * 2
            def postprocess(self, data):
                return data.tolist()
            def handle(self, data, context):
                replies = super().handle(data, context)
                context.set_response_header(0, "X-Own", "yes")
                return replies
        """
    client = serve(linear(), handler_py=code)
    assert os.environ["TS_DECODE_INPUT_REQUEST"] == "true"
    reply = client.post("1,2,3", CSV)
    assert (reply.json(), reply.content_type, reply.headers["X-Own"]) == ([642, 12], JSON, "yes")
    check_error(client.post(BODY, JSON), 500, "server.failed", "postprocess", "2 items")
    check_error(client.post("1,2,3\n4,x,6", CSV), 400, "csv.not_a_number")


def test_importing_it_leaves_the_matmul_precision_alone():
    # BaseHandler changes the precision only where it finds an Ampere GPU.
    code = """
import torch
torch.cuda.is_available, torch.cuda.get_device_capability = lambda: True, lambda: (8, 0)
from mimeserve.handler import Handler
print(torch.get_float32_matmul_precision())
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "highest"


def test_repackaging_keeps_a_handler_of_any_name(tmp_path):
    code = (
        "from mimeserve.handler import *\nclass Own(Handler):\n def postprocess(self, data): return ['mine']"
    )
    manifest = {"MAR-INF__MANIFEST_json": '{"model": {"handler": "own.py"}}'}
    package(make_folder(tmp_path / "m", linear(), own_py=code, **manifest), tmp_path / "m.mar")
    with Client(tmp_path / "m.mar") as client:
        assert client.post(BODY, JSON).json() == "mine"
    assert "own" not in sys.modules


@pytest.mark.parametrize(
    ("result", "body"),
    [
        ("[{'top': max(row)} for row in super().postprocess(data)]", b'{"top":321.0}'),
        ("['{\"a\": 1}']", b'{"a":1}'),
        ("[b'PNG']", b"PNG"),
    ],
)
def test_a_handler_written_for_base_handler(serve, result, body):
    code = f"""
        import torch
        from mimeserve.handler import Handler
        class Own(Handler):
            def __init__(self):
                pass
            def initialize(self, context):
                self.device = "cpu"
                self.model = torch.jit.load(context.system_properties["model_dir"] + "/model.pt")
            def preprocess(self, data):
                return torch.tensor([row["body"] for row in data], dtype=torch.float32)
            def postprocess(self, data):
                return {result}
        """
    assert serve(linear(), handler_py=code).post("[1,2,3]", JSON).body == body


def test_a_model_class_is_never_served_without_its_weights(tmp_path):
    net = "import torch\nclass Net(torch.nn.Linear):\n def __init__(self): super().__init__(3, 2, bias=False)"
    torch.save(linear().state_dict(), make_folder(tmp_path, model_py=net) / "model.pt")
    assert start(Handler(), tmp_path, modelFile="model.py")(({"body": BODY}, {})) == [(200, SCORES)]
