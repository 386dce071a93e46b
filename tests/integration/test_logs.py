"""What the ASGI server logs, and the ids of requests."""

import json
import re
import socket
import time
from datetime import datetime

import pytest
from click.testing import CliRunner

from mimeserve.cli import main
from tests.support.folders import write
from tests.support.server_models import LOGGING_HOOKS
from tests.support.servers import AsgiServer

JSON = "application/json"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write(tmp_path_factory.mktemp("logs"), {"inference.py": LOGGING_HOOKS})


@pytest.fixture(scope="module")
def server(folder):
    with AsgiServer(folder, "--log-requests", "--log-format", "json", "--log-level", "DEBUG") as server:
        yield server


def logged(server, **wanted):
    """A line is written after the reply, so it may take a moment."""
    for _ in range(500):
        lines = [json.loads(line) for line in server.log.split("\n")[:-1] if line.startswith("{")]
        if found := [line for line in lines if wanted.items() <= line.items()]:
            (line,) = found
            return line
        time.sleep(0.02)
    pytest.fail(server.log)


def test_a_line_describes_the_request(server):
    reply = server.endpoint().post("[1, 2]", JSON, "text/csv")
    line = logged(server, id=reply.headers["x-request-id"])
    assert datetime.fromisoformat(line["time"]).timestamp() == pytest.approx(time.time(), abs=60)
    assert (line["status"], line["method"], line["path"]) == (200, "POST", "/invocations")
    assert (line["content_type"], line["accept"], line["reply_type"]) == (
        JSON,
        "text/csv",
        reply.content_type,
    )
    assert (line["request_bytes"], line["reply_bytes"]) == (6, len(reply.body))
    assert (
        0 < sum(line[f"{stage}_ms"] for stage in ("queue", "decode", "predict", "encode")) < line["total_ms"]
    )


def test_a_streams_pieces_are_counted(server):
    reply = server.endpoint().post("[-2]", JSON, "text/event-stream")
    assert b"cde" in reply.body
    assert logged(server, id=reply.headers["x-request-id"])["reply_bytes"] == len(reply.body)


@pytest.mark.parametrize("header", ["X-Request-Id", "X-Amzn-SageMaker-Inference-Id"])
def test_the_callers_id_is_in_the_reply_the_error_and_the_log(server, header):
    reply = server.endpoint().post("[0]", JSON, headers={header: header})
    assert reply.headers["x-request-id"] == header
    assert f"(request {header})" in reply.json()["message"]
    assert logged(server, id=header)["error"] == "server.failed"


@pytest.mark.parametrize("unfit", ["x" * 129, "caf\xe9\x85"])
def test_an_id_that_a_reply_cannot_hold_is_replaced(server, unfit):
    reply = server.endpoint().post("[1]", JSON, headers={"X-Request-Id": unfit})
    assert re.fullmatch(r"[0-9a-f-]{36}", reply.headers["x-request-id"])


def test_a_head_that_is_too_long_is_logged(server):
    with socket.create_connection(("127.0.0.1", int(server.url.rpartition(":")[2]))) as sock:
        sock.sendall(b"GET /ping HTTP/1.1\r\nLong: " + b"x" * 70_000)
        assert logged(server, status=431)["error"] == "limit.header_bytes"


def test_a_dead_workers_request_has_one_id(server):
    reply = server.endpoint().post("[-1]", JSON)
    assert logged(server, error="server.worker_died")["id"] in reply.json()["message"]


def test_by_default_failures_and_hooks_are_logged_as_text(folder):
    with AsgiServer(folder) as server:
        server.endpoint().post("[1]", JSON)
        refused = server.endpoint("/invocations?secret").post("secret", JSON, "a/b\x85c, */*")
        server.endpoint("/no%0Aroute").get()
        server.endpoint("/ping").get()  # the lines before it are written by now
        log = server.log
    assert b"secret" in refused.body
    assert re.search(r"^\d{4}-\d\d-\d\dT[\d:.]+\+00:00 INFO the hook has loaded$", log, re.M)
    first, second = [line for line in log.splitlines() if "status=" in line]
    assert f"status=400 id={refused.headers['x-request-id']} " in first
    assert r'error=json.syntax content_type=application/json accept="a/b\u0085c, */*"' in first
    assert r'path="/no\nroute" error=route.unknown' in second
    assert "secret" not in log
    assert "a detail" not in log


def test_the_level_reaches_the_workers(server):
    assert re.search(r'"level": "DEBUG".*"message": "a detail"', server.log)


def test_requests_are_logged_at_any_level(folder):
    with AsgiServer(folder, "--log-requests", "--log-format", "json", "--log-level", "error") as server:
        reply = server.endpoint().post("[1]", JSON)
        assert logged(server, id=reply.headers["x-request-id"])["status"] == 200
        assert "a detail" not in server.log


def test_the_flags_are_not_ignored_by_another_server(folder):
    result = CliRunner().invoke(main, ["serve", str(folder), "--server", "torchserve", "--log-requests"])
    assert result.exit_code == 1
    assert "need --server asgi" in result.output


def test_a_hook_may_send_its_log_to_a_file(tmp_path):
    code = (
        f"import logging\nlogging.basicConfig(filename={str(tmp_path / 'own.log')!r}, format='%(message)s')\n"
    )
    code += "def model_fn(_): return lambda data: logging.info('asked') or 1"
    with AsgiServer(write(tmp_path / "model", {"inference.py": code})) as server:
        assert server.endpoint().post("[1]", JSON).status == 200
        assert " INFO asked" in server.log
    assert (tmp_path / "own.log").read_text() == "asked\n"
