"""On each server, user code is called once for a request, and a script gets the same input."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.calls import check_one_call_each, make
from tests.support.models import CSV, JSON, make_folder
from tests.support.servers import AsgiServer

UNDER_TOOLKIT = """
import joblib
from mimeserve.sagemaker import input_fn, output_fn
def model_fn(path): return joblib.load(path + "/model.pkl")
counted = predict_fn
def predict_fn(data, model): return [type(data).__name__, counted(data, model).tolist()]
"""
WATCHING = """
import os, threading, time
seen = set()
def watch():
    while True:
        seen.add(os.getcwd())
        time.sleep(0.001)
def handle(rows, context):
    if rows is None:
        return threading.Thread(target=watch, daemon=True).start()
    return [sorted(seen)]
"""


@pytest.mark.parametrize("name", ["hooks", "estimator", "huggingface", "subclass"])
def test_a_hook(served, tmp_path, name):
    folder, calls = make(tmp_path / "model", name)
    with served(folder) as endpoint:
        check_one_call_each(name, endpoint.post, calls)


def test_a_torchserve_handler_with_one_bad_request_in_its_batch(served, tmp_path):
    folder, calls = make(tmp_path / "model", "stock", {"batchSize": 4, "maxBatchDelay": 30_000})
    with served(folder) as endpoint, ThreadPoolExecutor(4) as pool:
        for numbers, status in (((1, 2, 3, 4), 200), ((1, 2, 3, 0), 503)):
            replies = pool.map(lambda n: endpoint.post(json.dumps({"n": n}), JSON), numbers)
            assert ([each.status for each in replies], calls()) == ([status] * 4, {"handle": 4})


def test_our_input_fn_under_the_toolkit(multi_model, tmp_path):
    folder, calls = make(tmp_path / "model", "estimator")
    with (folder / "code/inference.py").open("a") as script:
        script.write(UNDER_TOOLKIT)
    with multi_model.model("calls", folder) as endpoint:
        check_one_call_each("estimator", endpoint.post, calls)
        assert b"HookArray" in endpoint.post("20,1", CSV).body
        assert b"DataFrame" in endpoint.post("age,spend\n20,1", CSV).body


def test_a_handlers_thread_never_leaves_its_folder(tmp_path):
    with AsgiServer(make_folder(tmp_path, handler_py=WATCHING)) as server:
        server.endpoint().post("[]", JSON)
        time.sleep(0.1)
        assert server.endpoint().post("[]", JSON).json() == [str(tmp_path)]
