"""Every pair of formats"""

import subprocess
import sys
import tempfile
from itertools import product
from pathlib import Path

from benchmarks import servers
from benchmarks.client import latencies
from benchmarks.report import Report
from benchmarks.workload import FORMATS
from tests.folders import environment_without

ROUNDS = {1: 300, 1000: 21}
SPEED_UPS = ("orjson", "simdjson")


def compare(report: Report, python: str | Path, setup: str) -> None:
    with servers.torchserve(python) as server:
        endpoints = {servers.STOCK: servers.add_stock(server), servers.OURS: servers.add_ours(server)}
        columns = ("In", "Out", "Rows", "Stock toolkit", "mimeserve", "Times faster", "Target")
        report.table(f"Median milliseconds on TorchServe, {setup}.", *columns)
        for rows, sent, asked in product(ROUNDS, FORMATS, FORMATS):
            rounds = report.rounds(ROUNDS[rows])
            stock, ours = latencies(endpoints, rows, FORMATS[sent], FORMATS[asked], rounds).values()
            verdict = report.at_least(f"{sent} to {asked}, {rows} rows, {setup}", stock / ours, 1)
            report.row(sent, asked, rows, stock, ours, stock / ours, verdict)


def run(report: Report) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        bare = environment_without(Path(scratch), *SPEED_UPS)
        for python, word in ((sys.executable, "with"), (bare, "without")):
            for module in SPEED_UPS:
                fails = subprocess.run([python, "-c", f"import {module}"], capture_output=True).returncode
                if bool(fails) != (word == "without"):
                    sys.exit(f"expected an environment {word} {module}")
            compare(report, python, f"{word} {' and '.join(SPEED_UPS)}")
