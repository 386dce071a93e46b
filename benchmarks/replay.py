"""Replaying captured traffic"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

from benchmarks.report import Report
from benchmarks.servers import ROOT

# A child's ru_maxrss starts from its parent's, so the command tells its own peak as it ends.
MEASURED = """
import atexit, sys
from mimeserve.cli import main
atexit.register(lambda: print(open("/proc/self/status").read(), file=sys.stderr))
main()
"""


def write_capture(path: Path, layer: torch.nn.Module, requests: int) -> None:
    """The replies have the toolkit's digits, so each must be decoded. Every tenth is wrong."""
    rows = np.random.default_rng(0).random((requests, 1, 8), np.float32)
    replies = layer(torch.from_numpy(rows)).detach().numpy()
    replies[::10] += 1
    with path.open("w", encoding="utf-8") as file:
        for pair in zip(rows, replies, strict=True):
            parts = {
                name: {
                    "observedContentType": "application/json",
                    "encoding": "JSON",
                    "data": str(data.tolist()),
                }
                for name, data in zip(("endpointInput", "endpointOutput"), pair, strict=True)
            }
            print(json.dumps({"captureData": parts}), file=file)


def run(report: Report) -> None:
    small, large = (1000, 2000) if report.quick else (10_000, 100_000)
    caption = "One-row JSON requests to a layer in process. A tenth differ, and the time includes starting."
    report.table(caption, "Requests", "Seconds", "Peak, MB")
    peaks = {}
    with tempfile.TemporaryDirectory() as scratch:
        model, capture, layer = (
            Path(scratch, "model.pt"),
            Path(scratch, "capture.jsonl"),
            torch.nn.Linear(8, 3),
        )
        torch.jit.script(layer).save(model)
        for requests in (small, large):
            write_capture(capture, layer, requests)
            start = time.perf_counter()
            command = [sys.executable, "-c", MEASURED, "replay", model, capture, "--json", "--atol", "1e-5"]
            result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
            assert result.stdout, result.stderr
            found = json.loads(result.stdout)
            assert (found["same"], found["different"]) == (requests * 9 // 10, requests // 10), found
            peaks[requests] = int(result.stderr.split("VmHWM:")[1].split()[0]) * 1024 / 1e6
            report.row(requests, time.perf_counter() - start, peaks[requests])
    report.table(f"`mimeserve replay` at {large:,} requests.", "Measure", "Ratio", "Target")
    what, ratio = f"peak memory, against {small:,} requests", peaks[large] / peaks[small]
    report.row(what, ratio, report.under(f"mimeserve replay: {what}", ratio, None if report.quick else 1.02))
