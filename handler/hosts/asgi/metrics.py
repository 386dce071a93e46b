"""Prometheus metrics of predictions."""

import os
import traceback
from functools import cache

from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector

from ....serializers.errors import RequestError
from ...messages import Response

SHARED_FOLDER = "PROMETHEUS_MULTIPROC_DIR"
_OUR_PACKAGE = __name__.partition(".")[0]
_BUCKETS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60)


class Metrics:
    def __init__(self) -> None:
        self._registry = CollectorRegistry()
        requests = Counter(
            "mimeserve_requests", "Prediction requests answered", ["status", "type"], registry=self._registry
        )
        seconds = Histogram(
            "mimeserve_stage_seconds",
            "Time in each stage",
            ["stage"],
            registry=self._registry,
            buckets=_BUCKETS,
        )
        self._requests, self._seconds = cache(requests.labels), cache(seconds.labels)

    def record(self, response: Response) -> None:
        self._requests(response.status, _label(response.error) if response.error else "").inc()
        for stage, seconds in response.seconds.items():
            self._seconds(stage).observe(seconds)

    def report(self) -> Response:
        registry = self._registry
        if SHARED_FOLDER in os.environ:  # each worker writes its own files there
            registry = CollectorRegistry()
            MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
        return Response(200, CONTENT_TYPE_LATEST, generate_latest(registry))


def _label(error: RequestError) -> str:
    """Our own types are a fixed set. One that user code raised may be anything, a client's text included."""
    if error.type == "request.rejected":
        return error.type
    origin: BaseException | None = error
    while origin is not None:  # we may have reworded the user's error, and kept its type
        if getattr(origin, "type", None) == error.type and _was_raised_elsewhere(origin):
            return "custom"
        origin = origin.__context__
    return error.type


def _was_raised_elsewhere(error: BaseException) -> bool:
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    return bool(frames) and not str(frames[-1].f_globals.get("__name__")).startswith(f"{_OUR_PACKAGE}.")
