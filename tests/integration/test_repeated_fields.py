"""Two files under one name are refused, by every way in, and their neighbours in a batch are answered."""

import gzip
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from mimeserve.archives.packaging import stage
from mimeserve.testing import Client
from tests.support.cases import GZIP, form
from tests.support.folders import write
from tests.support.models import CSV, JSON, check_error

MODEL = "def model_fn(_): return lambda data: data\n"
OWN_HANDLE = """
import json
from mimeserve.handler import Handler

class Own(Handler):
    def initialize(self, context):
        pass

    def handle(self, rows, context):
        return [json.loads(row.get("data") or row["body"]) for row in rows]
"""
STOCK = "def handle(rows, context): return rows and [row.get('data') or row['body'] for row in rows]"
WAYS = {
    "plain": {"code/inference.py": MODEL},
    "own_handle": {"handler.py": OWN_HANDLE},
    "stock": {"handler.py": STOCK},
}
TWICE = [
    form(("data", CSV, b"1,2"), ("data", CSV, b"3,4")),
    form(("data", None, b"[1]"), ("data", None, b"[2]")),
    form(("file", JSON, b"[1]"), ("data", JSON, b"[1]"), ("file", JSON, b"[2]")),
    (b"data=[1]&data=[2]", "application/x-www-form-urlencoded"),
]
ONCE = form(("data", JSON, b"[5]"))


@pytest.mark.parametrize("way", WAYS)
def test_a_name_that_is_used_twice(torchserve, tmp_path, way):
    config = {"model-config.yaml": json.dumps({"batchSize": 4, "maxBatchDelay": 30})}
    stage(source := write(tmp_path / "source", WAYS[way] | config), tmp_path / way, name=way)
    with torchserve.model(way, tmp_path / way) as endpoint, Client(source) as client:
        for twice in TWICE:
            with ThreadPoolExecutor(3) as pool:
                before, refused, after = pool.map(lambda sent: endpoint.post(*sent), (ONCE, twice, ONCE))
            error = check_error(refused, 400, "form.malformed", "is used twice")
            assert client.post(*twice).json() == error
            assert before.json() == after.json() == [5]
        if way == "own_handle":
            assert endpoint.post(gzip.compress(b"[6]"), JSON, None, GZIP).json() == [6]


def test_under_the_toolkit(multi_model, tmp_path):
    code = MODEL + "from mimeserve.sagemaker import transform_fn"
    with multi_model.model("fields", write(tmp_path, {"code/inference.py": code})) as endpoint:
        assert endpoint.post(*form(("body", JSON, b"[5]"))).json() == [5]
        reply = endpoint.post(*form(("body", JSON, b"[1]"), ("body", JSON, b"[2]")))
        check_error(reply, 400, "form.malformed", "'body' is used twice")
