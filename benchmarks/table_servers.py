"""The mixed table over HTTP: one client beside MLflow's server and MLServer, and many with merged batches."""

import json
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import NamedTuple

import mlflow.sklearn
import numpy as np
import pandas as pd

from benchmarks import mixed, servers, workload
from benchmarks.client import LOOPBACK, Connection, Endpoint, latencies
from benchmarks.mixed import CSV, ID, JSON
from benchmarks.report import Report
from benchmarks.servers import ASGI, FLOOR, OURS
from benchmarks.throughput import CLIENTS, DELAY_MS, crowd
from benchmarks.timing import Contestant, take_turns

MLFLOW, MLSERVER = "MLflow", "MLServer"
ROUNDS = {1: 101, 1000: 61, 20_000: 11}
MERGED, TIMES_UNMERGED = "merged", 5
_V2_TYPES = {"f": "FP64", "i": "INT64", "O": "BYTES"}


class Body(NamedTuple):
    """A way to send the table that a peer understands. mimeserve gets the same bytes."""

    peer: str
    content_type: str
    write: Callable[[pd.DataFrame], bytes]


def _split(table: pd.DataFrame) -> bytes:
    return b'{"dataframe_split":%s}' % table.to_json(orient="split", index=False).encode()


def _v2(table: pd.DataFrame) -> bytes:
    inputs = [
        {"name": name, "shape": [len(table)], "datatype": _V2_TYPES[each.dtype.kind], "data": each.tolist()}
        for name, each in table.items()
    ]
    return json.dumps({"parameters": {"content_type": "pd"}, "inputs": inputs}).encode()


BODIES = {
    "CSV": Body(MLFLOW, CSV, partial(mixed.write, content_type=CSV)),
    "`dataframe_split`": Body(MLFLOW, JSON, _split),
    "V2 JSON": Body(MLSERVER, JSON, _v2),
}


def run(report: Report) -> None:
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        alone, merging = _start(Path(scratch), stack)
        _one_client(report, alone)
        _many_clients(report, alone, merging)


def _start(scratch: Path, stack: ExitStack) -> tuple[dict[str, Endpoint], dict[str, Endpoint]]:
    """Every server as it ships, and ours with merged batches."""
    plain, merged = mixed.save_model(scratch / "plain"), mixed.save_model(scratch / MERGED)
    config = {"batchSize": CLIENTS, "maxBatchDelay": DELAY_MS, "handler": {"merge_batches": True}}
    (merged / "model-config.yaml").write_text(json.dumps(config))

    def launch(name: str, folder: Path, command: list[object], endpoint: Endpoint) -> Endpoint:
        probe = endpoint.post((_v2 if name == MLSERVER else _split)(mixed.frame(1)), JSON, JSON)
        return stack.enter_context(servers.running(name, folder, command, endpoint, probe)).endpoint

    def on_torchserve() -> list[Endpoint]:
        server = stack.enter_context(servers.torchserve())
        floor = {FLOOR: servers.add_floor(server)}
        latencies(floor, 10, JSON, JSON, 3000)  # until Java has compiled its hot paths
        batches = {"batch_size": CLIENTS, "max_batch_delay": DELAY_MS}
        return [servers.add_folder(server, plain), servers.add_folder(server, merged, **batches)]

    runtime = {"implementation": "mlserver_sklearn.SKLearnModel", "parameters": {"uri": "model.joblib"}}
    for_mlserver = mixed.save_model(scratch / MLSERVER)
    launches = [
        (ASGI, plain, *servers.command_for(ASGI, plain)),
        (ASGI, merged, *servers.command_for(ASGI, merged)),
        (MLFLOW, scratch, *_mlflow(scratch / MLFLOW)),
        (MLSERVER, for_mlserver, *servers.command_for(MLSERVER, for_mlserver, runtime)),
    ]
    with ThreadPoolExecutor(2) as pool:
        hosted = pool.submit(on_torchserve)
        asgi, asgi_merging, *peers = pool.map(lambda each: launch(*each), launches)
    ours, ours_merging = hosted.result()
    alone = {OURS: ours, ASGI: asgi, **dict(zip((MLFLOW, MLSERVER), peers, strict=True))}
    return alone, {OURS: ours_merging, ASGI: asgi_merging}


