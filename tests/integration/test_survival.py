"""The ASGI server outlives hung models, dead workers and bad clients, and answers everybody else."""

import json
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from http.client import HTTPConnection, HTTPResponse, IncompleteRead

import psutil
import pytest

from tests.support.folders import write
from tests.support.server_models import frail_model, until
from tests.support.servers import AsgiServer

TEXT = "text/plain"
CONFIG = """
responseTimeout: 2
handler: {max_stall_seconds: 2, max_body_bytes: 8000000, max_receiving_bytes: 20000000}
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return frail_model(tmp_path_factory.mktemp("frail"), CONFIG)


@pytest.fixture(scope="module")
def running(folder):
    with AsgiServer(folder) as server:
        yield server


@pytest.fixture
def server(running, folder):
    yield running
    assert say(running, "well").status == running.endpoint("/ping").get().status == 200
    for file in [*folder.glob("ran.*"), *folder.glob("closed")]:
        file.unlink()


def say(server, word, **headers):
    return server.endpoint().post(word, TEXT, headers=headers)


def waiting(server):
    return server.endpoint("/models/model").get().json()[0]["jobQueueStatus"]["pendingRequests"]


def connect(server):
    host, port = server.url.removeprefix("http://").split(":")
    return socket.create_connection((host, int(port)), 60)


def head(length, extra=b""):
    return b"POST /invocations HTTP/1.1\r\nContent-Type: text/plain\r\n%sContent-Length: %d\r\n\r\n" % (
        extra,
        length,
    )


def refusal(connection):
    with HTTPResponse(connection) as reply:
        reply.begin()
        return reply.status, json.load(reply)["type"]


def test_a_hung_prediction(server, folder):
    before = say(server, "who").json()
    with ThreadPoolExecutor(6) as threads:
        hung = threads.submit(say, server, "hang")
        until((folder / "ran.hang").exists)
        others = [threads.submit(say, server, "who") for _ in range(5)]
        assert server.endpoint("/ping").get().status == 200
    error = hung.result().json()
    assert (error["code"], error["type"]) == (500, "server.timeout")
    assert "timed out after 2 seconds (the setting responseTimeout" in error["message"]
    assert error["message"] in server.log
    [after] = {each.result().json() for each in others}
    assert psutil.pid_exists(after)
    assert not psutil.pid_exists(before)


def test_the_only_worker_dies(server, folder):
    with ThreadPoolExecutor(6) as threads:
        dying = threads.submit(say, server, "die")
        until((folder / "ran.die").exists)
        others = [threads.submit(say, server, "who") for _ in range(5)]
        until(lambda: waiting(server) == 5)
        (folder / "ran.die").unlink()
    error = dying.result().json()
    assert (error["code"], error["type"]) == (500, "server.worker_died")
    assert error["message"].endswith("a worker ended with status 3")
    assert [each.result().status for each in others] == [200] * 5


def test_a_worker_that_is_told_to_stop_finishes_first(server, folder):
    before = say(server, "who").json()
    with ThreadPoolExecutor(2) as threads:
        slow = threads.submit(say, server, "wait")
        until((folder / "ran.wait").exists)
        psutil.Process(before).terminate()
        other = threads.submit(say, server, "who")
        until(lambda: waiting(server) == 1)
        (folder / "ran.wait").unlink()
    assert (slow.result().json(), other.result().status) == (before, 200)
    assert other.result().json() != before


def test_a_replacement_that_cannot_load_is_tried_again(server, folder):
    (folder / "broken").touch()
    psutil.Process(say(server, "who").json()).kill()
    until(lambda: server.endpoint("/ping").get().status == 503)
    assert say(server, "who").json()["type"] == "server.load_failed"
    (folder / "broken").unlink()
    until(lambda: server.endpoint("/ping").get().status == 200)


def test_requests_whose_client_has_left_are_dropped(server, folder):
    with ThreadPoolExecutor(1) as threads:
        slow = threads.submit(say, server, "wait")
        until((folder / "ran.wait").exists)
        with ExitStack() as clients:
            for _ in range(100):
                clients.enter_context(connect(server)).sendall(head(4) + b"left")
            until(lambda: waiting(server) == 100)
        until(lambda: waiting(server) == 0)
        (folder / "ran.wait").unlink()
    assert slow.result().status == say(server, "who").status == 200
    assert not (folder / "ran.left").exists()
    labels = b'model_name="model",model_version="1.0",status="499",type="request.abandoned"'
    assert b"{%s} 100.0" % labels in server.endpoint("/metrics").get().body


def test_a_stream_stops_when_its_client_leaves(server, folder):
    before = say(server, "who").json()
    with connect(server) as connection:
        connection.sendall(head(3, b"Accept: text/x-pieces\r\n") + b"who")
        assert connection.recv(12) == b"HTTP/1.1 200"
    assert say(server, "who").json() == before
    assert (folder / "closed").exists()


def test_a_streams_time_limit_counts_between_pieces(server):
    with pytest.raises(IncompleteRead) as broken:
        say(server, "who", Accept="text/x-pieces")
    assert broken.value.partial == b"x" * 6


@pytest.mark.parametrize(
    "sent",
    [
        lambda: head(0, b"X: %s\r\n" % (b"a" * 40_000_000)),
        lambda: head(0, b"X: %s\r\n" % (b"a" * 70_000)),
        lambda: head(0, b"".join(b"X: %d\r\n" % number for number in range(100_000))),
        lambda: b"GET /" + b"a" * 1_000_000,
        lambda: b"POST /score HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\nX: " + b"a" * 1_000_000,
    ],
    ids=["huge", "just over", "repeated", "URL", "trailer"],
)
def test_headers_are_bounded(server, sent):
    with connect(server) as connection:
        connection.sendall(sent())
        assert refusal(connection) == (431, "limit.header_bytes")
    assert say(server, "who" + " " * 200_000, X="a" * 60_000).status == 200


def test_a_client_that_stalls_is_let_go_but_not_one_that_is_slow(server):
    with ExitStack() as stack:
        *stalled, slow = (stack.enter_context(connect(server)) for _ in range(4))
        stalled[1].sendall(head(9)[:30])
        stalled[2].sendall(head(200_000) + b" " * 100_000)
        slow.sendall(head(700_000) + b"who".ljust(100_000))
        for _ in range(6):
            time.sleep(0.5)
            slow.sendall(b" " * 100_000)
        assert slow.recv(12) == b"HTTP/1.1 200"
        assert [refusal(each) for each in stalled] == [(408, "limit.stall_seconds")] * 3


def test_stalled_uploads_make_way(server):
    process = psutil.Process(server.process.pid)
    before = process.memory_info().rss
    with ExitStack() as stack:
        stalled = [stack.enter_context(connect(server)) for _ in range(40)]
        for connection in stalled:
            connection.sendall(head(8_000_000) + b" " * 7_000_000)
        assert process.memory_info().rss - before < 100_000_000
        time.sleep(1.1)  # until then, they may be under way
        assert say(server, "who" + " " * 7_000_000).status == 200
        assert (503, "server.busy") in map(refusal, stalled)


def test_a_client_that_stops_reading_is_let_go(server):
    with connect(server) as connection:
        connection.sendall(b"GET /openapi.json HTTP/1.1\r\n\r\n" * 1000)
        process, port = psutil.Process(server.process.pid), connection.getsockname()[1]
        assert connection.recv(12) == b"HTTP/1.1 200"
        until(lambda: not [each for each in process.net_connections() if port in each.raddr])


def test_two_workers_share_kept_connections_and_keep_sequences(tmp_path):
    with AsgiServer(frail_model(tmp_path, "minWorkers: 2", counts=True)) as server, ExitStack() as stack:
        pids = []
        for _ in range(8):
            kept = stack.enter_context(closing(HTTPConnection(server.url.removeprefix("http://"))))
            kept.request("POST", "/invocations", "who", {"Content-Type": TEXT})
            pids.append(json.load(kept.getresponse()))
        assert [pids.count(pid) for pid in set(pids)] == [4, 4]
        assert b"own_calls_total 8.0" in server.endpoint("/metrics").get().body

        homes = [
            {say(server, "who", ts_request_sequence_id=name).json() for _ in range(3)} for name in "abcdef"
        ]
        assert [len(each) for each in homes] == [1] * 6
        assert set.union(*homes) == set(pids)


BATCHED = """
import os, time

