"""`mimeserve serve`: run a model in the foreground until Ctrl-C or SIGTERM."""

from __future__ import annotations

import json
import os
import shlex
import signal
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from ..archives.stores import archives_in_store
from ..handler.common.errors import LoadError
from ..handler.config.environment import Environment, whole_number
from ..handler.config.folder import Folder
from ..handler.config.settings import TORCHSERVE_BYTES
from ..serializers.base import is_installed
from ..serializers.extensions import type_of_file
from ..server.workers.logs import LogConfig
from .common import stop_signals
from .ports import listen, url_of
from .torchserve import ServerError, TorchServe, has_java
from .torchserve_log import Console

MODEL_NAME = "model"
NO_JAVA_NOTICE = "Found no Java, which TorchServe needs: using the ASGI server"
_USUAL_LOGS = LogConfig()

# TorchServe's name for each setting, the container's variable and its default.
_BATCHING = [
    ("batchSize", "SAGEMAKER_TS_BATCH_SIZE", 1),
    ("maxBatchDelay", "SAGEMAKER_TS_MAX_BATCH_DELAY", 100),
    ("minWorkers", "SAGEMAKER_TS_MIN_WORKERS", 1),
    ("maxWorkers", "SAGEMAKER_TS_MAX_WORKERS", 1),
    ("responseTimeout", "SAGEMAKER_TS_RESPONSE_TIMEOUT", 60),
]


@dataclass(frozen=True)
class Running:
    """A server whose model has loaded. `wait` returns only if the server ends by itself."""

    url: str
    wait: Callable[[], object]
    usage: str


def sagemaker_properties(environ: Mapping[str, str]) -> dict[str, object]:
    """The config.properties that the SageMaker PyTorch container derives from its environment."""
    properties: dict[str, object] = {
        "vmargs": "-XX:-UseContainerSupport",
        "decode_input_request": "false",
        "default_response_timeout": whole_number(environ, "SAGEMAKER_MODEL_SERVER_TIMEOUT", 60),
    }
    if workers := whole_number(environ, "SAGEMAKER_MODEL_SERVER_WORKERS", 0):
        properties["default_workers_per_model"] = workers
    if any(variable in environ for _, variable, _ in _BATCHING):
        model = {key: whole_number(environ, variable, default) for key, variable, default in _BATCHING}
        model["minWorkers"] = max(model["minWorkers"], 1)  # with none, the model would never load
        model["maxWorkers"] = max(model["minWorkers"], model["maxWorkers"])
        properties["models"] = json.dumps({MODEL_NAME: {"1.0": {"defaultVersion": True, **model}}})
    return properties


@contextmanager
def _torchserve(
    folder: Path, host: str, port: int, workers: int | None, properties: Mapping[str, object] | None = None
) -> Iterator[Running]:
    properties = dict(properties or {"default_workers_per_model": 1})
    if workers:
        properties["default_workers_per_model"] = workers
    models, show = {MODEL_NAME: folder}, Console().show
    with TorchServe(models, host=host, port=port, properties=properties, env=_sizes(), on_log=show) as server:
        if workers:  # the model's own minWorkers outranks the default, but not an explicit request
            server.manage("PUT", f"/models/{MODEL_NAME}?min_worker={workers}&synchronous=true")
        try:
            yield Running(server.url, server.wait, _usage(server.url, folder))
        except KeyboardInterrupt:
            server.finish_requests()
            raise


def _sizes() -> dict[str, str]:
    """Room in TorchServe for a batch transform job's payloads, as variables, which its workers see too."""
    size = min(Environment.read().max_payload_mb * 2**20, 2**31 - 1)  # Java's int
    names = ("TS_MAX_REQUEST_SIZE", "TS_MAX_RESPONSE_SIZE") if size > TORCHSERVE_BYTES else ()
    return {name: os.environ.get(name) or str(size) for name in names}


def _sagemaker(folder: Path, host: str, port: int, workers: int | None) -> AbstractContextManager[Running]:
    return _torchserve(folder, host, port, workers, sagemaker_properties(os.environ))


