"""Memory for lopsided requests and replies, which is a table of the section `memory`. Linux only.

Each case is a function of its size. It runs in a process of its own, under a cap on its address space.
"""

import io
import json
import multiprocessing
import resource
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import feather, parquet

from benchmarks.growth import memory
from benchmarks.report import Report
from mimeserve import encode
from mimeserve.testing import Client

JSON, LINES, CSV = "application/json", "application/jsonlines", "text/csv"
NPY, NPZ, TENSORS = "application/x-npy", "application/x-npz", "application/x-safetensors"
PARQUET, ARROW = "application/x-parquet", "application/vnd.apache.arrow.file"
NAMES = {JSON: "JSON", LINES: "JSON Lines", CSV: "CSV", NPY: "NPY", NPZ: "NPZ", TENSORS: "safetensors"}
NAMES |= {PARQUET: "Parquet", ARROW: "Arrow", "text/plain": "text", "V2": "V2", "V2 binary": "V2 binary"}
ROWS, REPLY_BYTES, CAP, TARGET = 200_000, 6_553_500, 2 * 2**30, 150
MODEL = "import sys\ndef model_fn(_): return lambda data: sys.predict(data)"


class Case(NamedTuple):
    predict: Callable[[Any], object]
    body: bytes
    content_type: str
    accept: str = JSON
    data_bytes: int = 0
    """What the decoded input needs, where that is large: 8 bytes for each number."""


