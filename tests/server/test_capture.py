"""What the server captures, and that a replay reads it."""

import gzip
import stat
import threading
from functools import partial

import pytest
from starlette.testclient import TestClient

from mimeserve.asgi import create_app
from mimeserve.handler.common.errors import LoadError
from mimeserve.replay import job, records
from mimeserve.replay.report import Report
from mimeserve.server import capture
from mimeserve.server.config import Capture, ServerConfig
from mimeserve.server.workers.messages import ReplyChunk, RequestHead
from tests.support.folders import write
from tests.support.server_models import SUMS


def test_a_capture_is_private_and_replays(tmp_path, monkeypatch):
    folder = tmp_path / "captured"
    monkeypatch.setattr("mimeserve.asgi.ServerConfig", partial(ServerConfig, capture=Capture(folder)))
    app = create_app(write(tmp_path / "sums", SUMS))
    secrets = {"Authorization": "Bearer s3cret", "Cookie": "a=s3cret", "X-Api-Key": "s3cret"}
    packed = {"Content-Type": "text/csv", "Content-Encoding": "gzip", "Accept": "application/x-npy"}

    def send(body, headers):
        reply = client.post("/invocations", content=body, headers=headers)
        return records.Answer(reply.headers["content-type"], reply.content, reply.status_code, 0.1)

    with TestClient(app, headers=secrets) as client:
        assert app.wait()
        client.post("/invocations?key=s3cret", json=[[1, 2]])
        sent = [send(gzip.compress(b"1,2"), packed), send(b"1,x", {"Content-Type": "text/csv"})]
        app._metrics.close()
        assert 'mimeserve_captures_total{outcome="written"} 3.0' in client.get("/metrics").text
        job.replay(folder, send, None, {}, report := Report("old", "new", None, 0, allows_skipped=False))
    assert (report.same, report.failure, report.lacks_statuses) == (3, None, False)
    _, second, third = records.read(folder, takes_files=False)
    assert {name: value for name, value in second.headers.items() if value} == packed
    assert [second.recorded, third.recorded] == [each._replace(seconds=None) for each in sent]
    assert third.recorded.status == 400
    assert {path.parent for path in folder.rglob("*.jsonl")} == {folder / "model/1.0"}
    for path in (folder, *folder.rglob("*")):
        assert stat.S_IMODE(path.stat().st_mode) == (0o700 if path.is_dir() else 0o600)
        assert path.is_dir() or b"s3cret" not in path.read_bytes()


def record(recorder, *chunks, status=200, model=("m", "1")):
    if recording := recorder.begin(model, RequestHead({}, b"", ""), b"in"):
        for chunk in chunks:
            recorder.add(recording, ReplyChunk(200, "text/plain", chunk))
        recorder.finish(recording, status)


def test_a_stream_is_one_record_inside_the_folder(tmp_path):
    recorder = capture.Recorder(Capture(tmp_path / "c"), (outcomes := []).append)
    record(recorder, b"a", status=499)
    record(recorder, b"a", b"b" * 300_000, model=("..", "../x"))
    recorder.close()
    [found] = records.read(tmp_path / "c", takes_files=False)
    assert (found.recorded.body, outcomes) == (b"a" + b"b" * 300_000, ["abandoned", "written"])


def test_the_limit_on_disk_holds_over_a_restart(tmp_path):
    outcomes = []
    for _ in range(2):
        recorder = capture.Recorder(Capture(tmp_path, most_bytes=3000), outcomes.append)
        record(recorder, b"x" * 1500)
        recorder.close()
    assert outcomes == ["written", "no_room"]


def test_a_stuck_disk_costs_records_and_no_time(tmp_path, monkeypatch):
    is_free = threading.Event()
    monkeypatch.setattr(capture, "MOST_HELD_BYTES", 30_000)
    monkeypatch.setattr(capture, "_bytes_in", lambda _: is_free.wait() and 0)
    recorder = capture.Recorder(Capture(tmp_path), (outcomes := []).append)
    for _ in range(4):
        record(recorder, b"x" * 10_000)
    is_free.set()
    recorder.close()
    assert (outcomes, recorder._held_bytes) == (["no_memory"] * 2 + ["written"] * 2, 0)


def test_only_the_share_is_captured(tmp_path, monkeypatch):
    monkeypatch.setattr(capture.random, "random", iter([0.1, 0.3, 0.9]).__next__)
    recorder = capture.Recorder(Capture(tmp_path, share=0.25), (outcomes := []).append)
    for _ in range(3):
        record(recorder, b"x")
    recorder.close()
    assert outcomes == ["written"]


def test_a_folder_that_cannot_be_made_stops_the_start(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(LoadError, match="cannot capture to"):
        capture.Recorder(Capture(tmp_path / "file"), print)
