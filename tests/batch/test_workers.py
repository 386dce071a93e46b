"""`mimeserve batch` with real worker processes."""

import json
import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

from tests.support.models import make_folder

SLOW = """
import multiprocessing, os, pathlib, time

def model_fn(_):
    def predict(rows):
        if rows[0, 0] == -1:
            os._exit(3)
        if rows[0, 0] == -2:
            pathlib.Path("model/started").touch()
            time.sleep(60)
        if rows[0, 0] == 3:
            with multiprocessing.get_context("fork").Pool(1) as pool:
                return pool.apply(abs, [rows])
        time.sleep(0.1 * (rows[0, 0] == 0))
        return rows
    return predict
"""


def start(tmp_path, text):
    limits = {"max_body_bytes": 5, "max_reply_bytes": 5, "max_elements": 1}
    make_folder(tmp_path / "model", inference=SLOW, config={"handler": limits})
    (tmp_path / "a.csv").write_text(text)
    flags = ["-o", "o.jsonl", "--workers", "2", "--chunk-rows", "3"]
    command = [sys.executable, "-m", "mimeserve", "batch", "model", "a.csv", *flags]
    return subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True, start_new_session=True)


def test_workers_keep_the_order_lift_the_limits_and_may_start_processes(tmp_path):
    process = start(tmp_path, "".join(f"{row},1\n" for row in range(20)))
    assert process.communicate(timeout=60)[1] == "Rows scored: 20, in o.jsonl\n"
    assert list(map(json.loads, (tmp_path / "o.jsonl").read_text().splitlines())) == [
        [row, 1] for row in range(20)
    ]


@pytest.mark.parametrize("number", [None, signal.SIGINT, signal.SIGTERM])
def test_an_early_end_leaves_nothing(tmp_path, number):
    (tmp_path / "o.jsonl").write_text("earlier")
    process = start(tmp_path, "1,1\n" * 9 + ("-2,1\n" if number else "-1,1\n"))
    family = []
    while process.poll() is None and not (tmp_path / "model/started").exists():
        time.sleep(0.02)
    if number:
        family = psutil.Process(process.pid).children(recursive=True)
        (os.killpg if number == signal.SIGINT else os.kill)(process.pid, number)
    message = process.communicate(timeout=30)[1]  # it ends when no process holds the pipe
    dead = "Error: a worker ended (exit status 3) while scoring a.csv, line 10"
    assert (process.returncode, message.strip()) == (1, "Aborted!" if number else dead)
    assert len(family) >= 2 or not number
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.csv", "model", "o.jsonl"]
    assert (tmp_path / "o.jsonl").read_text() == "earlier"