def one_long(rows: int) -> list[str]:
    return ["x" * (rows // 2), *["a"] * rows]


def repeated(rows: int, length: int) -> list[str]:
    return ["x" * length] * rows


def frame(rows: int) -> pd.DataFrame:
    return pd.DataFrame({"n": np.arange(rows) % 1000, "s": [f"r{n}" for n in range(rows)]})


def dictionary(codes: Any, texts: list[str]) -> Any:
    return pa.table({"s": pa.DictionaryArray.from_arrays(codes.astype("i4"), texts)})


def noise(*shape: int) -> Any:
    return np.random.default_rng(0).random(shape)


def written(write: Callable[..., object], value: object) -> bytes:
    write(value, file := io.BytesIO())
    return file.getvalue()


def v2(data: list[Any], datatype: str, is_binary: bool = False) -> bytes:
    tensor = {"name": "x", "shape": [len(data)], "datatype": datatype, "data": data}
    return json.dumps({"inputs": [tensor], "parameters": {"binary_data_output": is_binary}}).encode()


def sending(make: Callable[[int], Any], form: str) -> Callable[[int], Case]:
    def case(rows: int) -> Case:
        value = make(rows)
        if form == "V2":
            return Case(lambda _: 1, v2(value, "BYTES"), JSON)
        if isinstance(value, pa.Table):
            body = written(parquet.write_table if form == PARQUET else feather.write_feather, value)
        else:
            body = encode(value, form)[0]
        return Case(lambda _: 1, body, form)

    return case


def returning(make: Callable[[int], object], form: str) -> Callable[[int], Case]:
    def case(rows: int) -> Case:
        value = make(rows)
        if form.startswith("V2"):
            return Case(lambda _: value, v2([1], "INT64", form != "V2"), JSON)
        return Case(lambda _: value, b"[[1], [2]]", JSON, form)

    return case


def echo(header: bytes, line_end: bytes) -> Callable[[int], Case]:
    def case(rows: int) -> Case:
        body = header + (b"1,2,3,4,5,6,7,8,9,0,1,2" + line_end) * (10 * rows)
        return Case(lambda data: data, body[:-1], CSV, JSON, 8 * 120 * rows * (2 if header else 1))

    return case


def from_pandas(rows: int) -> Case:
    return Case(len, pd.DataFrame({"s": one_long(rows)}).to_parquet(), PARQUET)


TEXTS, COLUMNS = (JSON, LINES, CSV), (PARQUET, ARROW)
EVERY = (*TEXTS, NPY, NPZ, *COLUMNS, "V2", "V2 binary")
REQUESTS: dict[str, tuple[Callable[[int], Any], tuple[str, ...]]] = {
    "one long text among short ones": (one_long, (*TEXTS, *COLUMNS, "V2")),
    "one long text in a dictionary": (lambda n: dictionary(np.arange(n) > 0, one_long(n)[:2]), COLUMNS),
    "one text repeated, as a dictionary": (lambda n: dictionary(np.zeros(n), ["x" * 1000]), COLUMNS),
    "many records": (frame, (*TEXTS, *COLUMNS)),
    "one very wide row": (lambda n: noise(1, 5 * n), (*TEXTS, NPY, NPZ, TENSORS)),
    "one very tall column": (lambda n: noise(5 * n, 1), (*TEXTS, NPY, NPZ, TENSORS, *COLUMNS)),
    "one long list among short ones": (lambda n: [[0] * n, *[[1]] * n], (JSON, LINES)),
    "a column of such lists": (lambda n: pa.table({"x": [[0] * n, *[[1]] * n]}), COLUMNS),
}
REPLIES: dict[str, tuple[Callable[[int], object], tuple[str, ...]]] = {
    "a DataFrame with a text column": (frame, (*TEXTS, NPY, NPZ, *COLUMNS, "V2")),
    "one long text among short ones": (one_long, EVERY),
    "one text repeated": (lambda n: repeated(n, 10_000), (*EVERY, "text/plain")),
    "one text repeated, as a dictionary": (
        lambda n: dictionary(np.zeros(n), ["x" * 10_000]),
        (JSON, CSV, PARQUET),
    ),
    "many records": (lambda n: [{"label": "cat", "score": k / 7} for k in range(n)], (*TEXTS, PARQUET)),
    "one very wide row": (lambda n: noise(1, 15 * n), (*TEXTS, NPY, TENSORS, *COLUMNS, "V2")),
    "one very tall column": (lambda n: noise(15 * n, 1), (*TEXTS, NPZ, *COLUMNS, "V2 binary")),
    "one long list among short ones": (lambda n: [[0.5] * n, *[[1.5]] * n], (*TEXTS, "V2")),
}
CASES: dict[tuple[str, str], Callable[[int], Case]] = {
    ("Request: 48 MB of digits, sent back", "CSV"): echo(b"", b"\n"),
    ("Request: the same in one row", "CSV"): echo(b"", b","),
    ("Request: the same below a header", "CSV"): echo(b"a,b,c,d,e,f,g,h,i,j,k,l\n", b"\n"),
    ("Request: one long text, written by pandas", "Parquet"): from_pandas,
    **{
        (f"{side}: {what}", NAMES[form]): way(make, form)
        for side, way, table in (("Request", sending, REQUESTS), ("Reply", returning, REPLIES))
        for what, (make, forms) in table.items()
        for form in forms
    },
}


def save(name: tuple[str, str], rows: int, folder: Path) -> None:
    """A request is made in another process than it is read in, which would reuse the memory."""
    case = CASES[name](rows)
    (folder / "request").write_bytes(case.body)
    (folder / "data_bytes").write_text(str(case.data_bytes))


def measure(name: tuple[str, str], rows: int, folder: Path) -> tuple[int, float]:
    """The status, and the megabytes that answering adds beyond the input's numbers."""
    is_request = name[0].startswith("Request")
    client, case = Client(folder), CASES[name](20 if is_request else rows)
    if is_request:
        body, data_bytes = (folder / "request").read_bytes(), int((folder / "data_bytes").read_text())
        case = case._replace(body=body, data_bytes=data_bytes)
    sys.predict = case.predict  # type: ignore[attr-defined]
    resource.setrlimit(resource.RLIMIT_AS, (memory("VmSize") + CAP, resource.RLIM_INFINITY))
    Path("/proc/self/clear_refs").write_text("5")  # which resets the peak
    before = memory("VmRSS")
    status = client.post(case.body, case.content_type, case.accept).status
    return status, max(memory("VmHWM") - before - case.data_bytes, 0) / 1e6


def run(report: Report, folder: Path) -> None:
    (folder := folder / "lopsided").mkdir()
    (folder / "inference.py").write_text(MODEL)
    (folder / "model-config.yaml").write_text(f"handler:\n  max_reply_bytes: {REPLY_BYTES}\n")
    caption = (
        "Lopsided data: the megabytes that one request adds at its peak, in a fresh process with "
        f"{CAP >> 30} GiB of address space to spare. The full size is {ROWS:,} rows, or 1 to 3 million "
        f"numbers, and `max_reply_bytes` is {REPLY_BYTES:,}. The first three rows leave out the 192 MB "
        "that their numbers take, and the third also the model's DataFrame, which is a copy of them. "
        "A repeated text in a request has no target: pandas copies it for each row, which makes 200 MB."
    )
    report.table(caption, "Data", "Format", "A tenth, MB", "Status", "Full size, MB", "Status", "Target")
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__, "torch", "pyarrow.compute", "safetensors.numpy", "yaml"])
    with context.Pool(1, maxtasksperchild=1) as pool:
        for name in list(CASES)[:: 10 if report.quick else 1]:
            what, cells = f"memory for {', '.join(name)}", []
            for rows in (ROWS // 10, ROWS):
                if name[0].startswith("Request"):
                    pool.apply(save, (name, rows, folder))
                status, added = pool.apply_async(measure, (name, rows, folder)).get(120)
                if status not in (200, 406, 413, 422):
                    report.missed.append(f"{what}: the status is {status}")
                cells += [round(added), status]
            target = None if name[0].startswith("Request: one text repeated") else TARGET
            report.row(*name, *cells, report.under(what, max(cells[::2]), target))
