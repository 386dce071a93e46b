"""A model as an ASGI application, alone or mounted in another."""

import logging
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import cloudpickle
import pytest
from fastapi import FastAPI
from starlette.testclient import TestClient

from mimeserve.asgi import create_app
from mimeserve.handler.common.errors import LoadError
from tests.support.folders import write
from tests.support.server_models import LOGGING_HOOKS, SUMS

JSON = "application/json"

HOOKS = """
def model_fn(model_dir):
    return None

def transform_fn(model, body, content_type, accept, context):
    context.set_response_header(0, "X-Seen", context.get_all_request_header(0)["X-Tenant"])
    context.set_response_status(int(context.get_request_header(0, "X-STATUS")))
    return "done", "text/plain"
"""


@pytest.mark.parametrize(("status", "body"), [(201, "done"), (204, "")])
def test_hooks_read_and_set_headers(mount, status, body):
    app, client = mount({"inference.py": HOOKS})
    assert app.wait()
    reply = client.post("/ml/invocations", content="x", headers={"x-tenant": "a", "x-status": str(status)})
    assert (reply.status_code, reply.headers["x-seen"], reply.text) == (status, "a", body)


def test_a_mounted_model_that_cannot_load(mount):
    app, client = mount(SUMS | {"model-config.yaml": "batchSize: many"})
    with pytest.raises(LoadError, match="batchSize: expected a whole number from 1, found 'many'"):
        app.wait()
    for path in ("/ml/ping", "/ml/v2/health/live"):
        assert (client.get(path).status_code, client.get(path).json()["type"]) == (503, "server.load_failed")


def waiting_model(flag, number):
    def model(x):
        if x[0] < 0:
            flag.touch()
            while flag.exists():
                time.sleep(0.01)
        return x + number

    return model


def test_two_mounted_models_without_code_do_not_hold_each_other_up(tmp_path):
    outer = FastAPI()
    with ExitStack() as stack, ThreadPoolExecutor(2) as pool:
        for number in (1, 2):
            (folder := tmp_path / str(number)).mkdir()
            (folder / "model.pkl").write_bytes(cloudpickle.dumps(waiting_model(folder / "busy", number)))
            app = stack.enter_context(closing(create_app(tmp_path / str(number))))
            assert app.wait(60)
            outer.mount(f"/{number}", app)
        client, busy = TestClient(outer), tmp_path / "1" / "busy"
        slow = pool.submit(client.post, "/1/invocations", json=[-1])
        try:
            while not (busy.exists() or slow.done()):
                time.sleep(0.01)
            assert pool.submit(client.post, "/2/invocations", json=[1]).result(30).json() == [3]
            assert not slow.done()
        finally:
            busy.unlink(missing_ok=True)
        assert slow.result().json() == [0]


HANDLER = """
def handle(rows, context):
    if rows is not None:
        ids = len(set(context.request_ids.values()))
        return [{"sent": row["body"], "ids": ids} for row in rows]
"""


def test_one_id_twice_in_a_batch(tmp_path):
    config = "batchSize: 2\nmaxBatchDelay: 30000"
    manifest = '{"model": {"handler": "own.py"}}'
    files = {"own.py": HANDLER, "model-config.yaml": config, "MAR-INF/MANIFEST.json": manifest}
    with TestClient(app := create_app(write(tmp_path, files))) as client, ThreadPoolExecutor() as threads:
        app.wait()
        headers = {"X-Request-Id": "same"}
        replies = list(threads.map(lambda n: client.post("/invocations", json=[n], headers=headers), (1, 2)))
    assert [each.json() for each in replies] == [{"sent": [1], "ids": 2}, {"sent": [2], "ids": 2}]
    assert [each.headers["x-request-id"] for each in replies] == ["same", "same"]


@pytest.mark.parametrize(("log_requests", "statuses"), [(False, [400]), (True, [200, 400])])
def test_an_application_keeps_its_logging(tmp_path, caplog, log_requests, statuses):
    folder = write(tmp_path, {"inference.py": LOGGING_HOOKS})
    caplog.set_level(logging.INFO, "mimeserve")
    before = logging.root.level, list(logging.root.handlers)
    with TestClient(app := create_app(folder, log_requests=log_requests)) as client:
        app.wait()
        for body in ("[1]", "["):
            client.post("/invocations", content=body, headers={"Content-Type": JSON})
    assert [each.fields["status"] for each in caplog.records if each.name == "mimeserve.requests"] == statuses
    assert (logging.root.level, logging.root.handlers) == before
