"""Write a full run's page and plot into the docs."""

import os
import platform
import re
import subprocess
from datetime import date
from importlib.metadata import version
from pathlib import Path

import matplotlib
import psutil
from matplotlib.figure import Figure

from benchmarks.report import Report
from benchmarks.servers import ASGI, FLOOR, OURS, PEERS, peer_python

PACKAGES = (
    "mimeserve",
    "torch",
    "numpy",
    "orjson",
    "pysimdjson",
    "torchserve",
    "sagemaker-pytorch-inference",
)
COLOURS = {OURS: "#1f6feb", ASGI: "#1f6feb", FLOOR: "#d0d7de"}


def publish(report: Report, docs: Path) -> None:
    head = [
        "# Benchmark results",
        "",
        f"Written by `make bench` on {date.today()}. [Speed](speed.md) gives the method.",
        "",
        f"- Hardware: {_hardware()}.",
        f"- Versions: {_versions()}.",
        "",
        "![Median milliseconds for a JSON request, by server](benchmark.svg)",
    ]
    (docs / "benchmark-results.md").write_text("\n".join(head + report.lines) + "\n")
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "mimeserve"}):
        plot(report.latencies).savefig(docs / "benchmark.svg", metadata={"Date": None})


def plot(latencies: dict[int, dict[str, float]]) -> Figure:
    figure = Figure(figsize=(9, 2.8), layout="constrained")
    figure.suptitle("Median milliseconds for a JSON request (shorter is better)")
    largest = latencies[max(latencies)]
    names = sorted(largest, key=largest.__getitem__, reverse=True)
    for axes, (rows, times) in zip(
        figure.subplots(1, len(latencies), sharey=True), latencies.items(), strict=True
    ):
        colours = [COLOURS.get(name, "#8c959f") for name in names]
        bars = axes.barh(names, [times[name] for name in names], color=colours)
        axes.bar_label(bars, fmt=lambda time: f"{time:.{1 if time < 10 else 0}f}", padding=3)
        axes.set_title("1 row" if rows == 1 else f"{rows:,} rows", loc="left", fontsize=10)
        axes.set_xticks([])
        axes.margins(x=0.2)
        axes.tick_params(length=0)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    return figure


def _hardware() -> str:
    named = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    cores, memory = len(os.sched_getaffinity(0)), psutil.virtual_memory().total / 2**30
    return (
        f"{cores} cores of {named[1] if named else platform.machine()}, {memory:.0f} GiB, {platform.system()}"
    )


def _versions() -> str:
    found = {"Python": platform.python_version(), "Java": _output("java", "--version").split()[1]}
    found |= {name: version(name) for name in PACKAGES}
    for name in PEERS:
        found[name] = _output(
            peer_python(name), "-c", f"import importlib.metadata as m; print(m.version({name!r}))"
        )
    return ", ".join(f"{name} {number}" for name, number in found.items())


def _output(*command: str | Path) -> str:
    return subprocess.check_output(command, text=True).strip()
