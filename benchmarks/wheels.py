"""An archive that carries its wheels"""

import os
import platform
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from benchmarks.client import Endpoint, latencies
from benchmarks.report import Report
from benchmarks.servers import ENVIRONMENT
from benchmarks.workload import JSON, save_model
from tests.folders import environment_with_only
from tests.servers.support import Server

FULL, CARRIED = "Full install", "With --wheels"


def run(report: Report) -> None:
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        folder = Path(scratch)
        model = save_model(folder / "model")
        # TorchServe imports PyYAML without declaring it.
        python = environment_with_only(folder / "env", "torch", "numpy", "torchserve", "PyYAML")
        full = stack.enter_context(Server())
        bare = stack.enter_context(Server(python=python, env={"PIP_NO_INDEX": "1"}))

        def add(server: Server, name: str, *options: str) -> Endpoint:
            command = [sys.executable, "-m", "mimeserve", "package", model, "-o", f"{name}.mar", *options]
            subprocess.check_output(
                command, cwd=folder, env=os.environ | ENVIRONMENT, stderr=subprocess.STDOUT
            )
            server.register(name, folder / f"{name}.mar")
            return Endpoint(server.port, f"/predictions/{name}")

        wheels = ("--wheels", f"--platform=manylinux_2_28_{platform.machine()}")
        with ThreadPoolExecutor() as pool:  # both load at once, which keeps the section short
            loads = {
                FULL: pool.submit(add, full, "full"),
                CARRIED: pool.submit(add, bare, "carried", *wheels),
            }
        endpoints = {name: load.result() for name, load in loads.items()}
        latencies(endpoints, 1, JSON, JSON, report.rounds(200))  # until Java has compiled its hot paths
        results = latencies(endpoints, 1000, JSON, JSON, report.rounds(61))
    report.table(
        "Median milliseconds for 1,000 rows of JSON. "
        "With --wheels, the server has only torch, NumPy and TorchServe.",
        *(FULL, CARRIED, "Times the full install", "Target"),
    )
    ratio = results.ratio(CARRIED, FULL)
    verdict = report.under("an archive with wheels, against the full install", ratio, 1.1)
    report.row(results.median(FULL) * 1e3, results.median(CARRIED) * 1e3, ratio, verdict)
