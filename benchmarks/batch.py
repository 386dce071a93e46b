"""Scoring a file offline"""

import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

from benchmarks import mixed
from benchmarks.report import Report
from benchmarks.servers import ROOT
from benchmarks.timing import play
from mimeserve.testing import Client

CHUNK = 20_000
PANDAS_LOOP = f"""
import sys, joblib, pandas as pd
model = joblib.load(sys.argv[1] + "/model.joblib")
with open(sys.argv[4], "w") as out:
    for index, chunk in enumerate(pd.read_csv(sys.argv[2], chunksize={CHUNK}, dtype={{"{mixed.ID}": str}})):
        scores = chunk[["{mixed.ID}"]].assign(label=model.predict(chunk))
        scores[["probability_0", "probability_1"]] = model.predict_proba(chunk)
        scores.to_csv(out, index=False, header=index == 0)
"""
OURS, PANDAS = "mimeserve batch", "a chunked pandas loop"
PROGRAMS = {OURS: ["-m", "mimeserve", "batch"], PANDAS: ["-c", PANDAS_LOOP]}


def run_once(name: str, *arguments: Path | str) -> tuple[float, float]:
    """Seconds, and the sum of each process's peak in megabytes."""
    start, peaks = time.perf_counter(), {}
    command = [sys.executable, *PROGRAMS[name], *arguments]
    with subprocess.Popen(command, cwd=ROOT, stderr=subprocess.PIPE, text=True) as process:
        while process.poll() is None:
            with suppress(psutil.Error, OSError, IndexError):  # one has just ended
                for each in [top := psutil.Process(process.pid), *top.children(recursive=True)]:
                    status = Path(f"/proc/{each.pid}/status").read_text()
                    peaks[each.pid] = int(status.split("VmHWM:")[1].split()[0]) * 1024
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.1)
        if process.returncode:
            raise RuntimeError(process.stderr.read())
    return time.perf_counter() - start, sum(peaks.values()) / 1e6


def write_rows(path: Path, rows: int) -> None:
    with path.open("w", encoding="utf-8") as file:
        for start in range(0, rows, CHUNK):
            table = mixed.frame(CHUNK, seed=start, with_ids=True)
            table[mixed.ID] = [f"{row:08}" for row in range(start, start + CHUNK)]
            table.to_csv(file, index=False, header=start == 0)


def check_values(folder: Path, rows: int) -> None:
    """Against scikit-learn's own for every row, and against the endpoint's bytes for the first piece."""
    ours, theirs = (pd.read_csv(folder / f"{name}.csv", dtype={mixed.ID: str}) for name in PROGRAMS)
    assert len(ours) == rows
    pd.testing.assert_frame_equal(ours.iloc[:, :2], theirs.iloc[:, :2])
    np.testing.assert_allclose(ours.iloc[:, 2:], theirs.iloc[:, 2:], rtol=1e-9)
    write_rows(folder / "head.csv", CHUNK)
    with Client(folder / "model") as client:
        reply = client.post((folder / "head.csv").read_bytes(), mixed.CSV, "text/csv; header=present").body
    assert reply.count(b"\n") == CHUNK + 1
    assert (folder / f"{OURS}.csv").read_bytes().startswith(reply)


def run(report: Report) -> None:
    sizes = (CHUNK, 2 * CHUNK) if report.quick else (200_000, 2_000_000)
    caption = (
        "The mixed table as CSV, answered with ids, labels and probabilities by one worker. The time includes"
        " starting, and the memory is the sum of each process's peak."
    )
    report.table(caption, "Rows", "Program", "Seconds", "Peak, MB")
    peaks: dict[tuple[int, str], float] = {}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        model = mixed.save_model(folder / "model", f"output: [label, probabilities], keep: [{mixed.ID}]")
        for rows in sizes:
            write_rows(folder / "rows.csv", rows)

            def seconds(name: str, rows: int = rows) -> float:
                taken, peak = run_once(name, model, folder / "rows.csv", "-o", folder / f"{name}.csv")
                peaks[rows, name] = max(peak, peaks.get((rows, name), 0))
                return taken

            results = play(seconds, PROGRAMS, report.rounds(3))
            check_values(folder, rows)
            for name in PROGRAMS:
                report.row(rows, name, results.median(name), peaks[rows, name])
    small, large = sizes
    report.table(f"`{OURS}` at {large:,} rows.", "Measure", "Ratio", "Target")
    for what, ratio, target in [
        (f"peak memory, against {small:,} rows", peaks[large, OURS] / peaks[small, OURS], 1.2),
        (f"time, against {PANDAS}", results.ratio(OURS, PANDAS), 1),
    ]:
        report.row(what, ratio, report.under(f"{OURS}: {what}", ratio, None if report.quick else target))
