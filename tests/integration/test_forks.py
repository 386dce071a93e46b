"""A process that user code forks never answers, and no client gets another's reply."""

import json

from tests.support.folders import write
from tests.support.forking import FORK, HOOKS, PLACES, STATUSES
from tests.support.models import JSON
from tests.support.servers import AsgiServer

LINES = "application/jsonlines"
STOCK = f"""{FORK}
from ts.handler_utils.utils import send_intermediate_predict_response

def handle(rows, context):
    if rows is None:
        return fork("return")
    number, place, *how = rows[0]["body"]
    status = fork(*how) if place else None
    if place == "piece" and status is None:
        send_intermediate_predict_response(["the child's"], context.request_ids, "OK", 200, context)
    return [[number, status]]
"""
UNDER_TOOLKIT = f"""{FORK}
from mimeserve.sagemaker import input_fn, output_fn

def model_fn(model_dir):
    fork("return")

def predict_fn(data, model):
    number, forks = map(int, data)
    return [number, bool(forks) and fork("return") is None]
"""
REPEATING = """
import os, socket

def twice(connection, frame):
    del socket.socket.sendall
    connection.sendall(frame * 2)

def model_fn(model_dir):
    return None

def predict_fn(data, model):
    if data[0] < 0:
        socket.socket.sendall = twice
    return [int(data[0]), os.getpid()]
"""


def check_forks(endpoint, place, statuses, accept=None):
    for how, status in statuses.items():
        assert endpoint.post(json.dumps([0, place, how]), JSON, accept).json() == [0, status], (place, how)
        for number in (1, 2):
            assert endpoint.post(json.dumps([number, None]), JSON).json() == [number, None], (place, how)


def test_a_child_of_a_hook(served, tmp_path):
    with served(write(tmp_path / "source", {"code/inference.py": HOOKS})) as endpoint:
        for place in PLACES:
            check_forks(endpoint, place, STATUSES, LINES if place == "generator" else None)


def test_a_child_of_a_torchserve_handler(served, tmp_path):
    with served(write(tmp_path / "source", {"handler.py": STOCK})) as endpoint:
        check_forks(endpoint, "handle", STATUSES)
        check_forks(endpoint, "piece", {"return": 1})


def test_a_child_of_a_hook_that_the_toolkit_calls(multi_model, tmp_path):
    with multi_model.model("forks", write(tmp_path, {"code/inference.py": UNDER_TOOLKIT})) as endpoint:
        for number in range(6):
            assert endpoint.post(f"[{number}, {number % 2}]", JSON).json() == [number, False]
        assert "Retry worker" not in multi_model.log


def test_a_reply_to_no_request_replaces_its_worker(tmp_path):
    with AsgiServer(write(tmp_path, {"code/inference.py": REPEATING})) as server:
        first, *later = [server.endpoint().post(f"[{number}]", JSON).json() for number in (-1, 1, 2, 3)]
        assert [number for number, _ in (first, *later)] == [-1, 1, 2, 3]
        assert first[1] not in [pid for _, pid in later]
        assert "matches none of its requests" in server.log
