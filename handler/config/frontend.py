"""The keys of model-config.yaml that are for the server and not for the handler."""

from collections.abc import Mapping

from ..common.errors import LoadError

LEAST_VALUES = {"batchSize": 1, "responseTimeout": 0, "startupTimeout": 0, "jobQueueSize": 0}
LEAST_VALUES |= {"maxBatchDelay": 0, "minWorkers": 0, "maxWorkers": 0, "clientTimeoutInMills": 0}
"""The least value of each setting that TorchServe takes only as a whole number."""


def read_whole(config: Mapping[str, object], key: str, default: int) -> int:
    value, least = config.get(key, default), LEAST_VALUES[key]
    if type(value) is not int or value < least:
        raise LoadError(f"model-config.yaml: {key}: expected a whole number from {least}, found {value!r}")
    return value
