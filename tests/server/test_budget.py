"""A real server's memory is bounded, its slow readers are served, and its stop answers everybody."""

import json
import logging
import socket
import ssl
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from http.client import HTTPResponse
from types import SimpleNamespace

import grpc
import psutil
import pytest

from mimeserve.server import budget
from mimeserve.server.budget import Budget, NoRoomError, Share
from mimeserve.server.config import Address, ServerConfig, Tls
from mimeserve.server.grpc.messages import MESSAGES
from mimeserve.server.grpc.server import SERVICES
from mimeserve.server.http import server as http_server
from mimeserve.server.metrics import Metrics
from mimeserve.server.registration import Registration, process_workers
from mimeserve.server.registry import ModelRegistry
from mimeserve.server.workers.handles import ThreadHandle
from mimeserve.server.workers.logs import LogConfig
from tests.support.folders import write
from tests.support.server_models import until
from tests.support.servers import Endpoint

MB = 10**6
# The body is a word, a size and any padding.
MODEL = """
import os, pathlib, time

def model_fn(folder):
    return pathlib.Path(folder, "waiting")

def transform_fn(flag, body, content_type, accept):
    word, size = (body if isinstance(body, str) else body.decode()).split()
    if word == "wait":
        flag.touch()
        while flag.exists():
            time.sleep(0.01)
    if word == "die":
        os._exit(3)
    if word == "fail":
        raise OSError("as asked")
    if word == "stream":
        return (b"x" * 100_000 for _ in range(int(size) // 100_000)), "text/event-stream"
    return b"x" * int(size), "application/octet-stream"
"""
CONFIG = "handler: {max_receiving_bytes: 10000000, max_stall_seconds: %d}"


@contextmanager
def serving(folder, stall_seconds=60, in_process=True, **options):
    write(folder, {"inference.py": MODEL, "model-config.yaml": CONFIG % stall_seconds})
    any_port = Address("127.0.0.1", 0)
    config = ServerConfig(
        port=0, workers=1, grpc_inference=any_port, logs=LogConfig(requests=True), **options
    )
    workers = ThreadHandle if in_process else process_workers(config, str(folder))
    registry, metrics = ModelRegistry(config, workers, [Registration(str(folder), "m")]), Metrics(config)
    with http_server.Server(registry, metrics, config).running() as server:
        yield SimpleNamespace(
            url=server.url,
            budget=server._budget,
            grpc=f"127.0.0.1:{server._grpc.addresses['inference'].port}",
            pool=registry.pools[0],
            flag=folder / "waiting",
            metrics=metrics,
        )


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("model"), in_process=False) as server:
        yield server


@pytest.fixture
def server(running):
    """Every test must leave the account empty, and the server fit for a request above the bound."""
    yield running
    running.flag.unlink(missing_ok=True)
    until(lambda: held(running) == 0)
    assert not running.budget.uploads
    reply = Endpoint(f"{running.url}/invocations").post(f"give {12 * MB}".ljust(12 * MB), "text/plain")
    assert (reply.status, len(reply.body)) == (200, 12 * MB)
    until(lambda: held(running) == 0)


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


def held(server):
    return server.budget.body_bytes + server.budget.reply_bytes


def head(length, extra=""):
    return (
        f"POST /invocations HTTP/1.1\r\nContent-Type: text/plain\r\n{extra}Content-Length: {length}\r\n\r\n"
    )


def connect(stack, server, text):
    sock = stack.enter_context(socket.socket())
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**13)
    sock.settimeout(60)
    sock.connect(("127.0.0.1", int(server.url.rpartition(":")[2])))
    if server.url.startswith("https"):
        sock = stack.enter_context(server.tls.wrap_socket(sock, server_hostname="localhost"))
    sock.sendall(text.encode())
    return sock


def send(stack, server, body, extra=""):
    extra += "Accept: text/event-stream\r\n" if body.startswith("stream") else ""
    return connect(stack, server, head(len(body), extra) + body)


def begin(stack, sock):
    reply = stack.enter_context(HTTPResponse(sock))
    reply.begin()
    return reply


def refusal(stack, sock):
    reply = begin(stack, sock)
    return reply.status, json.load(reply)["type"], reply.headers["Retry-After"]


def block(stack, server):
    """Keep the worker busy until the flag is removed."""
    sock = send(stack, server, "wait 1")
    until(server.flag.exists)
    return sock


def rpc(stack, server, body, method="Predictions"):
    options = [("grpc.max_receive_message_length", -1), ("grpc.http2.bdp_probe", 0)]
    channel = stack.enter_context(grpc.insecure_channel(server.grpc, options))
    message = MESSAGES["PredictionsRequest"](model_name="m", input=[{"key": "data", "value": body.encode()}])
    stub = channel.unary_stream(f"/{SERVICES['inference']}/{method}")
    return stub(message.SerializeToString(), metadata=[("contenttype", "text/plain")], timeout=60)


def logged(caplog):
    return [each.fields["status"] for each in caplog.records if each.name == "mimeserve.requests"]


BUSY = (503, "server.busy", "1")


@pytest.mark.parametrize(("memory", "limit"), [(2**30, 2**27), (2**36, 2**29)])
def test_the_default_suits_the_container(monkeypatch, memory, limit):
    monkeypatch.setattr(budget, "limit_bytes", lambda: memory)
    assert budget.Budget(ModelRegistry(ServerConfig(), ThreadHandle)).limit == limit


