"""TorchServe's and SageMaker's settings for how long a request may wait and take."""

import math
from collections.abc import Mapping
from contextlib import suppress

from ...handler.common.errors import log
from ...handler.config.environment import Environment
from ...handler.config.frontend import read_whole

TIMEOUT_SETTINGS = "responseTimeout in model-config.yaml, or SAGEMAKER_MODEL_SERVER_TIMEOUT"
_RESPONSE_SECONDS, _TORCHSERVE_DELAY_MS = 120, 100


def read_batching(config: Mapping[str, object], is_torchserve: bool) -> tuple[int, int]:
    """The most requests in a batch, and the milliseconds that the first may wait for the others."""
    delay = _TORCHSERVE_DELAY_MS if is_torchserve else 0
    return read_whole(config, "batchSize", 1), read_whole(config, "maxBatchDelay", delay)


def read_timeout(config: Mapping[str, object]) -> float:
    """Seconds, which need not be whole here, or 0 for no limit. Like TorchServe, it ignores a bad value."""
    variables = Environment.read().variables
    for source, name in ((config, "responseTimeout"), (variables, "SAGEMAKER_MODEL_SERVER_TIMEOUT")):
        if (value := source.get(name)) not in (None, ""):
            with suppress(ValueError):
                if 0 <= (seconds := float(str(value))) < math.inf:
                    return seconds
            log.warning("mimeserve: %s is ignored: expected seconds from 0, found %r", name, value)
    return _RESPONSE_SECONDS
