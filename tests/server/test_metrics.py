"""What /metrics counts."""

import logging
import re
import socket

import httpx2 as httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from mimeserve.server.config import ServerConfig
from mimeserve.server.http.server import Server
from mimeserve.server.metrics import Metrics
from mimeserve.server.registration import Registration
from mimeserve.server.registry import ModelRegistry
from mimeserve.server.workers.handles import ThreadHandle
from mimeserve.server.workers.logs import LogConfig, trace_id
from tests.support.folders import write
from tests.support.server_models import SUMS, until


def test_metrics(mount):
    app, client = mount(SUMS)
    assert app.wait()
    for body in ("1,2", "1,x", "-2,5", "-2,6"):
        client.post("/ml/invocations", content=body, headers={"Content-Type": "text/csv"})
    client.post("/ml/predictions/other")
    found = [
        (each.name, "/".join(v for k, v in each.labels.items() if "model" not in k), each.value)
        for family in text_string_to_metric_families(client.get("/ml/metrics").text)
        for each in family.samples
    ]
    requests = {labels: value for name, labels, value in found if name == "mimeserve_requests_total"}
    assert requests == {"200/": 1, "400/csv.not_a_number": 1, "409/custom": 2, "404/model.unknown": 1}
    stages = {labels: value for name, labels, value in found if name == "mimeserve_stage_seconds_count"}
    assert stages == {"queue": 4, "decode": 4, "predict": 3, "encode": 1}


def test_a_users_error_type_is_no_label_when_it_is_reworded(mount):
    app, client = mount(SUMS)
    assert app.wait()
    reply = client.post("/ml/invocations", json={"samples": [[-2, 7]]})
    assert (reply.status_code, reply.json()["type"]) == (409, "csv.sent_7")
    assert "sent_7" not in client.get("/ml/metrics").text


STREAMS = """
import mimeserve

class Pieces(mimeserve.Serializer):
    media_type = "text/x-pieces"

    def encode(self, value, options):
        yield "first"
        raise OSError("no second piece")

def model_fn(_):
    mimeserve.registry.register(Pieces())
    return lambda rows: [1]
"""
TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"


@pytest.fixture
def served(tmp_path):
    """A client of a server of one model, and that server's metrics."""
    files = {"inference.py": STREAMS, "model-config.yaml": "handler: {max_stall_seconds: 1}"}
    config = ServerConfig(port=0, logs=LogConfig(requests=True))
    registry = ModelRegistry(config, ThreadHandle, [Registration(str(write(tmp_path, files)), "pieces")])
    with (
        Server(registry, metrics := Metrics(config), config).running() as server,
        httpx.Client(base_url=server.url, trust_env=False) as client,
    ):
        yield client, metrics


def samples(text):
    """Each value by its metric's name and its labels' values, less the host's name."""
    found = re.findall(r"^(\w+)\{(.*)\} (\S+)$", re.sub(r',?[Hh]ostname="[^"]*"', "", text), re.MULTILINE)
    return {(name, *re.findall(r'"([^"]*)"', labels)): float(value) for name, labels, value in found}


def test_the_model_is_named_everywhere(served, caplog):
    caplog.set_level(logging.INFO)
    client, _ = served
    parent = {"traceparent": f"00-{TRACE}-00f067aa0ba902b7-01"}
    assert client.post("/invocations", json=[1], headers=parent).headers["x-model"] == "pieces/1.0"
    for path in ("model", "pieces/1", "pieces/1.0", "invented", "pieces/invented"):
        client.post(f"/predictions/{path}", json=[1])
    client.get("/ping")
    client.get("/nowhere")
    text = client.get("/metrics").text
    found = samples(text)
    assert "invented" not in text
    assert not re.search(r"(XX|microseconds|ts_inference_requests)_created|(XX|microseconds)_total", text)
    assert found["mimeserve_requests_total", "pieces", "1.0", "200", ""] == 4
    assert [found[f"Requests{kind}XX", "Host"] for kind in "245"] == [5, 3, 0]
    assert found["WorkerLoadTime", "Host", "W-9000-pieces_1.0"] > 0
    for version in ("default", "1.0"):
        assert found["ts_inference_requests_total", "pieces", version] == 2
        waited = found["ts_queue_latency_microseconds", "pieces", version]
        assert 0 < waited < found["ts_inference_latency_microseconds", "pieces", version]
    names = ["Requests2XX", "ts_inference_requests_total", "MemoryUsed"]
    assert {name for name, *_ in samples(client.get("/metrics", params={"name[]": names}).text)} == set(names)
    line = next(each.fields for each in caplog.records if each.name == "mimeserve.requests")
    assert (line["trace_id"], line["model"], line["model_version"]) == (TRACE, "pieces", "1.0")


def test_a_broken_stream_and_a_stall_count_as_what_they_are(served):
    client, metrics = served
    with pytest.raises(httpx.RemoteProtocolError):
        client.post("/invocations", json=[1], headers={"Accept": "text/x-pieces"})
    address = client.base_url.host, client.base_url.port
    with socket.create_connection(address, 30) as in_head, socket.create_connection(address, 30) as in_body:
        in_head.sendall(b"POST /invo")
        in_body.sendall(b"POST /invocations HTTP/1.1\r\nContent-Length: 9\r\n\r\n[")
        assert in_head.recv(12) == in_body.recv(12) == b"HTTP/1.1 408"
    until(lambda: b"limit.stall_seconds" in metrics.report())
    found = samples(metrics.report().decode())
    assert {key[3] for key in found if key[0] == "mimeserve_requests_total"} == {"408", "500"}
    assert [found[f"Requests{kind}XX", "Host"] for kind in "245"] == [0, 2, 1]


@pytest.mark.parametrize(
    ("header", "is_valid"),
    [
        (f"01-{TRACE}-00f067aa0ba902b7-01-more", True),
        (f"00-{TRACE}-00f067aa0ba902b7-01-more", False),
        (f"ff-{TRACE}-00f067aa0ba902b7-01", False),
        (f"00-{TRACE}-{'0' * 16}-01", False),
        (f"00-{'0' * 32}-00f067aa0ba902b7-01", False),
        (f"00-{TRACE.upper()}-00f067aa0ba902b7-01", False),
    ],
)
def test_only_a_valid_traceparent_is_logged(header, is_valid):
    assert trace_id({"traceparent": header}) == (TRACE if is_valid else "")
