"""`mimeserve serve`: run a model in the foreground until Ctrl-C or SIGTERM."""

import json
import shlex
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

from ..archives.sources import archives_in_store
from ..archives.temporary import temporary_folder
from ..handler.common.errors import LoadError
from ..handler.config.environment import THREADS, whole_number
from ..handler.config.folder import Folder
from ..handler.config.settings import TORCHSERVE_BYTES
from ..machine import processors
from ..serializers.base import is_installed
from ..serializers.media import type_of_file
from ..server.config import ServerConfig
from ..server.workers.logs import LogConfig
from .torchserve import ServerError, TorchServe
from .torchserve_log import Console

MODEL_NAME = "model"
SERVERS = ("torchserve", "sagemaker", "asgi")
_ASGI_PACKAGES = ("starlette", "uvicorn", "prometheus_client")

# TorchServe's name for each setting, the container's variable and its default.
_BATCHING = [
    ("batchSize", "SAGEMAKER_TS_BATCH_SIZE", 1),
    ("maxBatchDelay", "SAGEMAKER_TS_MAX_BATCH_DELAY", 100),
    ("minWorkers", "SAGEMAKER_TS_MIN_WORKERS", 1),
    ("maxWorkers", "SAGEMAKER_TS_MAX_WORKERS", 1),
    ("responseTimeout", "SAGEMAKER_TS_RESPONSE_TIMEOUT", 60),
]


def serve(model: Path, server: str, config: ServerConfig) -> None:
    """Serve `model` until a `KeyboardInterrupt`. Failures raise `LoadError`."""
    if server != "asgi" and archives_in_store(model):
        raise LoadError(f"{model} is a store of archives, which only --server asgi serves")
    if server != "asgi" and config.logs != LogConfig():
        raise LoadError("--log-level, --log-format and --log-requests need --server asgi")
    with suppress(KeyboardInterrupt):
        if server == "asgi":
            print(f"Starting asgi with {model}", flush=True)
            if missing := [name for name in _ASGI_PACKAGES if not is_installed(name)]:
                raise ServerError(f"the ASGI server needs {', '.join(missing)}: install mimeserve[asgi]")
            from .asgi import run

            run(model, config, partial(_announce, key_file=config.key_file))
        else:
            _run_torchserve(model, server, config)
        raise ServerError(f"{server} stopped unexpectedly")


def sagemaker_defaults(environ: Mapping[str, str]) -> dict[str, int]:
    """The keys of model-config.yaml that the SAGEMAKER_TS_* variables set."""
    variables = {key: variable for key, variable, _ in _BATCHING}
    variables["startupTimeout"] = "SAGEMAKER_TS_STARTUP_TIMEOUT"
    found = {key: whole_number(environ, name, 0) for key, name in variables.items() if environ.get(name)}
    return {key: value for key, value in found.items() if value or key == "maxBatchDelay"}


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


def _run_torchserve(model: Path, server: str, config: ServerConfig) -> None:
    from ..archives.packaging import stage

    with temporary_folder() as scratch:
        stage(model, folder := Path(scratch, MODEL_NAME), name=MODEL_NAME)
        print(f"Starting {server} with {model}", flush=True)
        properties: dict[str, object] = {"default_workers_per_model": 1}
        if server == "sagemaker":
            properties = sagemaker_properties(config.environment.variables)
        if config.workers:
            properties["default_workers_per_model"] = config.workers
        with TorchServe(
            {MODEL_NAME: folder},
            host=config.host,
            port=config.port,
            properties=properties,
            env=_size_limits(config) | _thread_limit(config, folder, properties),
            on_log=Console().show,
        ) as running:
            if config.workers:  # the model's minWorkers would override the default, but not this call
                running.manage("PUT", f"/models/{MODEL_NAME}?min_worker={config.workers}&synchronous=true")
            try:
                _announce(running.url, folder, "/invocations")
                running.wait()
            except KeyboardInterrupt:
                running.finish_requests()
                raise


def _size_limits(config: ServerConfig) -> dict[str, str]:
    """Raise TorchServe's limits to a batch transform job's payload. Its workers read these variables too."""
    size = min(config.environment.max_payload_mb * 2**20, 2**31 - 1)  # the largest int in Java
    names = ("TS_MAX_REQUEST_SIZE", "TS_MAX_RESPONSE_SIZE") if size > TORCHSERVE_BYTES else ()
    return {name: config.environment.variables.get(name) or str(size) for name in names}


def _thread_limit(config: ServerConfig, folder: Path, properties: Mapping[str, object]) -> dict[str, str]:
    variables = config.environment.variables
    workers = config.workers or torchserve_workers(Folder.at(folder).config(), properties, variables)
    threads = processors.threads_each(workers, config.threads, variables)
    return {} if threads == config.environment.threads else {THREADS: str(threads)}


def torchserve_workers(
    model_config: Mapping[str, object], properties: Mapping[str, object], variables: Mapping[str, str]
) -> int:
    """How many workers TorchServe will start, by the rules in its ModelServer.java."""
    least, most = model_config.get("minWorkers"), model_config.get("maxWorkers")
    if isinstance(least, int) and isinstance(most, int) and most >= max(least, 1):
        return max(least, 1)
    if "models" in properties:
        return int(json.loads(str(properties["models"]))[MODEL_NAME]["1.0"]["minWorkers"])
    default = whole_number(properties, "default_workers_per_model", 0)
    if workers := whole_number(variables, "TS_DEFAULT_WORKERS_PER_MODEL", default):
        return workers
    gpus = len(processors.gpus(variables))
    return min(gpus, whole_number(variables, "TS_NUMBER_OF_GPU", gpus)) or processors.cpu_count()


def _announce(url: str, folder: Path, route: str, key_file: Path | None = None) -> None:
    tokens = (
        f"Add -H 'Authorization: Bearer KEY', with the inference key in {key_file}.\n" if key_file else ""
    )
    print(f"ready on {url}\n{_usage(url, folder, route)}\n{tokens}Stop with Ctrl-C.", flush=True)


def _usage(url: str, folder: Path, route: str) -> str:
    """A curl line that works as typed: the model's example request if it has one."""
    url = url.replace("//0.0.0.0:", "//127.0.0.1:").replace("//[::]:", "//[::1]:")
    section = Folder.at(folder).config().get("handler")  # a TorchServe handler may keep anything there
    named = section.get("example") if isinstance(section, dict) else None
    example = folder / (named if named and isinstance(named, str) else "example.json")
    request = f"curl {url}{route} -H 'Content-Type: {{}}' --data-binary {{}}"
    if not example.is_file():
        form = request.format("application/json", "@REQUEST.json")
        return f"  curl {url}/ping\nA prediction request has this form:\n  {form}"
    content_type = type_of_file(example.name)
    text = example.read_bytes().strip().decode("latin-1")
    fits_inline = example.suffix == ".json" and len(text) < 200 and text.isascii() and text.isprintable()
    body = shlex.quote(text if fits_inline else f"@{example}")
    return "  " + request.format(content_type or "application/octet-stream", body)
