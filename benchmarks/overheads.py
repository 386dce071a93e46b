"""What checks and envelopes cost"""

import json
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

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


def envelopes(client: Client) -> Iterator[tuple[str, Contestant]]:
    for key, value in (("instances", ARRAY.tolist()), ("dataframe_split", {"data": ARRAY.tolist()})):
        body = json.dumps({key: value}).encode()
        yield f"`{key}`", posting(client, body, lambda reply: json.loads(reply)["predictions"])
    yield "V2", posting(client, workload.write_v2(ARRAY), workload.read_v2)


def added_time(report: Report, client: Client, signed: Client) -> None:
    body = write(ARRAY, JSON)
    bare = posting(client, body)
    cases = [
        ("A signature, on a JSON request", bare, posting(signed, body), 5),
        ("Detecting the layout, on decoding CSV", decoding(SPELLED_OUT), decoding(CSV), 10),
        *((f"The envelope {name}, on a JSON request", bare, each, 25) for name, each in envelopes(client)),
    ]
    report.table(
        "Median milliseconds for 1,000 rows, in process.", "Cost", "Without", "With", "Added, %", "Target"
    )
    for name, plain, costly, target in cases:
        before, after = take_turns({"without": plain, "with": costly}, report.rounds(101)).values()
        added = (after / before - 1) * 100
        report.row(name, before * 1e3, after * 1e3, f"{added:+.1f}", report.under(name, added, target))


def run(report: Report) -> None:
    with (
        tempfile.TemporaryDirectory() as scratch,
        Client(save_model(Path(scratch, "plain"))) as client,
        Client(save_model(Path(scratch, "signed"), SIGNATURE)) as signed,
    ):
        added_time(report, client, signed)
