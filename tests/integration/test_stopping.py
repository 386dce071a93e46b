"""SageMaker sends SIGTERM, and kills the container 30 seconds later."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection

import pytest

from tests.support.folders import LINGERING
from tests.support.models import make_folder
from tests.support.servers import AsgiServer, Endpoint

SLEEPER = """
import os, pathlib, time

def model_fn(model_dir):
    def predict(seconds):
        pathlib.Path({home!r}, f"busy.{{seconds[0]}}").touch()
        time.sleep(seconds[0])
        return seconds

    return predict
"""


@pytest.fixture
def start(serve, tmp_path):
    def start(name, *arguments):
        home = tmp_path / name
        model = make_folder(home / "model", inference=SLEEPER.format(home=str(home)))
        return serve(model, *arguments, home=home)

    return start


def send(pool, command, seconds):
    """Returns once the model has the request."""
    reply = pool.submit(Endpoint(f"{command.ready()}/invocations").post, f"[{seconds}]", "application/json")
    command.until((command.home.parent / f"busy.{seconds}").exists)
    return reply


def test_torchserve_answers_what_it_has_and_waits_for_no_idle_client(start):
    command = start("one", "--server", "sagemaker", "--workers", 1)
    address = command.ready().removeprefix("http://")
    with ThreadPoolExecutor() as pool, closing(HTTPConnection(address, timeout=60)) as kept:
        running = send(pool, command, 3)
        kept.request("POST", "/invocations", "[1]", {"Content-Type": "application/json"})
        command.process.terminate()
        stopped = time.monotonic()
        assert (running.result().json(), kept.getresponse().read()) == ([3], b"[1]")
        assert command.finish() == 0
        assert time.monotonic() - stopped < 20


def test_a_torchserve_handlers_thread_does_not_use_up_the_grace(tmp_path):
    with AsgiServer(make_folder(tmp_path, handler_py=LINGERING)) as server:
        assert server.endpoint().post("x").body == b"done"
        server.process.terminate()
        assert server.process.wait(20) == 0


def test_a_prediction_that_never_ends_holds_no_server_past_30_seconds(start):
    """All at once, since each takes most of that time."""
    commands = [
        start("torchserve", "--server", "torchserve"),
        start("asgi", "--server", "asgi"),
        start("workers", "--server", "asgi", "--workers", 2),
    ]
    with ThreadPoolExecutor(3) as pool:
        for command in commands:
            send(pool, command, 50)
        stopped = time.monotonic()
        for command in commands:
            command.process.terminate()
        for command in commands:
            command.process.wait(60)
        assert 20 < time.monotonic() - stopped < 30
    assert [command.alive() for command in commands] == [[], [], []]