def _mlflow(folder: Path) -> tuple[list[object], Endpoint]:
    """The model has no signature, which spares MLflow a check of each column."""
    mlflow.sklearn.save_model(mixed.pipeline(), folder, serialization_format="pickle", pip_requirements=[])
    (port,) = servers.free_ports(1)
    command = [sys.executable, "-m", "mlflow", "models", "serve", "-m", folder, "--env-manager", "local"]
    return [*command, "--host", LOOPBACK, "--port", port], Endpoint(port, "/invocations")


def _one_client(report: Report, endpoints: dict[str, Endpoint]) -> None:
    report.table(
        "Median milliseconds for labels over HTTP. Each server in a row is sent the same body.",
        *("Rows", "Body", "Peer", "Its time", OURS, "Times faster", "Target", ASGI, "Times faster", "Target"),
    )
    for rows, rounds in ROUNDS.items():
        table = mixed.frame(rows)
        check = partial(_check_labels, mixed.answer(table)["label"].to_numpy())
        for form, (peer, content_type, write) in BODIES.items():
            body, contestants = write(table), {}
            with ExitStack() as stack:
                for name in (peer, OURS, ASGI):
                    connection = stack.enter_context(Connection(endpoints[name].port))
                    request = endpoints[name].post(body, content_type, JSON)
                    contestants[name] = Contestant(partial(connection.exchange, request), check)
                results = take_turns(contestants, report.rounds(rounds))
            cells: list[object] = [rows, form, peer, results.median(peer) * 1e3]
            for name in (OURS, ASGI):
                gain, what = results.ratio(peer, name), f"{name}, {rows} rows of {form}, against {peer}"
                cells += [results.median(name) * 1e3, gain, report.at_least(what, gain, 1)]
            report.row(*cells)


def _check_labels(expected: np.ndarray, body: memoryview) -> None:
    found = json.loads(bytes(body))
    if isinstance(found, dict):
        found = found["predictions"] if "predictions" in found else workload.read_v2(bytes(body))
    np.testing.assert_array_equal(found, expected)


def _many_clients(report: Report, alone: dict[str, Endpoint], merging: dict[str, Endpoint]) -> None:
    report.table(
        f"Requests a second from {CLIENTS} clients that each send one JSON record, and get back its id, "
        f"label and probabilities. Merged batches hold up to {CLIENTS}, with a delay of {DELAY_MS} ms.",
        *("Server", "One by one", "Merged", "Times faster", "Target"),
    )
    table, accept = mixed.frame(CLIENTS, with_ids=True), f"{JSON}; output=label+probabilities; keep={ID}"
    bodies = [mixed.write(table[row : row + 1], JSON) for row in range(CLIENTS)]
    checks = [partial(_check_record, record) for record in mixed.answer(table).to_dict("records")]

    def clients(endpoint: Endpoint, total: int, stack: ExitStack) -> Contestant:
        requests = [endpoint.post(body, JSON, accept) for body in bodies]
        return crowd(endpoint, requests, checks, total, stack)._replace(repeats=total)

    for name, endpoint in merging.items():
        with ExitStack() as stack:
            crowds = {name: clients(alone[name], 2 * CLIENTS, stack)}
            crowds[MERGED] = clients(endpoint, 16 * CLIENTS, stack)
            results = take_turns(crowds, report.rounds(3))
        gain = results.ratio(name, MERGED)
        verdict = report.at_least(f"{name}, merged tables", gain, TIMES_UNMERGED)
        report.row(name, 1 / results.median(name), 1 / results.median(MERGED), gain, verdict)


def _check_record(expected: dict[str, object], body: bytes) -> None:
    (found,) = json.loads(body)
    assert (list(found), found[ID]) == (list(expected), expected[ID]), found
    np.testing.assert_allclose([*found.values()][1:], [*expected.values()][1:], atol=1e-9)
