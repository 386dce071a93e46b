"""Bad bodies"""

import json
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.report import Report
from benchmarks.timing import Contestant, take_turns
from benchmarks.workload import FORMATS, floats, save_model, six_megabytes
from mimeserve.testing import Client, Reply

TYPES = FORMATS | {"JSON Lines": "application/jsonlines"}
RECORD = {"type": "object", "properties": {"a": {"type": "integer", "minimum": 0}}, "required": ["a"]}
SIGNATURES = {
    "none": None,
    "columns": {"columns": {"a": "int64"}},
    "dates": {"columns": {"a": "datetime64[s]"}},
    "JSON Schema": {"json": {"type": "array", "items": RECORD}},
}
# What takes the place of a matrix's last number and all that follows it.
FAULTS = [
    ("JSON", "a string", b', "x"]]'),
    ("JSON", "a short row", b"]]"),
    ("JSON", "cut off", b","),
    ("CSV", "a word", b",x\n"),
    ("CSV", "a short row", b"\n"),
]


def repeated(row: bytes) -> bytes:
    return row * (6_000_000 // len(row))


def cases() -> Iterator[tuple[str, str, str, str, bytes]]:
    """The format, the data, the fault, the signature and the body."""
    for data, array in (("floats", floats(1000)), ("0 and 1", (floats(1000) > 0).astype(int))):
        for form, fault, ending in FAULTS:
            yield form, data, fault, "none", six_megabytes(array, FORMATS[form]).rpartition(b",")[0] + ending
    # The shorter the rows, the more there are.
    yield "CSV", "one digit a row", "too large for float32", "none", repeated(b"1\n") + b"1e39"
    yield "CSV", "padded, quoted cells", "a word", "none", repeated(b'"1" \n') + b"x"
    yield "CSV", "one row of empty cells", "a word", "none", repeated(b",") + b"x"
    yield "JSON", "one digit a row", "a long row", "none", b"[" + repeated(b"[1],") + b"[1,2]]"
    yield "JSON Lines", "one digit a line", "a string", "none", repeated(b"1\n") + b'"x"'
    for signature in ("columns", "JSON Schema"):
        yield "JSON", "records", "a string", signature, b"[" + repeated(b'{"a":1},{"A":1},') + b'{"a":"x"}]'
    days = np.datetime64("1000-01-01") + np.arange(545_000)
    yield (
        "CSV",
        "distinct dates",
        "31 February",
        "dates",
        "\n".join([*days.astype(str), "2024-02-31"]).encode(),
    )


def refused(reply: Reply) -> None:
    assert reply.status in (400, 422), (reply.status, reply.body[:500])


def seconds_to_refuse(body: bytes, form: str, signature: str, rounds: int) -> float:
    settings = f"input: {json.dumps(SIGNATURES[signature])}" if SIGNATURES[signature] else ""
    with (
        tempfile.TemporaryDirectory() as scratch,
        Client(save_model(Path(scratch, "model"), settings)) as client,
    ):
        contestant = Contestant(partial(client.post, body, TYPES[form]), refused)
        return max(take_turns({"ours": contestant}, rounds).costs["ours"])


def run(report: Report) -> None:
    columns = ("Format", "Data", "Fault", "Signature", "Seconds", "Target")
    report.table("Refusing 6 MB with a fault at the very end, in process. The slower of two.", *columns)
    for form, data, fault, signature, body in cases():
        seconds = seconds_to_refuse(body, form, signature, report.rounds(2))
        verdict = report.under(f"{form} of {data}, {fault}, signature {signature}", seconds, 2)
        report.row(form, data, fault, signature, seconds, verdict)
