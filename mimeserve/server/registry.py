"""The models of one server, by name and version."""

import asyncio
import copy
import re
from collections.abc import Sequence
from typing import Any

from ..handler.common.errors import LoadError
from ..serializers.errors import RequestError, quote
from .workers.pool import Pool


class ModelRegistry:
    def __init__(self, pools: Sequence[Pool]) -> None:
        self.pools = sorted(pools, key=_order)

    async def load(self) -> None:
        """Returns once each model has loaded or failed."""
        for pool in self.pools:
            pool.start()
        for pool in self.pools:
            await pool.load_finished.wait()

    async def stop(self, seconds: float | None) -> None:
        await asyncio.gather(*(pool.stop(seconds) for pool in self.pools))

    @property
    def failure(self) -> LoadError | None:
        """Why there is nothing to serve."""
        if not all(pool.failure for pool in self.pools):
            return None
        if len(self.pools) == 1:
            return self.pools[0].failure
        return LoadError("; ".join(f"{pool.source}: {pool.failure}" for pool in self.pools))

    def versions(self, name: str | None) -> list[Pool]:
        """From the lowest. A server with one model also knows it as `model`, and by no name."""
        names = list(dict.fromkeys(pool.folder.name for pool in self.pools))
        if len(names) == 1 and name in (None, "model"):
            return self.pools
        found = [pool for pool in self.pools if pool.folder.name == name]
        if found := found or [pool for pool in self.pools if pool.source == name]:
            return found
        problem = f"there is no model {quote(name)}" if name else "name a model, as in /predictions/NAME"
        raise _unknown(problem, names)

    def find(self, name: str | None, version: str | None = None) -> Pool:
        """With no version, the highest that has not failed to load."""
        pools = self.versions(name)
        if version is None:
            return next((pool for pool in reversed(pools) if not pool.failure), pools[-1])
        for wanted in (version, f"{version}.0"):
            for pool in pools:
                if pool.folder.version == wanted:
                    return pool
        raise _unknown(f"there is no version {quote(version)}", [pool.folder.version for pool in pools])

    def listing(self) -> dict[str, Any]:
        """TorchServe's `GET /models`."""
        names = dict.fromkeys(pool.folder.name for pool in self.pools)
        return {"models": [{"modelName": name, "modelUrl": self.find(name).source} for name in names]}


def description(pool: Pool) -> dict[str, Any]:
    """An item of TorchServe's `GET /models/NAME`."""
    slots, loaded = [] if pool.failure else pool.slots, pool.loaded
    described = {
        "modelName": pool.folder.name,
        "modelVersion": pool.folder.version,
        "modelUrl": pool.source,
        "runtime": "python",
        "minWorkers": len(pool.slots),
        "maxWorkers": len(pool.slots),
        "loadedAtStartup": True,
        "workers": [
            {
                "id": str(slot.number),
                "status": "READY" if slot.is_ready else "LOADING",
                "pid": slot.worker.pid,
            }
            for slot in slots
        ],
    }
    if loaded is None:
        return described
    room = loaded.settings.max_queue * len(slots) - len(pool.queue)
    return described | {
        "batchSize": loaded.batch_size,
        "maxBatchDelay": loaded.batch_delay_ms,
        "responseTimeout": loaded.timeout,
        "jobQueueStatus": {"remainingCapacity": room, "pendingRequests": len(pool.queue)},
    }


def naming(pool: Pool, document: dict[str, Any]) -> dict[str, Any]:
    """A model's OpenAPI document for a registry, in which each request must say which model it means."""
    name, named = pool.folder.name, copy.deepcopy(document)
    named["info"]["title"], schema = name, {"type": "string", "enum": [name], "default": name}
    for path, operations in named["paths"].items():
        for parameters in (operation["parameters"] for operation in operations.values()):
            if "{model_name}" in path:
                parameters[0]["schema"] = schema
            elif path in ("/invocations", "/score"):
                header = "X-Amzn-SageMaker-Target-Model"
                parameters.append({"name": header, "in": "header", "required": True, "schema": schema})
    return named


def _order(pool: Pool) -> tuple[str, list[int]]:
    return pool.folder.name, [int(number) for number in re.findall(r"\d+", pool.folder.version)]


def _unknown(problem: str, known: list[str]) -> RequestError:
    return RequestError(
        f"{problem}: this server has {', '.join(map(repr, known))}", 404, type="model.unknown"
    )
