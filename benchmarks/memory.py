"""Resident memory"""

import compileall
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks import lopsided, servers
from benchmarks.client import latencies
from benchmarks.report import Report
from benchmarks.servers import ASGI, ENVIRONMENT, ROOT
from benchmarks.workload import FORMATS, JSON, WIDTH, floats, save_model, six_megabytes, write

STATUS = """
from pathlib import Path
def resident(field):
    return int(Path("/proc/self/status").read_text().split(field + ":")[1].split()[0]) * 1024
"""
DECODE = """
import sys, numpy
from mimeserve import decode
from mimeserve.serializers.values.arrays import cast
decode(Path("small").read_bytes(), sys.argv[1])  # for what is imported on first use
body = Path("body").read_bytes()
before = resident("VmRSS")
array = cast(decode(body, sys.argv[1]), "float32")
print(resident("VmHWM") - before)
numpy.save("decoded.npy", array)
"""
TABLE = """
import io, sys, pandas
from mimeserve import Options
from mimeserve.serializers.formats.csv.serializer import Csv
options = Options(columns={"age": "int64", "job": "str", "pay": "float64", "city": "str", "kids": "int64"})
def read(body):
    if sys.argv[1] == "pandas":
        return pandas.read_csv(io.BytesIO(body))
    return Csv().decode(body, options).to_pandas()
read(Path("small").read_bytes())
body = Path("body").read_bytes()
before = resident("VmRSS")
assert len(read(body)) == body.count(b"\\n") - 1
print(resident("VmHWM") - before)
"""
LOAD = f"""
import torch
model = torch.jit.load("model.pt")
with torch.inference_mode():
    for _ in range(20):
        model(torch.ones(1, {WIDTH}))
print(resident("VmRSS"))
"""


def megabytes(program: str, folder: Path, *arguments: str) -> float:
    command = [sys.executable, "-W", "ignore", "-c", STATUS + program, *arguments]
    return int(subprocess.check_output(command, cwd=folder, env=os.environ | ENVIRONMENT)) / 1e6


def decoding(report: Report, folder: Path) -> None:
    array = floats(1000)

    def measure(media_type: str) -> float:
        peak = megabytes(DECODE, folder, media_type)
        decoded = np.load(folder / "decoded.npy")
        np.testing.assert_array_equal(decoded, np.resize(array, decoded.shape))
        return peak

    caption = "What decoding adds at its peak, in a fresh process that already holds the body."
    report.table(caption, "Format", "Body, MB", "Peak, MB", "Times the body", "Target")
    for form in ("JSON", "CSV"):
        (folder / "small").write_bytes(write(floats(2), FORMATS[form]))
        size = (folder / "body").write_bytes(six_megabytes(array, FORMATS[form])) / 1e6
        peak = statistics.median(measure(FORMATS[form]) for _ in range(report.rounds(3)))
        report.row(form, size, peak, peak / size, report.under(f"memory to decode {form}", peak / size, 6))


def padded_tables(report: Report, folder: Path) -> None:
    caption = "What reading 53 MB of CSV into a DataFrame adds at its peak, for a model of five columns."
    report.table(caption, "Padding", "pandas, MB", "mimeserve, MB", "Times pandas", "Target")
    rows = [("age", "job", "pay", "city", "kids")]
    rows += [
        (f"{18 + n % 60}", f"job{n % 14}", f"{n * 7.31:.2f}", f"city{n % 500}", f"{n % 4}")
        for n in range(5000)
    ]
    for padding, separator, end in (("spaces around cells", " , ", " \n"), ("empty columns", ",", ",,,,\n")):
        header, *lines = ((separator.join(row) + end).encode() for row in rows)
        size = (folder / "small").write_bytes(header + b"".join(lines))
        (folder / "body").write_bytes(header + b"".join(lines) * round(53e6 / size))
        theirs, ours = (megabytes(TABLE, folder, reader) for reader in ("pandas", "mimeserve"))
        report.row(
            padding, theirs, ours, ours / theirs, report.under(f"memory for {padding}", ours / theirs, 2)
        )


def serving(report: Report, folder: Path) -> None:
    alone = megabytes(LOAD, save_model(folder / "model"))
    with servers.launch(ASGI) as (endpoint, processes):
        latencies({ASGI: endpoint}, 1, JSON, JSON, 20)
        added = sum(process.memory_info().rss for process in processes) / 1e6 - alone
    caption = "Megabytes after 20 one-row predictions. All of the server's processes count."
    report.table(caption, "torch and the model", "The ASGI server", "Added", "Target")
    report.row(alone, alone + added, added, report.under("memory that the ASGI server adds", added, 50))


def run(report: Report) -> None:
    # A process that has to compile its imports holds more memory.
    for package in ("mimeserve", "handler", "serializers"):
        compileall.compile_dir(ROOT / package, quiet=1)
    with tempfile.TemporaryDirectory() as scratch:
        decoding(report, Path(scratch))
        padded_tables(report, Path(scratch))
        serving(report, Path(scratch))
        lopsided.run(report, Path(scratch))
