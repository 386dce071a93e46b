import socket

import pytest

from mimeserve.archives.packaging import stage
from mimeserve.handler.hosts.torchserve import worker_socket
from tests.support.folders import write
from tests.support.models import JSON

PLAIN = """
from ts.protocol import otf_message_handler

def model_fn(model_dir):
    return lambda rows: [otf_message_handler._retrieve_buffer.__module__, int(rows.sum())]
"""
OWN_HANDLE = """
from mimeserve.handler import Handler

class Own(Handler):
    def initialize(self, context):
        pass

    def handle(self, data, context):
        return [type(row["body"]).__name__ for row in data]
"""


def test_a_buffered_worker_reads_small_and_large_bodies_whole(torchserve, tmp_path):
    stage(write(tmp_path / "source", {"code/inference.py": PLAIN}), tmp_path / "sums", name="sums")
    with torchserve.model("sums", tmp_path / "sums") as endpoint:
        for count in (1, 4000, 3_000_000, 2):
            assert endpoint.post(f"[{'1,' * count}0]", JSON).json() == [worker_socket.__name__, count]


def test_an_overridden_handle_gets_what_torchserve_gives(torchserve, tmp_path):
    stage(write(tmp_path / "source", {"handler.py": OWN_HANDLE}), tmp_path / "own", name="own")
    with torchserve.model("own", tmp_path / "own") as endpoint:
        assert endpoint.post(b"abc", "application/octet-stream").body == b"bytearray"


def test_the_worker_ends_when_the_front_end_leaves():
    front_end, worker = socket.socketpair()
    with front_end:
        front_end.sendall(b"abcde")
    with worker:
        assert [worker_socket._read(worker, length) for length in (0, 3)] == [b"", b"abc"]
        with pytest.raises(SystemExit) as ending:
            worker_socket._read(worker, 3)
    assert ending.value.code == 0
