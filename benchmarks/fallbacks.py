"""Without orjson and pysimdjson"""

import subprocess
import sys
import tempfile
from itertools import product
from pathlib import Path

from benchmarks import servers
from benchmarks.client import latencies
from benchmarks.report import Report
from benchmarks.servers import OURS, STOCK
from benchmarks.workload import FORMATS
from tests.support.folders import environment_without

ROUNDS = {1: 200, 1000: 11}
SPEED_UPS = ("orjson", "simdjson")


def run(report: Report) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        python = environment_without(Path(scratch), *SPEED_UPS)
        for module in SPEED_UPS:
            if subprocess.run([python, "-c", f"import {module}"], capture_output=True).returncode == 0:
                sys.exit(f"expected an environment without {module}")
        _compare(report, python)


def _compare(report: Report, python: str | Path) -> None:
    with servers.torchserve(python) as server:
        endpoints = {STOCK: servers.add_stock(server), OURS: servers.add_ours(server)}
        caption = "Median milliseconds on TorchServe. The reply is in the request's format."
        report.table(caption, "Format", "Rows", "Stock toolkit", "mimeserve", "Times faster", "Target")
        for rows, form in product(ROUNDS, FORMATS):
            results = latencies(endpoints, rows, FORMATS[form], FORMATS[form], report.rounds(ROUNDS[rows]))
            stock, ours = results.median(STOCK) * 1e3, results.median(OURS) * 1e3
            verdict = report.at_least(f"{form}, {rows} rows, without orjson and pysimdjson", stock / ours, 1)
            report.row(form, rows, stock, ours, stock / ours, verdict)
