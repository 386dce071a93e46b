"""Prometheus metrics of predictions, and those that the models' own code records."""

from collections.abc import Mapping
from functools import cache

from prometheus_client import REGISTRY, CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector

from .config import ServerConfig

_LABELS = ("status", "type")
_BUCKETS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60)


class Metrics:
    def __init__(self, config: ServerConfig, workers_folder: str | None = None) -> None:
        """Worker processes write their metrics to files in `workers_folder`."""
        own = CollectorRegistry()
        requests = Counter("mimeserve_requests", "Prediction requests answered", _LABELS, registry=own)
        seconds = Histogram(
            "mimeserve_stage_seconds", "Time in each stage", ["stage"], registry=own, buckets=_BUCKETS
        )
        self._requests, self._seconds = cache(requests.labels), cache(seconds.labels)
        self._registries = [own, REGISTRY]
        if folder := workers_folder or config.metrics_folder:
            files = CollectorRegistry()
            MultiProcessCollector(files, folder)  # type: ignore[no-untyped-call]
            # If the user named the folder, prometheus_client writes this process's metrics there too.
            self._registries = [files] if config.metrics_folder else [own, files]

    def record(self, status: int, error_type: str, seconds: Mapping[str, float]) -> None:
        self._requests(status, error_type).inc()
        for stage, taken in seconds.items():
            self._seconds(stage).observe(taken)

    def report(self) -> bytes:
        return b"".join(map(generate_latest, self._registries))
