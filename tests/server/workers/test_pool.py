"""Batches and time limits, with a worker in this process."""

import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from starlette.testclient import TestClient

from mimeserve.asgi import create_app
from mimeserve.server.workers import slot
from mimeserve.server.workers.limits import Limits
from mimeserve.server.workers.timing import read_timeout
from tests.support.server_models import SUMS, SUMS_CONFIG, frail_model, until

TEXT = "text/plain"


def test_a_batch_waits_when_a_delay_is_set(mount):
    app, client = mount(SUMS | {"model-config.yaml": SUMS_CONFIG + "maxBatchDelay: 60000\n"})
    assert app.wait()
    with ThreadPoolExecutor(3) as threads:
        sent = []
        for number in range(3):
            sent.append(threads.submit(client.post, "/ml/invocations", json=[[number, 0.5]]))
            time.sleep(0.05)
    assert [each.result().json() for each in sent] == [[[0.5, 3]], [[1.5, 3]], [[2.5, 3]]]


def test_a_mounted_model_that_times_out_is_unhealthy_until_it_returns(tmp_path):
    with closing(create_app(frail_model(tmp_path, "responseTimeout: 0.5"))) as app:
        assert app.wait()
        client = TestClient(app)
        try:
            late = client.post("/invocations", content="wait", headers={"Content-Type": TEXT})
            assert (late.status_code, late.json()["type"]) == (500, "server.timeout")
            for reply in (client.get("/ping"), client.post("/invocations")):
                assert (reply.status_code, reply.json()["type"]) == (503, "server.unhealthy")
        finally:
            (tmp_path / "ran.wait").unlink()
        until(lambda: client.get("/ping").status_code == 200)
        assert client.post("/invocations", content="who", headers={"Content-Type": TEXT}).status_code == 200


def test_a_default_socket_timeout_does_not_end_an_idle_mounted_model(tmp_path, caplog):
    socket.setdefaulttimeout(0.05)
    try:
        with closing(create_app(frail_model(tmp_path, ""))) as app:
            assert app.wait()
            time.sleep(0.3)
    finally:
        socket.setdefaulttimeout(None)
    assert "a worker ended" not in caplog.text


def test_with_no_limit_a_slow_prediction_is_logged_and_answered(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(slot, "_SLOW_SECONDS", 0.1)
    with (
        closing(create_app(frail_model(tmp_path, "responseTimeout: 0"))) as app,
        ThreadPoolExecutor(1) as threads,
    ):
        assert app.wait()
        slow = threads.submit(TestClient(app).post, "/score", content="wait", headers={"Content-Type": TEXT})
        until(lambda: "set responseTimeout" in caplog.text and (tmp_path / "ran.wait").exists())
        (tmp_path / "ran.wait").unlink()
        assert slow.result().status_code == 200


@pytest.mark.parametrize(
    ("config", "variable", "seconds"),
    [
        ({}, "", 120),
        ({}, "7", 7),
        ({}, "0", 0),
        ({"responseTimeout": 9}, "7", 9),
        ({"responseTimeout": 0}, "7", 0),
        ({"responseTimeout": "long"}, "", 120),
    ],
)
def test_the_time_limit(config, variable, seconds, monkeypatch):
    monkeypatch.setenv("SAGEMAKER_MODEL_SERVER_TIMEOUT", variable)
    assert read_timeout(config) == seconds


def test_a_load_has_a_time_limit_unless_it_is_lifted():
    assert [Limits.read(each).startup_seconds for each in ({}, {"startupTimeout": 0})] == [600, 0]