def model_fn(model_dir):
    def predict(rows):
        if (rows == -1).any():
            time.sleep(600)
        if (rows == -2).any():
            os._exit(3)
        return rows * 2

    return predict
"""


@pytest.mark.parametrize(
    ("retries", "guilty", "kind"), [(1, -1, "timeout"), (1, -2, "worker_died"), (0, -2, "worker_died")]
)
def test_only_the_guilty_one_of_a_batch_fails(tmp_path, retries, guilty, kind):
    settings = {"merge_batches": True, "retry_alone": retries, "input": {"tensor": {"shape": [-1, 1]}}}
    config = {"batchSize": 3, "maxBatchDelay": 60_000, "responseTimeout": 1, "handler": settings}
    write(
        tmp_path, {"inference.py": BATCHED, "model-config.yaml": json.dumps(config), "example.json": "[[1]]"}
    )
    with AsgiServer(tmp_path) as server, ThreadPoolExecutor(3) as threads:
        failed, *others = threads.map(server.endpoint().post, [f"[[{each}]]" for each in (guilty, 1, 2)])
    assert failed.json()["type"] == f"server.{kind}"
    if retries:
        assert [each.json() for each in others] == [[[2]], [[4]]]
    else:
        assert [each.status for each in others] == [500, 500]


def test_each_prediction_gets_the_whole_timeout(server):
    say(server, "who")
    time.sleep(0.3)
    start = time.monotonic()
    assert say(server, "hang").json()["type"] == "server.timeout"
    assert time.monotonic() - start >= 2


def test_a_short_reply_arrives_in_one_piece(server):
    with connect(server) as connection:
        for _ in range(20):
            connection.sendall(head(3) + b"who")
            reply_head, _, body = connection.recv(4096).partition(b"\r\n\r\n")
            assert b"content-length: %d" % len(body) in reply_head.split(b"\r\n")
