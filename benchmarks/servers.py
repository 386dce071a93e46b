"""Start each contestant on loopback, with no access log and by default one worker."""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from benchmarks.client import LOOPBACK, Connection, Endpoint, latencies
from benchmarks.workload import JSON, floats, save_model
from tests.support.servers import Server, sagemaker_container

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent
# For a process that runs this working tree's mimeserve from another folder.
ENVIRONMENT = {"PYTHONPATH": str(ROOT)}
STOCK, OURS, ASGI = "Stock toolkit", "mimeserve, TorchServe", "mimeserve, ASGI"
FLOOR, ASGI_FLOOR = "Empty handler, TorchServe", "Empty handler, ASGI"
PEERS = ("MLServer", "mosec", "LitServe")


class Launched(NamedTuple):
    endpoint: Endpoint
    processes: list[psutil.Process]


def torchserve(python: str | Path = sys.executable) -> Server:
    return sagemaker_container(python=python)


def add_stock(server: Server) -> Endpoint:
    return register(server, save_model(server.folder / "stock"))


def add_ours(server: Server, settings: str = "", **parameters: int) -> Endpoint:
    return add_folder(server, save_model(server.folder / "source", settings), **parameters)


def add_folder(server: Server, source: Path, **parameters: int) -> Endpoint:
    return register(server, package(source, server.folder), **parameters)


def package(source: Path, folder: Path) -> Path:
    """The archive that `mimeserve package` makes, unpacked under `folder`."""
    archive = folder / f"mimeserve-{source.name}.mar"
    command = [sys.executable, "-m", "mimeserve", "package", source, "-o", archive]
    subprocess.check_output(command, cwd=folder, env=os.environ | ENVIRONMENT, stderr=subprocess.STDOUT)
    with zipfile.ZipFile(archive) as packed:
        packed.extractall(archive.with_suffix(""))
    return archive.with_suffix("")


def add_floor(server: Server) -> Endpoint:
    folder = server.folder / "floor"
    (folder / "MAR-INF").mkdir(parents=True)
    model = {"modelName": "floor", "modelVersion": "1.0", "handler": "empty.py"}
    (folder / "MAR-INF/MANIFEST.json").write_text(json.dumps({"runtime": "python", "model": model}))
    (folder / "empty.py").write_text("def handle(data, context):\n    return data and [b'[]'] * len(data)\n")
    return register(server, folder)._replace(predicts=False)


