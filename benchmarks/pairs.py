"""Every pair of formats"""

import subprocess
import sys
import tempfile
from itertools import product
from pathlib import Path

from benchmarks import servers
from benchmarks.client import latencies
from benchmarks.fallbacks import ROUNDS, SPEED_UPS
from benchmarks.report import Report
from benchmarks.servers import OURS, STOCK
from benchmarks.workload import FORMATS
from tests.support.folders import environment_without


def compare(report: Report, python: str | Path, setup: str) -> None:
    with servers.torchserve(python) as server:
        endpoints = {STOCK: servers.add_stock(server), OURS: servers.add_ours(server)}
        columns = ("In", "Out", "Rows", "Stock toolkit", "mimeserve", "Times faster", "Target")
        report.table(f"Median milliseconds on TorchServe, {setup}.", *columns)
        for rows, sent, asked in product(ROUNDS, FORMATS, FORMATS):
            results = latencies(endpoints, rows, FORMATS[sent], FORMATS[asked], report.rounds(ROUNDS[rows]))
            stock, ours = results.median(STOCK) * 1e3, results.median(OURS) * 1e3
            what = f"{sent} to {asked}, {rows} rows, {setup}"
            report.row(sent, asked, rows, stock, ours, stock / ours, report.at_least(what, stock / ours, 1))


def run(report: Report) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        bare = environment_without(Path(scratch), *SPEED_UPS)
        for python, word in ((sys.executable, "with"), (bare, "without")):
            for module in SPEED_UPS:
                fails = subprocess.run([python, "-c", f"import {module}"], capture_output=True).returncode
                if bool(fails) != (word == "without"):
                    sys.exit(f"expected an environment {word} {module}")
            compare(report, python, f"{word} {' and '.join(SPEED_UPS)}")
