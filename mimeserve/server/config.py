"""The server's configuration, from the command's flags, config.properties and the environment."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

from ..handler.config.environment import Environment
from .workers.logs import LogConfig

METRICS_FOLDER = "PROMETHEUS_MULTIPROC_DIR"
KEY_FILE = "key_file.json"


class Address(NamedTuple):
    host: str
    """For the scheme unix, the socket's path."""
    port: int
    scheme: Literal["http", "https", "unix"] = "http"


class Tls(NamedTuple):
    """PEM files."""

    certificate: Path
    private_key: Path


class Cors(NamedTuple):
    origin: str
    methods: str = ""
    headers: str = ""


class Capture(NamedTuple):
    folder: Path
    share: float = 1.0
    most_bytes: int = 2**30


@dataclass(frozen=True)
class ServerConfig:
    host: str = "127.0.0.1"
    port: int = 8080
    workers: int | None = None
    threads: int | None = None
    """For each worker. With none, the workers divide the cores."""
    logs: LogConfig = field(default_factory=LogConfig)
    environment: Environment = field(default_factory=Environment.read)
    replaces_torchserve: bool = False
    """It was started in TorchServe's way, so TorchServe's defaults apply."""
    is_multi_model: bool = False
    """It is a SageMaker multi-model endpoint, whose one address also loads and unloads models."""

    # Where it listens. Only a management address, or a multi-model endpoint, can change the models.
    scheme: Literal["http", "https", "unix"] = "http"
    management: Address | None = None
    metrics: Address | None = None
    grpc_inference: Address | None = None
    grpc_management: Address | None = None
    tls: Tls | None = None
    cors: Cors | None = None

    # Who may do what.
    key_file: Path | None = None
    """Where the tokens are written. With none, no request needs one."""
    token_minutes: float = 60
    enables_model_api: bool = False
    allowed_urls: tuple[str, ...] = ()

    # The models.
    store: Path | None = None
    model_defaults: Mapping[str, Any] = field(default_factory=dict)
    """Keys of model-config.yaml, such as responseTimeout or minWorkers, for a model that has no other."""
    models: Mapping[str, Mapping[str, Mapping[str, Any]]] = field(default_factory=dict)
    """The same keys by a model's name and version, which is the property `models`."""
    default_handler: str = ""
    installs_requirements: bool = False
    unregister_seconds: float = 120
    model_memory_bytes: int = 0
    """A multi-model endpoint loads no model that would take its workers past this. 0 sets no cap."""
    worker_variables: Mapping[str, str] | None = None
    """The workers' whole environment, if it is not the server's."""

    capture: Capture | None = None

    @property
    def inference(self) -> Address:
        return Address(self.host, self.port, self.scheme)

    @property
    def metrics_folder(self) -> str | None:
        """Where every process keeps its Prometheus metrics, if the user has named a folder."""
        return self.environment.variables.get(METRICS_FOLDER)
