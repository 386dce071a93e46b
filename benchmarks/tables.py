"""A table of mixed numbers and text"""

import io
import tempfile
from collections.abc import Callable
from functools import cache, partial
from importlib.metadata import version
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import mixed, table_servers
from benchmarks.mixed import CSV, FORMATS, ID, LINES, PARQUET
from benchmarks.peers import by_hand
from benchmarks.report import Report
from benchmarks.timing import Contestant, take_turns
from mimeserve.testing import Client

OURS, TARGET = "mimeserve", 1.15
ROUNDS = {1000: 61, 20_000: 11}
LABELS, PROBABILITIES = "labels", "ids, labels and probabilities"
SETTINGS = {LABELS: "", PROBABILITIES: f"output: [label, probabilities], keep: [{ID}]"}
HANDLERS = {LABELS: by_hand.labels, PROBABILITIES: by_hand.probabilities}


def run(report: Report) -> None:
    report.table(
        "Median milliseconds for a whole request in process, beside handlers written by hand. "
        "The reply is in the request's format.",
        *("Reply", "Rows", "Format", *by_hand.READERS, OURS, "Times the best", "Target"),
    )
    with tempfile.TemporaryDirectory() as scratch:
        for reply, settings in SETTINGS.items():
            # 20,000 records of JSON pass the default limit.
            folder = mixed.save_model(Path(scratch, reply), f"max_body_bytes: 16000000, {settings}")
            with Client(folder) as client:
                for rows, form in product(ROUNDS, FORMATS):
                    _add_row(report, client, reply, rows, form)
    table_servers.run(report)
    versions = (f"{name} {version(name)}" for name in ("pandas", "pyarrow", "scikit-learn", "mlflow"))
    report.say("", f"With {', '.join(versions)}.")


def _add_row(report: Report, client: Client, reply: str, rows: int, form: str) -> None:
    table, content_type = mixed.frame(rows, with_ids=reply == PROBABILITIES), FORMATS[form]
    body, check = mixed.write(table, content_type), _checker(table, content_type)
    calls = {name: partial(HANDLERS[reply], name, body, content_type) for name in by_hand.READERS}
    calls[OURS] = lambda: client.post(body, content_type, content_type).body
    contestants = {name: Contestant(call, check) for name, call in calls.items()}
    results = take_turns(contestants, report.rounds(ROUNDS[rows]))
    ratio = results.ratio(OURS, min(by_hand.READERS, key=results.median))
    verdict = report.under(f"{reply} for {rows} rows of {form}, against the best by hand", ratio, TARGET)
    report.row(reply, rows, form, *(results.median(name) * 1e3 for name in calls), ratio, verdict)


def _checker(table: pd.DataFrame, content_type: str) -> Callable[[bytes], None]:
    """A table with ids is to get them back, with probabilities. The very same bytes need no second look."""
    expected = mixed.answer(table)

    @cache
    def check(body: bytes) -> None:
        if content_type == PARQUET:
            found = pd.read_parquet(io.BytesIO(body))
        elif content_type == CSV:
            found = pd.read_csv(io.BytesIO(body), header=0 if ID in table else None, dtype={ID: str})
        else:
            found = pd.read_json(io.BytesIO(body), lines=content_type == LINES, dtype=False)
        if ID in table:  # pandas writes ten decimals
            pd.testing.assert_frame_equal(found, expected, check_dtype=False, rtol=0, atol=1e-9)
        else:
            np.testing.assert_array_equal(found, expected[["label"]])

    return check
