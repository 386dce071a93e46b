"""The routes that report on the server and its models: health, metadata, metrics and documents."""

import asyncio
import copy
import json
from typing import Any
from urllib.parse import parse_qsl

from prometheus_client import CONTENT_TYPE_LATEST
from starlette.types import Scope

from ...handler.config.version import __version__
from ...serializers.errors import RequestError
from ..config import ServerConfig
from ..metrics import Metrics
from ..registry import ModelRegistry
from ..workers.messages import ReplyChunk, RequestHead
from ..workers.pool import Pool
from . import page


class InfoRoutes:
    """A method for each `Route.action` but "predict". It returns a whole reply, or a value for JSON."""

    def __init__(self, registry: ModelRegistry, metrics: Metrics, config: ServerConfig) -> None:
        self._registry, self._metrics, self._config = registry, metrics, config

    async def ready(self, _: Scope) -> object:
        """The server is ready once each model has loaded or failed, and for as long as one can answer."""
        pools = self._registry.pools
        for pool in [each for each in pools if not each.load_finished.is_set()][:1] or pools:
            try:
                problem = await _check_health(pool)
            except RequestError as error:
                problem = ReplyChunk.of_error(error)
            if problem is None:
                return {"status": "Healthy"}
        return problem

    async def model_ready(self, scope: Scope) -> object:
        pool = self._named_pool(scope)
        return await _check_health(pool) or {"name": pool.folder.name, "ready": True}

    async def live(self, _: Scope) -> object:
        if self._registry.failure:
            self._registry.pools[0].ready()  # raises its 503
        return {"live": True}

    async def model_metadata(self, scope: Scope) -> object:
        pool = self._named_pool(scope)
        versions = [each.folder.version for each in self._registry.versions(pool.folder.name)]
        return pool.ready().metadata | {"name": pool.folder.name, "versions": versions}

    async def models(self, _: Scope) -> object:
        sources = {name: self._registry.find(name).source for name in self._registry.names}
        return {"models": [{"modelName": name, "modelUrl": source} for name, source in sources.items()]}

    async def description(self, scope: Scope) -> object:
        if (given := scope["path_params"]).get("model_version") == "all":
            return list(map(_describe, self._registry.versions(given["model_name"])))
        described = _describe(pool := self._named_pool(scope))
        is_customized = (b"customized", b"true") in parse_qsl(scope.get("query_string", b"").lower())
        if is_customized and pool.admit().has_own_handle:
            job = pool.submit(RequestHead({"describe": "True"}, b"", ""), b"")
            reply = await job.next_chunk()
            pool.withdraw(job)
            if reply.status != 200:
                return reply._replace(is_last=True)
            try:
                described["customizedMetadata"] = json.loads(reply.body)
            except ValueError:
                described["customizedMetadata"] = reply.body.decode(errors="replace")
        return [described]

    async def server_metadata(self, _: Scope) -> object:
        return {"name": "mimeserve", "version": __version__, "extensions": ["binary_tensor_data"]}

    async def version(self, _: Scope) -> object:
        return ReplyChunk(200, "text/plain", __version__.encode())

    async def execution_parameters(self, _: Scope) -> object:
        pool = self._first_loaded_pool()
        own = await pool.ask_plugin("execution_parameters")
        parameters = {
            "BatchStrategy": "MULTI_RECORD",
            "MaxConcurrentTransforms": len(pool.slots),
            "MaxPayloadInMB": self._config.environment.max_payload_mb or 6,
        }
        return own if isinstance(own, ReplyChunk) else parameters | (own or {})

    async def metrics(self, _: Scope) -> object:
        return ReplyChunk(200, CONTENT_TYPE_LATEST, self._metrics.report())

    async def openapi(self, scope: Scope) -> object:
        name = dict(parse_qsl(scope.get("query_string", b"").decode("latin-1"))).get("model")
        has_several = len(self._registry.pools) > 1
        pool = self._registry.find(name) if name and has_several else self._first_loaded_pool()
        document = {**pool.ready().openapi, "servers": [{"url": scope.get("root_path") or "/"}]}
        return _with_model_name(document, pool.folder.name) if has_several else document

    async def page(self, scope: Scope) -> object:
        return await asyncio.to_thread(page.read, scope.get("path_params", {}).get("file"))

    def _named_pool(self, scope: Scope) -> Pool:
        given = scope["path_params"]
        return self._registry.find(given["model_name"], given.get("model_version"))

    def _first_loaded_pool(self) -> Pool:
        return next((pool for pool in self._registry.pools if pool.loaded), self._registry.pools[0])


async def _check_health(pool: Pool) -> ReplyChunk | None:
    """Raises if the model is not healthy. If a plugin's ping_fn itself fails, returns its error."""
    answer = await pool.ask_plugin("ping")
    if answer is False:
        raise RequestError("ping_fn says that the model is not healthy", 503, type="server.unhealthy")
    return answer if isinstance(answer, ReplyChunk) else None


def _describe(pool: Pool) -> dict[str, Any]:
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
            {"id": str(slot.index), "status": "READY" if slot.is_ready else "LOADING", "pid": slot.worker.pid}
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


def _with_model_name(document: dict[str, Any], name: str) -> dict[str, Any]:
    """An OpenAPI document for a server with several models, where each request must name one."""
    named, schema = copy.deepcopy(document), {"type": "string", "enum": [name], "default": name}
    named["info"]["title"] = name
    for path, operations in named["paths"].items():
        for parameters in (operation["parameters"] for operation in operations.values()):
            if "{model_name}" in path:
                parameters[0]["schema"] = schema
            elif path in ("/invocations", "/score"):
                header = "X-Amzn-SageMaker-Target-Model"
                parameters.append({"name": header, "in": "header", "required": True, "schema": schema})
    return named