def warm_up(floor: Endpoint, requests: int) -> None:
    """Have Java compile its paths for small and large bodies. The empty handler gets there soonest."""
    latencies({FLOOR: floor}, 1, JSON, JSON, requests)
    latencies({FLOOR: floor}, 1000, JSON, JSON, requests // 100)


def register(server: Server, folder: Path, **parameters: int) -> Endpoint:
    server.register(folder.name, folder, **parameters)
    return Endpoint(server.port, f"/predictions/{folder.name}")


def peer_python(name: str) -> Path:
    return ROOT / ".envs" / f"peer-{name.lower()}" / "bin" / "python"


def start_all(stack: ExitStack, servers: Mapping[str, AbstractContextManager[Any]]) -> dict[str, Any]:
    """Enter them two at a time, in order, so the slowest should be first. `stack` stops them."""
    with ThreadPoolExecutor(2) as pool:
        return dict(zip(servers, pool.map(stack.enter_context, servers.values()), strict=True))


@contextmanager
def launch(name: str) -> Iterator[Launched]:
    """Run a peer, or our ASGI server, in a folder that holds the model."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = save_model(Path(scratch, "model"))
        command, endpoint = command_for(name, folder)
        with running(name, folder, command, endpoint, endpoint.request(floats(1))) as launched:
            yield launched


@contextmanager
def running(
    name: str,
    folder: Path,
    command: list[object],
    endpoint: Endpoint,
    probe: bytes,
    variables: Mapping[str, str] = os.environ,
) -> Iterator[Launched]:
    """A server is ready once it answers `probe`."""
    if not Path(str(command[0])).exists():
        sys.exit(f"{name} is not installed: run `make bench`")
    with tempfile.TemporaryDirectory() as scratch, Path(scratch, "log").open("w") as log:
        imports = ROOT if name == ASGI else HERE / "peers"
        env = {**variables, "PYTHONPATH": str(imports), "TMPDIR": scratch, "TEMP": scratch}
        # MLflow runs the uvicorn that it finds.
        env |= {"PATH": f"{Path(sys.executable).parent}:{env['PATH']}", "UVICORN_ACCESS_LOG": "false"}
        with subprocess.Popen(
            list(map(str, command)), cwd=folder, env=env, stdout=log, stderr=log, start_new_session=True
        ) as process:
            root = psutil.Process(process.pid)
            try:
                is_over = wait_until(lambda: process.poll() is not None or answers(endpoint, probe))
                if not is_over or process.returncode is not None:
                    sys.exit(f"{name} did not start:\n{Path(log.name).read_text()[-4000:]}")
                family = [root, *root.children(recursive=True)]
                _require_loopback(name, family)
                yield Launched(endpoint, family)
            finally:
                _kill(root)


def free_ports(count: int) -> list[int]:
    with ExitStack() as held:
        return [
            held.enter_context(socket.create_server((LOOPBACK, 0))).getsockname()[1] for _ in range(count)
        ]


def command_for(name: str, folder: Path) -> tuple[list[object], Endpoint]:
    (port,) = free_ports(1)
    python = peer_python(name)
    if name == ASGI:
        command = [sys.executable, "-m", "mimeserve", "serve", folder, "--server", "asgi", "--port", port]
        endpoint = Endpoint(port, "/invocations")
    elif name == ASGI_FLOOR:
        command = [sys.executable, HERE / "peers/empty_asgi.py", LOOPBACK, port]
        endpoint = Endpoint(port, "/", predicts=False)
    elif name == "MLServer":
        # With no pool, the model runs in the server's process, which saves a hop.
        command, port = mlserver_command(folder, workers=0)
        model = {"name": "model", "implementation": "on_mlserver.Model"}
        (folder / "model-settings.json").write_text(json.dumps(model))
        endpoint = Endpoint(port, "/v2/models/model/infer", speaks_v2=True)
    elif name == "mosec":
        command = [python, HERE / "peers/on_mosec.py", "--address", LOOPBACK, "--port", port]
        command += ["--log-level", "warning", "--timeout", 60_000]
        endpoint = Endpoint(port, "/inference")
    else:
        command = [python, HERE / "peers/on_litserve.py", LOOPBACK, port]
        endpoint = Endpoint(port, "/predict")
    return command, endpoint


def mlserver_command(folder: Path, workers: int) -> tuple[list[object], int]:
    """The command that serves every model under `folder`, and its port."""
    port, grpc, metrics = free_ports(3)
    settings = {"host": LOOPBACK, "http_port": port, "grpc_port": grpc, "metrics_port": metrics}
    settings |= {"debug": False, "parallel_workers": workers}  # `debug` is its access log
    (folder / "settings.json").write_text(json.dumps(settings))
    return [peer_python("MLServer").with_name("mlserver"), "start", folder], port


def answers(endpoint: Endpoint, request: bytes) -> bool:
    with suppress(OSError), Connection(endpoint.port) as connection:
        connection.exchange(request)
        return True
    return False


def wait_until(condition: Callable[[], bool]) -> bool:
    """The pauses grow with the wait, so they add about a fiftieth at most to a measured time."""
    start = time.monotonic()
    while not condition():
        if (waited := time.monotonic() - start) > 180:
            return False
        time.sleep(max(waited / 50, 0.002))
    return True


def _kill(root: psutil.Process) -> None:
    """Its process group, and any workers that have groups of their own."""
    family = root.children(recursive=True) if root.is_running() else []
    with suppress(ProcessLookupError):
        os.killpg(root.pid, signal.SIGKILL)
    for process in family:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def _require_loopback(name: str, family: list[psutil.Process]) -> None:
    for process in family:
        with suppress(psutil.NoSuchProcess):  # a library may run a short command while it is imported
            for each in process.net_connections():
                if each.status == psutil.CONN_LISTEN and each.laddr.ip.removeprefix("::ffff:") != LOOPBACK:
                    sys.exit(f"{name} listens beyond loopback, on {each.laddr.ip} port {each.laddr.port}")
