"""What checks and envelopes cost"""

import json
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks import workload
from benchmarks.report import Report
from benchmarks.timing import Contestant, take_turns
from benchmarks.workload import CSV, JSON, WIDTH, floats, save_model, write
from mimeserve import decode
from mimeserve.testing import Client, Reply

SIGNATURE = f"input: {{tensor: {{dtype: float32, shape: [-1, {WIDTH}]}}}}"
SPELLED_OUT = f"{CSV}; header=absent; delimiter=comma; decimal=point"
ARRAY = floats(1000)
ROWS, NAMES = ARRAY.tolist(), [f"c{place}" for place in range(WIDTH)]
RECORDS, NAMED_ROWS = [dict(zip(NAMES, row, strict=True)) for row in ROWS], [{"x": row} for row in ROWS]


class Case(NamedTuple):
    plain: Contestant
    costly: Contestant
    target: int | None


def posting(client: Client, body: bytes, read: Callable[[bytes], Any] = json.loads) -> Contestant:
    right: set[bytes] = set()

    def check(reply: Reply) -> None:
        assert reply.status == 200, reply.body
        if reply.body not in right:
            workload.check(read(reply.body), ARRAY, repr(body[:30]))
            right.add(reply.body)

    return Contestant(partial(client.post, body, JSON), check)


def decoding(content_type: str) -> Contestant:
    return Contestant(
        partial(decode, write(ARRAY, CSV), content_type),
        lambda value: np.testing.assert_array_equal(value, ARRAY),
    )


def sending(client: Client, value: Any, reply_key: str = "") -> Contestant:
    read = (lambda reply: json.loads(reply)[reply_key]) if reply_key else json.loads
    return posting(client, json.dumps(value).encode(), read)


def envelopes(client: Client, signed: Client) -> Iterator[tuple[str, Contestant, Contestant]]:
    """Each beside the same data with no envelope."""
    yield "V2", sending(client, ROWS), posting(client, workload.write_v2(ARRAY), workload.read_v2)
    frame = {"columns": NAMES, "index": list(range(len(ROWS))), "data": ROWS}
    for name, to, bare, document, reply_key in [
        ("`instances`", client, ROWS, {"instances": ROWS}, "predictions"),
        ("`inputs` of MLflow", client, ROWS, {"inputs": ROWS}, "predictions"),
        ("`dataframe_split`", client, ROWS, {"dataframe_split": frame}, "predictions"),
        ("`inputs` of TF Serving", client, ROWS, {"signature_name": "", "inputs": ROWS}, "outputs"),
        ("`inputs` of Hugging Face", client, ROWS, {"inputs": ROWS, "parameters": {}}, ""),
        ("`input_data`", client, ROWS, {"input_data": ROWS}, ""),
        ("`input_data` as a string", client, ROWS, {"input_data": json.dumps(ROWS)}, ""),
        ("`samples`, with a signature", signed, ROWS, {"samples": ROWS}, "predictions"),
        ("`dataframe_records`, over records", client, RECORDS, {"dataframe_records": RECORDS}, "predictions"),
        ("`instances`, over objects", signed, NAMED_ROWS, {"instances": NAMED_ROWS}, "predictions"),
    ]:
        yield name, sending(to, bare), sending(to, document, reply_key)


def cases(client: Client, signed: Client) -> dict[str, Case]:
    body = write(ARRAY, JSON)
    bare = posting(client, body)
    records = sending(client, RECORDS)
    named_rows = sending(client, {"instances": NAMED_ROWS}, "predictions")
    samples = sending(client, {"samples": ROWS}, "predictions")
    return {
        "A signature, on a JSON request": Case(bare, posting(signed, body), 5),
        "Detecting the layout, on decoding CSV": Case(decoding(SPELLED_OUT), decoding(CSV), 10),
        **{f"The envelope {name}": Case(*pair, 25) for name, *pair in envelopes(client, signed)},
        '`instances` with each row as an object, `{"x": [...]}`': Case(bare, named_rows, None),
        "Writing each row as a record, with a name for every number": Case(bare, records, None),
        "`samples` with no signature, so a forward pass for each": Case(bare, samples, None),
    }


def compare(report: Report, name: str, case: Case) -> None:
    results = take_turns({"without": case.plain, "with": case.costly}, report.rounds(41))
    plain, costly = results.median("without") * 1e3, results.median("with") * 1e3
    added = (results.ratio("with", "without") - 1) * 100
    report.row(name, plain, costly, f"{added:+.1f}", report.under(name, added, case.target))


def run(report: Report) -> None:
    caption = "Median milliseconds for 1,000 rows, in process."
    report.table(caption, "Cost", "Without", "With", "Added, %", "Target")
    with (
        tempfile.TemporaryDirectory() as scratch,
        Client(save_model(Path(scratch, "plain"))) as client,
        Client(save_model(Path(scratch, "signed"), SIGNATURE)) as signed,
    ):
        for name, case in cases(client, signed).items():
            compare(report, name, case)