@contextmanager
def _asgi(
    model: Path, host: str, port: int, workers: int | None, logs: LogConfig = _USUAL_LOGS
) -> Iterator[Running]:
    if missing := [name for name in ("starlette", "uvicorn", "prometheus_client") if not is_installed(name)]:
        raise ServerError(f"the ASGI server needs {', '.join(missing)}: install mimeserve[asgi]")
    from .asgi import start

    with listen(host, port) as sock, start(model, sock, workers, logs) as (store, wait):
        url = url_of(host, sock.getsockname()[1])
        for pool in store.pools:
            if pool.failure:
                print(f"{pool.source} is not served: {pool.failure}", file=sys.stderr, flush=True)
        shown = next(pool.folder for pool in store.pools if not pool.failure)
        route = f"/predictions/{shown.name}/{shown.version}" if len(store.pools) > 1 else "/invocations"
        yield Running(url, wait, _usage(url, shown.path, route))


SERVERS: dict[str, Callable[[Path, str, int, int | None], AbstractContextManager[Running]]] = {
    "torchserve": _torchserve,
    "sagemaker": _sagemaker,
    "asgi": _asgi,
}


def serve(
    model: Path,
    *,
    server: str | None,
    host: str,
    port: int,
    workers: int | None,
    logs: LogConfig = _USUAL_LOGS,
) -> int:
    """Serve `model` until a signal arrives, and return the exit status. Failures raise `LoadError`."""
    if server != "asgi" and archives_in_store(model):
        if server:
            raise LoadError(f"{model} is a store of archives, which only --server asgi serves")
        server = "asgi"
    if server is None and not has_java():
        print(NO_JAVA_NOTICE, flush=True)
        server = "asgi"
    server = server or "torchserve"
    if server != "asgi" and logs != _USUAL_LOGS:
        raise LoadError("--log-level, --log-format and --log-requests need --server asgi")
    run = partial(_asgi, logs=logs) if server == "asgi" else SERVERS[server]
    with _until_signal(), nullcontext(model) if server == "asgi" else _staged(model) as source:
        print(f"Starting {server} with {model}", flush=True)
        with run(source, host, port, workers) as running:
            print(f"ready on {running.url}\n{running.usage}\nStop with Ctrl-C.", flush=True)
            running.wait()
            raise ServerError(f"{server} stopped unexpectedly")
    return 0


@contextmanager
def _staged(model: Path) -> Iterator[Path]:
    from ..archives.packaging import stage

    with tempfile.TemporaryDirectory(prefix="mimeserve-") as scratch:
        stage(model, Path(scratch, MODEL_NAME), name=MODEL_NAME)
        yield Path(scratch, MODEL_NAME)


@contextmanager
def _until_signal() -> Iterator[None]:
    def interrupt(*_: object) -> None:
        for number in previous:  # a second Ctrl-C must not cut the clean-up short
            signal.signal(number, signal.SIG_IGN)
        raise KeyboardInterrupt

    previous = {number: signal.getsignal(number) for number in stop_signals()}
    for number in previous:
        signal.signal(number, interrupt)
    try:
        yield
    except KeyboardInterrupt:
        pass
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def _usage(url: str, folder: Path, route: str = "/invocations") -> str:
    """A curl line that works as typed: the model's example request if it has one."""
    url = url.replace("//0.0.0.0:", "//127.0.0.1:").replace("//[::]:", "//[::1]:")
    section = Folder.at(folder).config().get("handler")  # a TorchServe handler may keep anything there
    named = section.get("example") if isinstance(section, dict) else None
    example = folder / (named if named and isinstance(named, str) else "example.json")
    request = f"curl {url}{route} -H 'Content-Type: {{}}' --data-binary {{}}"
    if not example.is_file():
        return f"  curl {url}/ping\nA prediction request has this form:\n  " + request.format(
            "application/json", "@REQUEST.json"
        )
    content_type = type_of_file(example.name)
    text = example.read_bytes().strip().decode("latin-1")
    fits_inline = example.suffix == ".json" and len(text) < 200 and text.isascii() and text.isprintable()
    body = shlex.quote(text if fits_inline else f"@{example}")
    return "  " + request.format(content_type or "application/octet-stream", body)
