"""The routes that report on the server and its models: health, metadata, metrics and documents."""

import asyncio
import copy
import json
from collections.abc import Sequence
from typing import Any
from urllib.parse import parse_qs

from prometheus_client import CONTENT_TYPE_LATEST
from starlette.types import Scope

from ...handler.config.version import __version__
from ...serializers.errors import RequestError
from ..api.overview import overview, with_bearer
from ..api.routes import Route
from ..config import ServerConfig
from ..health import check_health, first_problem, server_problem
from ..metrics import Metrics
from ..registry import ModelRegistry
from ..workers.messages import ReplyChunk
from ..workers.pool import Pool
from . import page
from .exchange import json_reply, read_query


class InfoRoutes:
    """Its methods are named by `Route.action`. Each returns a whole reply, or a value for JSON."""

    def __init__(
        self, registry: ModelRegistry, metrics: Metrics, config: ServerConfig, routes: Sequence[Route]
    ) -> None:
        self._registry, self._metrics, self._config, self._routes = registry, metrics, config, routes

    async def ping(self, _: Scope) -> object:
        self._refuse_while_starting()
        if problem := await server_problem(self._registry, self._config.replaces_torchserve):
            return json_reply({"status": "Unhealthy"}, 500) if self._config.replaces_torchserve else problem
        return {"status": "Healthy"}

    async def healthy(self, _: Scope) -> object:
        """SageMaker replaces a container that fails its ping, so one model's fault must not count."""
        return {"status": "Healthy"}

    async def all_ready(self, _: Scope) -> object:
        self._refuse_while_starting()
        problem = await first_problem(self._registry.pools)
        if problem is None:
            return {"status": "Healthy", "ready": True}
        return problem._replace(body=json_reply(json.loads(problem.body) | {"ready": False}).body)

    async def model_ready(self, scope: Scope) -> object:
        pool = self._named_pool(scope)
        return await check_health(pool) or {"name": pool.folder.name, "ready": True}

    async def live(self, _: Scope) -> object:
        if self._registry.failure:
            raise RequestError("no model could load: the log says why", 503, type="server.load_failed")
        return {"live": True}

    async def alive(self, scope: Scope) -> object:
        await self.live(scope)
        return {"status": "alive"}

    async def model_metadata(self, scope: Scope) -> object:
        pool = self._named_pool(scope)
        versions = [each.folder.version for each in self._registry.versions(pool.folder.name)]
        return pool.ready().metadata | {"name": pool.folder.name, "versions": versions}

    async def model_names(self, _: Scope) -> object:
        return {"models": self._registry.names}

    async def api_description(self, _: Scope) -> object:
        return overview(self._routes)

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

    async def metrics(self, scope: Scope) -> object:
        names = parse_qs(scope.get("query_string", b"").decode("latin-1")).get("name[]", [])
        return ReplyChunk(200, CONTENT_TYPE_LATEST, self._metrics.report(names, self._registry.pools))

    async def openapi(self, scope: Scope) -> object:
        name = read_query(scope).get("model")
        has_several = len(self._registry.pools) > 1
        pool = self._registry.find(name) if name and has_several else self._first_loaded_pool()
        document = {**pool.ready().openapi, "servers": [{"url": scope.get("root_path") or "/"}]}
        served = {route.path for route in self._routes}
        document["paths"] = {path: each for path, each in document["paths"].items() if path in served}
        if self._config.key_file:
            document = with_bearer(document)
        return _with_model_name(document, pool.folder.name) if has_several else document

    async def page(self, scope: Scope) -> object:
        return await asyncio.to_thread(page.read, scope.get("path_params", {}).get("file"))

    def _named_pool(self, scope: Scope) -> Pool:
        given = scope["path_params"]
        return self._registry.find(given["model_name"], given.get("model_version"))

    def _first_loaded_pool(self) -> Pool:
        """With none loaded, any pool. With no pool, a 404."""
        pools = sorted(self._registry.pools, key=lambda pool: not pool.loaded)
        return pools[0] if pools else self._registry.find(None)

    def _refuse_while_starting(self) -> None:
        if not self._registry.has_started:
            raise RequestError("not ready: the model is loading", 503, type="server.not_ready")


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
