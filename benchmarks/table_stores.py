"""Serve the mixed table's pipelines on our server, TorchServe, MLServer and MLflow's server."""

import json
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

import mlflow.sklearn
import pandas as pd
from mlflow.pyfunc import scoring_server

from benchmarks import mixed, servers, stores
from benchmarks.client import LOOPBACK, Endpoint
from benchmarks.mixed import CSV, JSON, LAST_STEPS
from benchmarks.servers import ASGI, OURS
from benchmarks.stores import MLSERVER
from benchmarks.throughput import CLIENTS, DELAY_MS

MLFLOW, MERGED = "MLflow", "merged"
_V2_TYPES = {"f": "FP64", "i": "INT64", "O": "BYTES"}
# By last step. Our servers also hold the logistic regression with merged batches, as MERGED.
Endpoints = dict[str, Endpoint]


class Models(NamedTuple):
    """The folders that each server loads, by last step."""

    asgi: dict[str, Path]
    torchserve: dict[str, Path]
    mlserver: dict[str, Path]
    mlflow: dict[str, Path]


def save_models(home: Path) -> Models:
    models = Models({}, {}, {}, {})
    for index, last_step in enumerate(LAST_STEPS):
        name = f"m{index}"
        models.asgi[last_step] = mixed.save_model(home / "ours" / name, last_step=last_step)
        models.mlserver[last_step] = mixed.save_model(home / MLSERVER / name, last_step=last_step)
        models.mlflow[last_step] = folder = home / MLFLOW / name
        # With no signature, MLflow is spared a check of each column.
        mlflow.sklearn.save_model(
            mixed.pipeline(last_step), folder, serialization_format="pickle", pip_requirements=[]
        )
    models.asgi[MERGED] = mixed.save_model(home / "ours" / MERGED)
    config = {"batchSize": CLIENTS, "maxBatchDelay": DELAY_MS, "handler": {"merge_batches": True}}
    (models.asgi[MERGED] / "model-config.yaml").write_text(json.dumps(config))
    with ThreadPoolExecutor(2) as pool:
        archives = pool.map(lambda folder: servers.package(folder, home), models.asgi.values())
        models.torchserve.update(zip(models.asgi, archives, strict=True))
    return models


@contextmanager
def serving(models: Models, warm_up: int) -> Iterator[dict[str, Endpoints]]:
    """Fresh servers. MLflow needs one for each model."""
    starts = {
        OURS: _torchserve(models.torchserve, warm_up),
        ASGI: _store(ASGI, models.asgi),
        MLSERVER: _store(MLSERVER, models.mlserver),
    } | {last_step: _mlflow(folder) for last_step, folder in models.mlflow.items()}
    with ExitStack() as stack:
        started = servers.start_all(stack, starts)
        on_mlflow = {last_step: started.pop(last_step) for last_step in models.mlflow}
        yield started | {MLFLOW: on_mlflow}


def write_v2(table: pd.DataFrame) -> bytes:
    inputs = [
        {"name": name, "shape": [len(table)], "datatype": _V2_TYPES[each.dtype.kind], "data": each.tolist()}
        for name, each in table.items()
    ]
    return json.dumps({"parameters": {"content_type": "pd"}, "inputs": inputs}).encode()


@contextmanager
def _torchserve(folders: dict[str, Path], warm_up: int) -> Iterator[Endpoints]:
    with servers.torchserve() as server:
        servers.warm_up(servers.add_floor(server), warm_up)
        batches = {"batch_size": CLIENTS, "max_batch_delay": DELAY_MS}
        yield {
            name: servers.register(server, folder, **(batches if name == MERGED else {}))
            for name, folder in folders.items()
        }


@contextmanager
def _store(name: str, folders: dict[str, Path]) -> Iterator[Endpoints]:
    paths = list(folders.values())
    if name == MLSERVER:  # with no pool, the models run in the server's process, which saves a hop
        command, endpoints = stores.mlserver_store(paths, 0, "mlserver_sklearn.SKLearnModel")
    else:
        command, endpoints, _ = stores.torchserve_store(name, paths, 1)
    probes = [each.post(write_v2(mixed.frame(1)), JSON, JSON) for each in endpoints]
    with servers.running(name, paths[0].parent, command, endpoints[0], probes[0]):
        if not servers.wait_until(lambda: all(map(servers.answers, endpoints, probes))):
            sys.exit(f"{name} did not load every model")
        yield dict(zip(folders, endpoints, strict=True))


@contextmanager
def _mlflow(folder: Path) -> Iterator[Endpoint]:
    """The command that `mlflow models serve` runs. Its launcher would only import MLflow a second time."""
    (port,) = servers.free_ports(1)
    line, variables = scoring_server.get_cmd(str(folder), port, LOOPBACK, nworkers=1)
    command, endpoint = [sys.executable, "-m", *line.split()], Endpoint(port, "/invocations")
    probe = endpoint.post(mixed.write(mixed.frame(1), CSV), CSV, JSON)
    with servers.running(MLFLOW, folder, command, endpoint, probe, variables):
        yield endpoint
