"""The mixed table over HTTP"""

import json
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import mixed, workload
from benchmarks.client import Connection, Endpoint
from benchmarks.mixed import CSV, ID, JSON, LAST_STEPS, LOGISTIC
from benchmarks.report import Report
from benchmarks.servers import ASGI, OURS
from benchmarks.stores import MLSERVER
from benchmarks.table_stores import MERGED, MLFLOW, Endpoints, save_models, serving, write_v2
from benchmarks.throughput import CLIENTS, DELAY_MS, crowd
from benchmarks.timing import Contestant, Results, Runs, take_turns

ROUNDS = {1: 25, 100: 9}
TIMES_PEER = {(ASGI, 1): 5, (OURS, 1): 2, (ASGI, 100): 2}
ONE_BY_ONE, TIMES_UNMERGED = "one by one", 5
_records = partial(mixed.write, content_type=JSON)


def _split(table: pd.DataFrame) -> bytes:
    return b'{"dataframe_split":%s}' % table.to_json(orient="split", index=False).encode()


# Each contestant's server, content type and body.
Sender = tuple[str, str, Callable[[pd.DataFrame], bytes]]
PEERS: dict[str, Sender] = {
    "MLflow, CSV": (MLFLOW, CSV, partial(mixed.write, content_type=CSV)),
    "MLflow, split": (MLFLOW, JSON, _split),
    MLSERVER: (MLSERVER, JSON, write_v2),
}
SENDERS = PEERS | {name: (name, JSON, _records) for name in (ASGI, OURS)}


def run(report: Report) -> None:
    report.peers = (MLSERVER,)
    with tempfile.TemporaryDirectory() as scratch:
        models = save_models(Path(scratch))

        def measure() -> dict[str | tuple[int, str], Results]:
            with serving(models, warm_up=report.rounds(3000)) as endpoints:
                cases = product(ROUNDS, LAST_STEPS)
                found = {case: _one_client(report, endpoints, *case) for case in cases}
                return found | {name: _many_clients(report, endpoints[name]) for name in (ASGI, OURS)}

        found = report.repeat(measure)
    report.table(
        "Median milliseconds for one client's labels, against the better of MLflow's server and MLServer.",
        *("Rows", "Last step", "Peer", "Its time"),
        *(ASGI, "Times faster", "Target", OURS, "Times faster", "Target"),
    )
    for rows, last_step in product(ROUNDS, LAST_STEPS):
        _add_row(report, rows, last_step, found[rows, last_step])
    report.table(
        f"Requests a second for the logistic regression, from {CLIENTS} clients that each send one JSON "
        f"record, and get back its id, label and probabilities. Merged batches hold up to {CLIENTS}, with a "
        f"delay of {DELAY_MS} ms.",
        *("Server", "One by one", "Merged", "Times faster", "Target"),
    )
    for name in (ASGI, OURS):
        runs = found[name]
        gain = runs.ratio(ONE_BY_ONE, MERGED)
        verdict = report.at_least(f"{name}, merged tables", gain, TIMES_UNMERGED)
        report.row(name, 1 / runs.median(ONE_BY_ONE), 1 / runs.median(MERGED), gain, verdict)
    report.say("", mixed.versions("mlflow"))


def _add_row(report: Report, rows: int, last_step: str, runs: Runs) -> None:
    peer = min(PEERS, key=runs.median)
    cells: list[object] = [rows, last_step, peer, runs.median(peer) * 1e3]
    for name in (ASGI, OURS):
        gain, what = runs.ratio(peer, name), f"{name}, {rows} rows, {last_step}, against {peer}"
        cells += [runs.median(name) * 1e3, gain, report.at_least(what, gain, TIMES_PEER.get((name, rows)))]
    report.row(*cells)


def _one_client(report: Report, endpoints: dict[str, Endpoints], rows: int, last_step: str) -> Results:
    table, contestants = mixed.frame(rows), {}
    check = partial(_check_labels, mixed.pipeline(last_step).predict(table))
    with ExitStack() as stack:
        for name, (server, content_type, write) in SENDERS.items():
            endpoint = endpoints[server][last_step]
            connection = stack.enter_context(Connection(endpoint.port))
            request = endpoint.post(write(table), content_type, JSON)
            contestants[name] = Contestant(partial(connection.exchange, request), check)
        return take_turns(contestants, report.rounds(ROUNDS[rows]))


def _check_labels(expected: np.ndarray, body: memoryview) -> None:
    found = json.loads(bytes(body))
    if isinstance(found, dict):
        found = found["predictions"] if "predictions" in found else workload.read_v2(bytes(body))
    np.testing.assert_array_equal(found, expected)


def _many_clients(report: Report, endpoints: Endpoints) -> Results:
    table, accept = mixed.frame(CLIENTS, with_ids=True), f"{JSON}; output=label+probabilities; keep={ID}"
    bodies = [_records(table[row : row + 1]) for row in range(CLIENTS)]
    checks = [partial(_check_record, record) for record in mixed.answer(table).to_dict("records")]
    total = 6 * CLIENTS
    with ExitStack() as stack:

        def clients(endpoint: Endpoint) -> Contestant:
            requests = [endpoint.post(body, JSON, accept) for body in bodies]
            return crowd(endpoint, requests, checks, total, stack)._replace(repeats=total)

        crowds = {ONE_BY_ONE: clients(endpoints[LOGISTIC]), MERGED: clients(endpoints[MERGED])}
        return take_turns(crowds, report.rounds(3))


def _check_record(expected: dict[str, object], body: bytes) -> None:
    (found,) = json.loads(body)
    assert (list(found), found[ID]) == (list(expected), expected[ID]), found
    np.testing.assert_allclose([*found.values()][1:], [*expected.values()][1:], atol=1e-9)
