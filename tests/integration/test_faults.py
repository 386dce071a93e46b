"""Whatever a hook does, its request fails alone and the worker lives."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.models import JSON, NPY, check_error, make_folder

CODE = """
import os, numpy, torch
from mimeserve import RequestError

class Unprintable(Exception):
    def __str__(self):
        raise SystemExit

def throw(error):
    raise error

def model_fn(model_dir):
    return None

def predict_fn(data, model, context):
    header = lambda name, value: context.set_response_header(0, name, value)
    result = eval(context.get_request_header(0, "X-Do"))
    return os.getpid() if result is None else result
"""
FAULTS = [
    r"throw(ValueError('caf\xe9\r\n\ud800'))",
    "throw(SystemExit(1))",
    "throw(KeyboardInterrupt())",
    "throw(Unprintable())",
    "throw(RequestError('x', location={(1, 2): 3}))",
    "bytearray(2**60)",
    "torch.empty(2**60)",
    "object()",
    r"header('X-Bad', 'a\nb')",
    r"header('X-Bad', 'caf\xe9')",
    "header('X-Bad', 7)",
    "header('Bad Name', 'x')",
    "header('Content-Length', '1')",
    "context.set_response_status('200')",
    "context.set_response_status(99)",
]


@pytest.fixture(scope="module", params=["torchserve", "asgi"])
def endpoint(request, served_on, tmp_path_factory):
    config = {"batchSize": 4, "maxBatchDelay": 20}
    config |= {"handler": {"max_reply_bytes": 6_553_500}} if request.param == "asgi" else {}
    source = make_folder(tmp_path_factory.mktemp("faults"), inference=CODE, config=config)
    with served_on(request.param, source) as endpoint:
        yield endpoint


def together(endpoint, *actions, accept=JSON):
    with ThreadPoolExecutor(len(actions)) as pool:
        return list(pool.map(lambda action: endpoint.post("[1]", JSON, accept, {"X-Do": action}), actions))


@pytest.fixture(scope="module")
def pid(endpoint):
    return together(endpoint, "None")[0].json()


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault(endpoint, pid, fault):
    before, failed, after = together(endpoint, "None", fault, "None")
    check_error(failed, 500, "server.failed")
    assert before.json() == after.json() == pid


def test_a_status_phrase_of_any_kind(endpoint, pid):
    (reply,) = together(endpoint, r"context.set_response_status(201, 'caf\xe9\n')")
    assert (reply.status, reply.json()) == (201, pid)


def test_replies_at_and_past_torchserves_limit(endpoint, pid):
    fits = "numpy.ones(6_553_500 - 128, 'u1')"
    *large, too_large = together(endpoint, fits, fits, fits.replace("128", "127"), accept=NPY)
    assert [(reply.status, len(reply.body)) for reply in large] == [(200, 6_553_500)] * 2
    check_error(too_large, 413, "limit.reply_bytes", "6,553,501")
    assert together(endpoint, "None")[0].json() == pid
