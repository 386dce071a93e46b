"""Write a section into the results page, and draw the plot."""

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
from benchmarks.servers import ASGI, ASGI_FLOOR, FLOOR, OURS, peer_python

PACKAGES = (
    "mimeserve",
    "torch",
    "numpy",
    "orjson",
    "pysimdjson",
    "torchserve",
    "sagemaker-pytorch-inference",
)
COLOURS = {OURS: "#1f6feb", ASGI: "#1f6feb", FLOOR: "#d0d7de", ASGI_FLOOR: "#d0d7de"}


def publish(report: Report, docs: Path) -> None:
    """Replace the section that has the same heading, or add it at the end. The others stay as they are."""
    lines = list(report.lines)
    if report.latencies:
        lines += ["", "![Median milliseconds for a JSON request, by server](benchmark.svg)"]
        with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "mimeserve"}):
            plot(report.latencies).savefig(docs / "benchmark.svg", metadata={"Date": None})
    versions = _versions(report.peers)
    lines += ["", f"<sub>Measured on {date.today()}, on {_hardware()}, with {versions}.</sub>"]
    page = docs / "benchmark-results.md"
    sections = {part.partition("\n")[0]: part.strip() for part in re.split(r"\n(?=## )", page.read_text())}
    sections[lines[0]] = "\n".join(lines)
    page.write_text("\n\n".join(sections.values()) + "\n")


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


def _versions(peers: tuple[str, ...]) -> str:
    found = {"Python": platform.python_version(), "Java": _output("java", "--version").split()[1]}
    found |= {name: version(name) for name in PACKAGES}
    for name in peers:
        found[name] = _output(
            peer_python(name), "-c", f"import importlib.metadata as m; print(m.version({name!r}))"
        )
    return ", ".join(f"{name} {number}" for name, number in found.items())


def _output(*command: str | Path) -> str:
    return subprocess.check_output(command, text=True).strip()
