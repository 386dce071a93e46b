"""Serve copies of one TorchScript model on our server, stock TorchServe or MLServer."""

import json
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import psutil
import torch

from benchmarks.client import LOOPBACK, Endpoint
from benchmarks.servers import ASGI, HERE, answers, free_ports, mlserver_command, running, wait_until
from benchmarks.workload import JSON, NPY, floats
from mimeserve.cli.torchserve_log import LOG_CONFIG
from tests.support import servers

STOCK, MLSERVER = "Stock TorchServe", "MLServer"
THREADS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
_HANDLER = HERE / "peers/npy_on_torchserve.py"


class Exchange(NamedTuple):
    endpoint: Endpoint
    request: bytes
    check: Callable[[bytes], None]


class Served(NamedTuple):
    name: str
    root: psutil.Process
    exchanges: list[Exchange]
    """One for each model."""
    management_port: int | None
    seconds: float = 0
    """From the start of the command until every model had answered."""

    def worker_pids(self) -> list[int]:
        """The first model's ready workers."""
        if self.management_port is None:  # MLServer reports none
            return [each.pid for each in self.root.children() if "--multiprocessing-fork" in each.cmdline()]
        (model,) = servers.Endpoint(f"http://{LOOPBACK}:{self.management_port}/models/m0").get().json()
        return [worker["pid"] for worker in model["workers"] if worker["status"] == "READY"]

    def megabytes(self) -> float:
        """The PSS of all its processes."""
        # TorchServe's Python launcher is left out: `torchserve --start` ends once Java is running.
        family = self.root.children(recursive=True) + ([] if self.name == STOCK else [self.root])
        # This process has torch's libraries mapped too. The server would bear that share if it ran alone.
        own = psutil.Process().memory_full_info()
        return (sum(each.memory_full_info().pss for each in family) + own.pss - own.uss) / 1e6


@contextmanager
def serving(
    name: str, net: torch.nn.Sequential, models: int = 1, workers: int = 1, rows: int = 1, threads: int = 0
) -> Iterator[Served]:
    """Every worker is ready. With no `threads`, the server and its libraries choose how many to run."""
    variables = {key: value for key, value in os.environ.items() if key not in THREADS}
    variables |= dict.fromkeys(THREADS, str(threads)) if threads else {}
    with tempfile.TemporaryDirectory() as scratch:
        home, scripted = Path(scratch), torch.jit.script(net)
        folders = [home / f"m{index}" for index in range(models)]
        for folder in folders:
            folder.mkdir()
            scripted.save(str(folder / "model.pt"))
        if name == MLSERVER:
            command, endpoints = mlserver_store(folders, workers, "on_mlserver.Model")
            management_port = None
        else:
            command, endpoints, management_port = torchserve_store(name, folders, workers)
        array, form = floats(rows, net[0].in_features), JSON if name == MLSERVER else NPY
        exchanges = [
            Exchange(each, each.request(array, form, form), each.checker(array, form, net))
            for each in endpoints
        ]
        start = time.perf_counter()
        with running(name, home, command, endpoints[0], exchanges[0].request, variables) as launched:
            for exchange in exchanges:
                await_answer(exchange)
            served = Served(
                name, launched.processes[0], exchanges, management_port, time.perf_counter() - start
            )
            if not wait_until(lambda: len(served.worker_pids()) == workers):
                sys.exit(f"{name} did not start {workers} workers")
            yield served


def await_answer(exchange: Exchange) -> None:
    if not wait_until(lambda: answers(exchange.endpoint, exchange.request)):
        sys.exit(f"{exchange.endpoint.path} does not answer")


def mlserver_store(folders: list[Path], workers: int, runtime: str) -> tuple[list[object], list[Endpoint]]:
    for folder in folders:
        settings = {"name": folder.name, "implementation": runtime}
        (folder / "model-settings.json").write_text(json.dumps(settings))
    command, port = mlserver_command(folders[0].parent, workers)
    return command, [Endpoint(port, f"/v2/models/{each.name}/infer", speaks_v2=True) for each in folders]


def torchserve_store(
    name: str, folders: list[Path], workers: int
) -> tuple[list[object], list[Endpoint], int]:
    """Our server takes the same flags and properties, and needs no handler."""
    home = folders[0].parent
    port, management, metrics, grpc_inference, grpc_management = free_ports(5)
    properties = {
        "inference_address": f"http://{LOOPBACK}:{port}",
        "management_address": f"http://{LOOPBACK}:{management}",
        "metrics_address": f"http://{LOOPBACK}:{metrics}",
        "grpc_inference_address": LOOPBACK,
        "grpc_management_address": LOOPBACK,
        "grpc_inference_port": grpc_inference,
        "grpc_management_port": grpc_management,
        "disable_system_metrics": "true",
        "default_workers_per_model": workers,
        "load_models": ",".join(f"{folder.name}={folder}" for folder in folders),
    }
    (home / "config.properties").write_text("".join(f"{key}={value}\n" for key, value in properties.items()))
    command: list[object] = [sys.executable, "-m", "mimeserve", "serve"]
    if name != ASGI:
        # Its own command, so that nothing of ours tunes it.
        command = [Path(sys.executable).with_name("torchserve"), "--log-config", "log4j2.xml"]
        (home / "log4j2.xml").write_text(LOG_CONFIG)
        for folder in folders:
            _add_handler(folder)
    command += ["--start", "--foreground", "--no-config-snapshots", "--disable-token-auth"]
    command += ["--model-store", home, "--ts-config", "config.properties"]
    return command, [Endpoint(port, f"/predictions/{folder.name}") for folder in folders], management


def _add_handler(folder: Path) -> None:
    shutil.copy(_HANDLER, folder)
    model = {"modelName": folder.name, "modelVersion": "1.0"}
    model |= {"serializedFile": "model.pt", "handler": _HANDLER.name}
    (folder / "MAR-INF").mkdir()
    (folder / "MAR-INF/MANIFEST.json").write_text(json.dumps({"runtime": "python", "model": model}))
