"""An unchanged TorchServe handler"""

import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil

from benchmarks.client import Endpoint, latencies
from benchmarks.report import Report
from benchmarks.servers import ASGI, ENVIRONMENT, HERE, Launched
from benchmarks.timing import Results, play
from benchmarks.workload import JSON, save_model
from tests.support.servers import AsgiServer, Server

STOCK = "Stock TorchServe"
ROUTE = "/predictions/rows"
ROUNDS = {1: 500, 1000: 41}
STARTS = 3


def run(report: Report) -> None:
    caption = "Medians. Both serve the same `.mar`, which holds a `BaseHandler` subclass, with one worker."
    report.table(caption, "Figure", STOCK, ASGI, "Times better", "Target")
    with tempfile.TemporaryDirectory() as scratch:
        archive = _build(Path(scratch))
        _requests(report, archive)  # first, so that neither start below reads its files from disk
        _starts(report, archive)


def _build(folder: Path) -> Path:
    command = [Path(sys.executable).with_name("torch-model-archiver"), "--model-name", "rows"]
    command += ["--version", "1.0", "--serialized-file", save_model(folder / "model") / "model.pt"]
    command += ["--handler", HERE / "peers/on_torchserve.py", "--export-path", folder]
    subprocess.check_call(command)
    return folder / "rows.mar"


@contextmanager
def _serving(name: str, archive: Path) -> Iterator[Launched]:
    with (
        Server({"rows": archive})
        if name == STOCK
        else AsgiServer(archive, env=os.environ | ENVIRONMENT) as server
    ):
        root = psutil.Process(server.process.pid)
        # TorchServe's Python launcher is left out: `torchserve --start` ends once Java is running.
        processes = root.children(recursive=True) + ([] if name == STOCK else [root])
        yield Launched(Endpoint(int(server.url.rpartition(":")[2]), ROUTE), processes)


def _requests(report: Report, archive: Path) -> None:
    with ExitStack() as stack:
        endpoints = {name: stack.enter_context(_serving(name, archive)).endpoint for name in (STOCK, ASGI)}
        latencies(endpoints, 1, JSON, JSON, report.rounds(1500))  # until Java has compiled its hot paths
        for rows, rounds in ROUNDS.items():
            results = latencies(endpoints, rows, JSON, JSON, report.rounds(rounds))
            _add_row(report, f"JSON, {rows:,} row{'s' * (rows > 1)}, ms", results, scale=1e3)


def _starts(report: Report, archive: Path) -> None:
    megabytes: dict[str, list[float]] = defaultdict(list)

    def seconds_until_ready(name: str) -> float:
        start = time.perf_counter()
        with _serving(name, archive) as (endpoint, processes):
            ready = time.perf_counter() - start
            latencies({name: endpoint}, 1, JSON, JSON, 20)
            megabytes[name].append(sum(process.memory_info().rss for process in processes) / 1e6)
        return ready

    _add_row(report, "Seconds until ready", play(seconds_until_ready, (STOCK, ASGI), report.rounds(STARTS)))
    _add_row(report, "Resident MB of all processes, after 20 predictions", Results(megabytes))


def _add_row(report: Report, what: str, results: Results, scale: float = 1) -> None:
    gain = results.ratio(STOCK, ASGI)
    verdict = report.at_least(f"an unchanged handler, {what}, against stock", gain, 1)
    report.row(what, results.median(STOCK) * scale, results.median(ASGI) * scale, gain, verdict)
