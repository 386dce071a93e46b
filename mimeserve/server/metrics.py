"""Prometheus metrics of predictions, and those that the models' own code records."""

import os
from collections.abc import Mapping
from functools import cache

from prometheus_client import (
    CONTENT_TYPE_LATEST,
    REGISTRY,
    CollectorRegistry,
    Counter,
    Histogram,
    generate_latest,
)
from prometheus_client.multiprocess import MultiProcessCollector

from .workers.handles import SHARED_FOLDER
from .workers.messages import ReplyChunk

_BUCKETS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60)


class Metrics:
    def __init__(self, workers_folder: str | None = None) -> None:
        """Workers in other processes write their metrics to files in that folder."""
        own = CollectorRegistry()
        requests = Counter(
            "mimeserve_requests", "Prediction requests answered", ["status", "type"], registry=own
        )
        seconds = Histogram(
            "mimeserve_stage_seconds", "Time in each stage", ["stage"], registry=own, buckets=_BUCKETS
        )
        self._requests, self._seconds = cache(requests.labels), cache(seconds.labels)
        self._registries = [own, REGISTRY]
        if folder := workers_folder or os.environ.get(SHARED_FOLDER):
            files = CollectorRegistry()
            MultiProcessCollector(files, folder)  # type: ignore[no-untyped-call]
            # With that variable, this process's own are in the files too.
            self._registries = [files] if os.environ.get(SHARED_FOLDER) else [own, files]

    def record(self, status: int, error_type: str, seconds: Mapping[str, float]) -> None:
        self._requests(status, error_type).inc()
        for stage, taken in seconds.items():
            self._seconds(stage).observe(taken)

    def report(self) -> ReplyChunk:
        return ReplyChunk(200, CONTENT_TYPE_LATEST, b"".join(map(generate_latest, self._registries)))
