"""`context.metrics` outside TorchServe: its own cache, with the values recorded for Prometheus."""

import re
import socket
from functools import cache
from pathlib import Path
from typing import Any

import ts
from ts.metrics.caching_metric import CachingMetric
from ts.metrics.metric_cache_yaml_impl import MetricsCacheYamlImpl

from ....serializers.base import is_installed
from ...common.errors import log
from ...config.folder import Folder

_HOSTNAME = socket.gethostname()
_RECORDING = {"counter": "inc", "gauge": "set", "histogram": "observe"}


class Metrics(MetricsCacheYamlImpl):  # type: ignore[misc]
    def __init__(self, folder: Folder) -> None:
        stock = Path(ts.__file__).parent / "configs/metrics.yaml"
        super().__init__(folder.environment.metrics_config or str(stock))
        self.model_name, self.request_ids = folder.name, "load"
        self.initialize_cache()

    def add_metric_to_cache(self, *args: Any, **kwargs: Any) -> Any:
        plain = super().add_metric_to_cache(*args, **kwargs)
        metric = _Metric(plain.metric_name, plain.unit, plain.dimension_names, plain.metric_type)
        self.cache[plain.metric_type][plain.metric_name] = metric
        return metric

    def _add_default_dims(self, idx: object, dimensions: list[Any]) -> Any:
        # It would add to a default argument, and so give every model the name of the first.
        return super()._add_default_dims(idx, list(dimensions))


class _Metric(CachingMetric):  # type: ignore[misc]
    def add_or_update(self, value: float, dimension_values: Any = (), request_id: str = "") -> None:
        kind = self.metric_type.value
        if collector := _collector(self.metric_name, kind, self.unit, tuple(self.dimension_names)):
            try:
                getattr(collector.labels(*dimension_values, _HOSTNAME), _RECORDING[kind])(float(value))
            except (TypeError, ValueError) as error:  # as on TorchServe, the prediction goes on
                log.warning("mimeserve: the metric %s was not recorded: %s", self.metric_name, error)


@cache
def _collector(name: str, kind: str, unit: str, dimensions: tuple[str, ...]) -> Any:
    """One for each metric in the process, whichever model records it."""
    if not is_installed("prometheus_client"):
        return None
    import prometheus_client

    safe, *labels = (re.sub(r"\W|^(?=\d)", "_", each, flags=re.ASCII) for each in (name, *dimensions))
    options = {"multiprocess_mode": "mostrecent"} if kind == "gauge" else {}
    try:
        make = getattr(prometheus_client, kind.title())
        return make(safe, f"A handler's metric, in {unit or 'no unit'}", [*labels, "Hostname"], **options)
    except ValueError as error:
        log.warning("mimeserve: the metric %s will not be recorded: %s", name, error)
        return None
