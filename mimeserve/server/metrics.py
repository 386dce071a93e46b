"""Prometheus metrics of predictions, under our names and TorchServe's, and those of the models' own code."""

import re
import socket
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cache
from threading import Lock
from typing import NamedTuple

import psutil
from prometheus_client import REGISTRY, CollectorRegistry, Counter, Histogram, Metric, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector

from .capture import Recorder
from .config import ServerConfig
from .workers.pool import Pool

_MODEL = ("model_name", "model_version")
_BUCKETS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60)
_MOST_PENDING = 32
_STOCK_COUNTERS = {
    "ts_inference_requests_total": "Predictions asked of a model",
    "ts_inference_latency_microseconds": "Sum of the time from queueing to the reply's end",
    "ts_queue_latency_microseconds": "Sum of the time in the queue",
}
# prometheus_client ends each counter's name in _total, which TorchServe's dashboards do not expect.
_ADDED_TOTAL = r"^((?:# \w+ )?(?:Requests[245]XX|ts_(?:inference|queue)_latency_microseconds))_total\b"
_ADDED_IN_NAME, _ADDED_IN_TEXT = re.compile(_ADDED_TOTAL), re.compile(_ADDED_TOTAL.encode(), re.MULTILINE)


class Served(NamedTuple):
    """The model that a request went to. It comes from the registry, so a client cannot invent a label."""

    name: str = ""
    version: str = ""
    is_by_default: bool = True
    """Whether the request named no version."""


class Metrics:
    def __init__(self, config: ServerConfig, workers_folder: str | None = None) -> None:
        """Worker processes write their metrics to files in `workers_folder`."""
        own, self._hostname = CollectorRegistry(), socket.gethostname()
        requests = Counter(
            "mimeserve_requests", "Prediction requests answered", [*_MODEL, "status", "type"], registry=own
        )
        seconds = Histogram(
            "mimeserve_stage_seconds",
            "Time in each stage",
            [*_MODEL, "stage"],
            registry=own,
            buckets=_BUCKETS,
        )
        self._requests, self._seconds = cache(requests.labels), cache(seconds.labels)
        stock = [
            Counter(name, meaning, [*_MODEL, "hostname"], registry=own)
            for name, meaning in _STOCK_COUNTERS.items()
        ]
        self._stock = cache(lambda *model: [each.labels(*model, self._hostname) for each in stock])
        self._replies = {
            kind: Counter(
                f"Requests{kind}XX", f"Replies with a {kind}xx status", ["Level", "Hostname"], registry=own
            ).labels("Host", self._hostname)
            for kind in (2, 4, 5)
        }
        self._last_queue_seconds = 0.0
        self._pending: deque[tuple[Served, int, str, Mapping[str, float], float]] = deque()
        self._most_pending = 0 if config.metrics_folder else _MOST_PENDING  # others may read that folder
        self._flushing = Lock()  # a mounted application may get requests on several threads
        self._registries = [own, REGISTRY]
        if folder := workers_folder or config.metrics_folder:
            files = CollectorRegistry()
            MultiProcessCollector(files, folder)  # type: ignore[no-untyped-call]
            # If the user named the folder, prometheus_client writes this process's metrics there too.
            self._registries = [files] if config.metrics_folder else [own, files]
        self.recorder: Recorder | None = None
        if config.capture:
            captures = Counter("mimeserve_captures", "Requests chosen for capture", ["outcome"], registry=own)
            self.recorder = Recorder(config.capture, lambda outcome: captures.labels(outcome).inc())

    def close(self) -> None:
        if self.recorder:
            self.recorder.close()

    def count_reply(self, status: int) -> None:
        """For a reply that is no prediction's."""
        if counter := self._replies.get(status // 100):
            counter.inc()

    def record(
        self, served: Served, status: int, error_type: str, seconds: Mapping[str, float], total: float = 0
    ) -> None:
        """Count a prediction. `seconds` is empty if no worker took it."""
        self._pending.append((served, status, error_type, seconds, total))
        if len(self._pending) > self._most_pending:
            self.flush()

    def flush(self) -> None:
        """Bring the counters up to date. That is far quicker for many predictions at once than for each."""
        with self._flushing:
            while self._pending:
                self._count(*self._pending.popleft())

    def _count(
        self, served: Served, status: int, error_type: str, seconds: Mapping[str, float], total: float
    ) -> None:
        name, version, is_by_default = served
        self.count_reply(status)
        self._requests(name, version, status, error_type).inc()
        if not name:
            return
        requests, latency, queue_latency = self._stock(name, "default" if is_by_default else version)
        requests.inc()
        if seconds:
            self._last_queue_seconds = waited = seconds["queue"]
            latency.inc(total * 1e6)
            queue_latency.inc(waited * 1e6)
            for stage, taken in seconds.items():
                self._seconds(name, version, stage).observe(taken)

    def report(self, names: Collection[str] = (), pools: Iterable[Pool] = ()) -> bytes:
        """The metrics with these names, or all of them."""
        self.flush()
        families = [family for registry in self._registries for family in registry.collect()]
        taken = {family.name for family in families}  # a name that is there twice spoils the whole scrape
        families += [family for family in self._gauges(pools) if family.name not in taken]
        for family in families:
            is_stock = family.name.startswith(("ts_inference_", "ts_queue_", "Requests"))
            family.samples = [
                sample
                for sample in family.samples
                if not (is_stock and sample.name == f"{family.name}_created")
                and (not names or family.name in names or _ADDED_IN_NAME.sub(r"\1", sample.name) in names)
            ]
        shown = _Families([family for family in families if family.samples or not names])
        return _ADDED_IN_TEXT.sub(rb"\1", generate_latest(shown))

    def _gauges(self, pools: Iterable[Pool]) -> Iterator[Metric]:
        """TorchServe's gauges, in its units, measured at each scrape."""
        host = {"Level": "Host", "Hostname": self._hostname}
        memory, disk = psutil.virtual_memory(), psutil.disk_usage("/")
        for name, unit, value in (
            ("QueueTime", "Milliseconds", self._last_queue_seconds * 1000),
            ("CPUUtilization", "Percent", psutil.cpu_percent()),
            ("MemoryUsed", "Megabytes", memory.used / 2**20),
            ("MemoryAvailable", "Megabytes", memory.available / 2**20),
            ("MemoryUtilization", "Percent", memory.percent),
            ("DiskUsage", "Gigabytes", disk.used / 2**30),
            ("DiskAvailable", "Gigabytes", disk.free / 2**30),
            ("DiskUtilization", "Percent", disk.percent),
        ):
            gauge = Metric(name, unit, "gauge")
            gauge.add_sample(name, host, value)
            yield gauge
        loads = Metric("WorkerLoadTime", "Milliseconds that a version's latest worker took to load", "gauge")
        for pool in pools:
            if pool.load_seconds:
                worker = f"W-9000-{pool.folder.name}_{pool.folder.version}"
                loads.add_sample(loads.name, {"WorkerName": worker, **host}, pool.load_seconds * 1000)
        yield loads


class _Families(list[Metric]):
    """What `generate_latest` takes."""

    def collect(self) -> Iterable[Metric]:
        return self