def test_queued_bodies_fill_one_account_for_both_protocols(server, stack):
    first, body = block(stack, server), f"give {MB}".ljust(4 * MB)
    queued, call = [send(stack, server, body) for _ in range(2)], rpc(stack, server, body)
    until(lambda: len(server.pool.queue) == 3)
    assert refusal(stack, connect(stack, server, head(4 * MB))) == BUSY  # no byte of the body is sent
    assert refusal(stack, send(stack, server, "give 1")) == BUSY
    assert refusal(stack, send(stack, server, body * 5, "Connection: close\r\n")) == BUSY
    assert rpc(stack, server, "give 1").code() == grpc.StatusCode.UNAVAILABLE
    assert Endpoint(f"{server.url}/ping").get().status == 200
    server.flag.unlink()
    assert [len(begin(stack, each).read()) for each in (first, *queued)] == [1, MB, MB]
    assert len(MESSAGES["PredictionResponse"].FromString(next(call)).prediction) == MB


@pytest.mark.parametrize("word", ["give", "stream"])
def test_queued_requests_cannot_pile_up_unread_replies(server, stack, word):
    block(stack, server)
    clients = [send(stack, server, f"{word} {8 * MB}") for _ in range(20)]
    until(lambda: len(server.pool.queue) == 20)
    small = send(stack, server, "give 1")
    until(lambda: len(server.pool.queue) == 21)
    before = psutil.Process().memory_info().rss
    server.flag.unlink()
    assert begin(stack, small).read() == b"x"
    assert 10 * MB <= held(server) < 19 * MB
    assert psutil.Process().memory_info().rss - before < 80 * MB
    assert refusal(stack, connect(stack, server, head(6))) == BUSY
    assert Endpoint(f"{server.url}/ping").get().status == 200
    if word == "give":
        assert [refusal(stack, each) for each in clients[2:]] == [BUSY] * 18
    assert len(begin(stack, clients[0]).read()) == 8 * MB


def test_an_unread_grpc_reply_counts(server, stack):
    call = rpc(stack, server, f"give {8 * MB}")
    until(lambda: held(server) > 10 * MB)
    assert refusal(stack, connect(stack, server, head(6))) == BUSY
    assert len(MESSAGES["PredictionResponse"].FromString(next(call)).prediction) == 8 * MB


def test_no_failure_keeps_a_byte(server, stack):
    for word in ("fail", "die"):
        assert begin(stack, send(stack, server, f"{word} 1".ljust(MB))).status == 500
    block(stack, server)
    with ExitStack() as leaving:
        body = "give 1".ljust(MB)
        connect(leaving, server, head(2 * MB) + body)
        connect(leaving, server, (head(6) + "give 1") * 3)
        send(leaving, server, body)
        leaving.callback(rpc(leaving, server, body).cancel)
        until(lambda: held(server) == 3 * MB and len(server.pool.queue) == 3)
    until(lambda: held(server) == 0 and not server.pool.queue)


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_a_slow_reader_gets_everything_and_one_that_stops_is_no_200(tmp_path, stack, caplog, scheme):
    caplog.set_level(logging.INFO)
    tls = Tls(tmp_path / "cert.pem", tmp_path / "key.pem")
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost"
    files = ["-out", tls.certificate, "-keyout", tls.private_key]
    subprocess.run([*command.split(), *files], check=True, capture_output=True)
    with serving(tmp_path / "model", stall_seconds=1, scheme=scheme, tls=tls) as server, ExitStack() as stack:
        server.tls = ssl.create_default_context(cafile=tls.certificate)
        for word in ("give", "stream"):
            begin(stack, send(stack, server, f"{word} {MB}"))
        slow, size = begin(stack, send(stack, server, f"give {6 * MB}")), 0
        for _ in range(40):
            size += len(slow.read(5000))
            time.sleep(0.1)
        assert size + len(slow.read()) == 6 * MB
        until(lambda: len(logged(caplog)) == 3)
        assert sorted(logged(caplog)) == [200, 499, 499]
        assert b'status="499",type="request.abandoned"} 2.0' in server.metrics.report()
        assert held(server) == 0


def test_what_is_left_when_the_time_to_stop_runs_out_gets_a_503(tmp_path, stack, monkeypatch, caplog):
    caplog.set_level(logging.INFO)
    monkeypatch.setattr(http_server, "GRACE_SECONDS", 0.3)
    with ThreadPoolExecutor(1) as threads, serving(tmp_path) as server:
        begin(stack, send(stack, server, f"give {5 * MB}"))
        clients = [block(stack, server), connect(stack, server, head(9)), send(stack, server, "give 1")]
        call = rpc(stack, server, "give 1")
        until(lambda: len(server.pool.queue) == 2)
        ended = threads.submit(lambda: ([refusal(stack, each) for each in clients], server.flag.unlink()))
    assert ended.result()[0] == [(503, "server.not_ready", "1")] * 3
    assert (call.code(), call.details().split()[-1]) == (grpc.StatusCode.UNAVAILABLE, "server.not_ready")
    assert logged(caplog) == [503] * 5
    assert held(server) == 0


def test_an_upload_that_is_under_way_is_not_refused_for_a_newer_one():
    budget = Budget(SimpleNamespace(pools=[], listeners=[]))
    budget.limit, refused = 10 * 2**20, []
    old, middle, new = (Share(budget) for _ in range(3))
    old.upload(9 * 2**20, lambda _: refused.append("old"))
    middle.upload(2 * 2**20, lambda _: refused.append("middle"))
    with pytest.raises(NoRoomError):
        new.upload(2**20, lambda _: refused.append("new"))
    old.upload(20 * 2**20, lambda _: refused.append("old"))
    assert not refused
