"""A table of mixed numbers and text"""

import io
import json
import tempfile
from collections.abc import Callable
from functools import cache, partial
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import mixed
from benchmarks.mixed import CSV, FORMATS, ID, JSON, LAST_STEPS, LINES, PARQUET
from benchmarks.peers import by_hand
from benchmarks.report import Report
from benchmarks.timing import Contestant, Results, take_turns
from mimeserve.testing import Client

OURS, PREDICT, TIMES_PREDICT = "mimeserve", "`predict`", 6
ONE_ROW_ROUNDS, ROUNDS = 61, {1000: 11, 20_000: 3}
LABELS, PROBABILITIES = "labels", "ids, labels and probabilities"
SETTINGS = {LABELS: "", PROBABILITIES: f"output: [label, probabilities], keep: [{ID}]"}
HANDLERS = {LABELS: by_hand.labels, PROBABILITIES: by_hand.probabilities}


def run(report: Report) -> None:
    found = report.repeat(lambda: _measure(report))
    report.table(
        "Median milliseconds for a whole request of one JSON record in process, beside the pipeline's own "
        "`predict` on a ready DataFrame.",
        *("Last step", PREDICT, OURS, "Times faster", "Target"),
    )
    for last_step in LAST_STEPS:
        runs = found.pop(last_step)
        gain = runs.ratio(PREDICT, OURS)
        verdict = report.at_least(f"one row, {last_step}, against predict", gain, TIMES_PREDICT)
        report.row(last_step, runs.median(PREDICT) * 1e3, runs.median(OURS) * 1e3, gain, verdict)
    report.table(
        "Many rows for the logistic regression, beside handlers written by hand. "
        "The reply is in the request's format.",
        *("Reply", "Rows", "Format", *by_hand.READERS, OURS, "Times faster than the better", "Target"),
    )
    for (reply, rows, form), runs in found.items():
        gain = runs.ratio(min(by_hand.READERS, key=runs.median), OURS)
        verdict = report.at_least(f"{reply} for {rows} rows of {form}, against the best by hand", gain, 1)
        report.row(reply, rows, form, *(each * 1e3 for each in runs.medians().values()), gain, verdict)
    report.say("", mixed.versions())


def _measure(report: Report) -> dict[str | tuple[str, int, str], Results]:
    found: dict[str | tuple[str, int, str], Results] = {}
    with tempfile.TemporaryDirectory() as scratch:
        for last_step in LAST_STEPS:
            with Client(mixed.save_model(Path(scratch, last_step), last_step=last_step)) as client:
                found[last_step] = take_turns(_one_row(client, last_step), report.rounds(ONE_ROW_ROUNDS))
        for reply, settings in SETTINGS.items():
            # 20,000 records of JSON pass the default limit.
            folder = mixed.save_model(Path(scratch, reply), f"max_body_bytes: 16000000, {settings}")
            with Client(folder) as client:
                for rows, form in product(ROUNDS, FORMATS):
                    contestants = _many_rows(client, reply, rows, FORMATS[form])
                    found[reply, rows, form] = take_turns(contestants, report.rounds(ROUNDS[rows]))
    return found


def _one_row(client: Client, last_step: str) -> dict[str, Contestant]:
    table, model = mixed.frame(1), mixed.pipeline(last_step)
    body, check = mixed.write(table, JSON), partial(np.testing.assert_array_equal, model.predict(table))
    return {
        PREDICT: Contestant(lambda: model.predict(table), check),
        OURS: Contestant(lambda: client.post(body, JSON, JSON).body, lambda reply: check(json.loads(reply))),
    }


def _many_rows(client: Client, reply: str, rows: int, content_type: str) -> dict[str, Contestant]:
    body, check = _case(rows, reply == PROBABILITIES, content_type)
    calls = {name: partial(HANDLERS[reply], name, body, content_type) for name in by_hand.READERS}
    calls[OURS] = lambda: client.post(body, content_type, content_type).body
    return {name: Contestant(call, check) for name, call in calls.items()}


@cache
def _case(rows: int, with_ids: bool, content_type: str) -> tuple[bytes, Callable[[bytes], None]]:
    """A body and the check of its reply. Ids come back with probabilities. Equal bytes are checked once."""
    table = mixed.frame(rows, with_ids=with_ids)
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

    return mixed.write(table, content_type), check
