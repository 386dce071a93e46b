"""The server's configuration, from the command's flags and the environment."""

from dataclasses import dataclass, field

from ..handler.config.environment import Environment, whole_number
from ..handler.config.folder import Folder
from .workers.logs import LogConfig

METRICS_FOLDER = "PROMETHEUS_MULTIPROC_DIR"


@dataclass(frozen=True)
class ServerConfig:
    host: str = "127.0.0.1"
    port: int = 8080
    workers: int | None = None
    logs: LogConfig = field(default_factory=LogConfig)
    environment: Environment = field(default_factory=Environment.read)

    @property
    def metrics_folder(self) -> str | None:
        """Where every process keeps its Prometheus metrics, if the user has named a folder."""
        return self.environment.variables.get(METRICS_FOLDER)

    def count_workers(self, folder: Folder) -> int:
        """The flag outranks the model's minWorkers, which outranks SageMaker's variable."""
        if self.workers:
            return self.workers
        default = whole_number(self.environment.variables, "SAGEMAKER_MODEL_SERVER_WORKERS", 1)
        return max(whole_number(folder.config(), "minWorkers", default), 1)
