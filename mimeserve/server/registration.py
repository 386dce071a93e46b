"""From what was asked for to a pool: the model's name, its settings and its number of workers."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from ..handler.config.environment import whole_number
from ..handler.config.folder import Folder
from ..handler.config.frontend import LEAST_VALUES, read_whole
from .config import METRICS_FOLDER, ServerConfig
from .workers.handles import NewWorker, ProcessHandle
from .workers.launcher import Launcher
from .workers.processes import Command


@dataclass(frozen=True)
class Registration:
    url: str
    """A name in the store, a path or a URL."""
    name: str | None = None
    handler: str | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    """Keys of model-config.yaml, which outrank the model's own."""
    initial_workers: int | None = None
    is_default: bool = False

    def settle(
        self, folder: Folder, config: ServerConfig, is_at_start: bool
    ) -> tuple[Folder, dict[str, Any]]:
        """The folder as its workers see it, and all its settings, each from the source that ranks highest."""
        manifest = {"handler": config.default_handler} if config.default_handler else {}
        manifest |= folder.manifest | ({"modelName": self.name} if self.name else {})
        if self.handler:
            manifest |= {"handler": self.handler, "ownHandler": ""}
        folder = replace(folder, manifest=manifest)
        listed, own = config.models.get(folder.name, {}).get(folder.version, {}), folder.config()
        settings = {**config.model_defaults, **listed, **own, **self.settings}
        counts = {**listed, **own, **self.settings} if is_at_start else own  # as on TorchServe
        least = self._count_workers(counts, config, is_at_start)
        settings |= {"minWorkers": least, "maxWorkers": max(least, read_whole(counts, "maxWorkers", 0))}
        shared = {key: value for key, value in settings.items() if key in LEAST_VALUES}
        return replace(folder, server_settings=shared), settings

    def _count_workers(self, counts: Mapping[str, Any], config: ServerConfig, is_at_start: bool) -> int:
        if "minWorkers" in self.settings:
            return read_whole(self.settings, "minWorkers", 0)
        if count := (is_at_start and config.workers) or read_whole(counts, "minWorkers", 0):
            return count
        if self.initial_workers is not None:
            return self.initial_workers
        if (count := read_whole(config.model_defaults, "minWorkers", 0)) or not is_at_start:
            return count
        return whole_number(config.environment.variables, "SAGEMAKER_MODEL_SERVER_WORKERS", 1) or 1


def process_workers(config: ServerConfig, metrics_folder: str) -> NewWorker:
    variables = config.environment.variables if config.worker_variables is None else config.worker_variables
    command = Command({**variables, METRICS_FOLDER: metrics_folder}, config.logs)
    return partial(ProcessHandle, Launcher(command, config.threads), metrics_folder)
