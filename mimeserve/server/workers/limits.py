"""What a model's settings say about its queue and its workers."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from ...handler.common.errors import LoadError
from ...handler.config.frontend import read_whole

_STARTUP_SECONDS = 600


class UnsupportedError(LoadError):
    """Only TorchServe can do what the model asks for."""


class Limits(NamedTuple):
    """A zero means that the model sets no such limit."""

    queue_size: int = 0
    needs_free_worker: bool = False
    client_seconds: float = 0
    startup_seconds: float = 0
    gpus: tuple[int, ...] | None = None
    """The GPUs that the workers take in turn. With None the server chooses, and with () they use the CPU."""

    @classmethod
    def read(cls, settings: Mapping[str, Any]) -> "Limits":
        if kind := settings.get("parallelType"):
            advice = "serve this model with --server torchserve"
            raise UnsupportedError(f"model-config.yaml: parallelType: {kind} is not supported: {advice}")
        return cls(
            read_whole(settings, "jobQueueSize", 0),
            settings.get("useJobTicket") is True,
            read_whole(settings, "clientTimeoutInMills", 0) / 1000,
            read_whole(settings, "startupTimeout", _STARTUP_SECONDS),
            _read_gpus(settings),
        )

    def devices(self, worker: int, visible: str | None) -> str | None:
        """A worker's CUDA_VISIBLE_DEVICES, given the server's. None leaves the choice to the server."""
        if not self.gpus:
            return None if self.gpus is None else ""
        gpu = self.gpus[worker % len(self.gpus)]
        return str(gpu) if visible is None else "".join(visible.split(",")[gpu : gpu + 1])


def _read_gpus(settings: Mapping[str, Any]) -> tuple[int, ...] | None:
    kind, ids = str(settings.get("deviceType") or "gpu").lower(), settings.get("deviceIds") or []
    if kind not in ("cpu", "gpu"):
        raise LoadError(f"model-config.yaml: deviceType: expected cpu or gpu, found {kind!r}")
    if not isinstance(ids, list) or any(type(each) is not int or each < 0 for each in ids):
        raise LoadError(f"model-config.yaml: deviceIds: expected a list such as [0, 1], found {ids!r}")
    return () if kind == "cpu" else tuple(ids) or None
