"""The ASGI application."""

import asyncio
import json
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import Any
from urllib.parse import parse_qsl

from starlette import routing
from starlette.types import ASGIApp, Receive, Scope, Send

from ...handler.common.errors import blame
from ...handler.config.environment import Environment
from ...handler.config.version import __version__
from ...serializers.errors import RequestError, quote
from ..api.routes import ENDPOINT, ROUTES, Route
from ..metrics import Metrics
from ..registry import ModelRegistry, description, naming
from ..workers.jobs import Job
from ..workers.logs import ensure_request_id
from ..workers.messages import ReplyChunk, RequestHead
from ..workers.pool import Pool
from . import exchange, openai, page


class App:
    """Serves `store`, which somebody else loads. A bare router: no middleware slows a prediction."""

    def __init__(self, registry: ModelRegistry, metrics: Metrics, log_requests: bool = False) -> None:
        self._registry, self._prometheus, self._logs_all = registry, metrics, log_requests
        endpoints = {
            route.path: _Endpoint(
                partial(self._predict if route.action == "predict" else self._answer, route)
            )
            for route in ROUTES
        }
        self._fixed = {path: endpoint for path, endpoint in endpoints.items() if "{" not in path}
        routes = [routing.Route(path, endpoint) for path, endpoint in endpoints.items()]
        self._router = routing.Router(routes, False, self._not_found, lifespan=self._lifespan)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_plain = scope["type"] == "http" and not scope.get("root_path")
        endpoint = self._fixed.get(scope["path"]) if is_plain else None
        await (endpoint.answer if endpoint else self._router)(scope, receive, send)

    def close(self) -> None:
        """Called when the server that runs this application shuts down."""

    @asynccontextmanager
    async def _lifespan(self, _: object) -> AsyncIterator[None]:
        yield
        await asyncio.to_thread(self.close)

    async def _not_found(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._router.not_found(scope, receive, send)
        message = f"there is no route {quote(scope['path'])}: /openapi.json lists them"
        headers = exchange.read_headers(scope)
        reply = _refusal(RequestError(message, 404, type="route.unknown"), scope, headers)
        await exchange.write(send, reply)
        return exchange.log(scope, headers, reply)

    async def _answer(self, route: Route, scope: Scope, receive: Receive, send: Send) -> None:
        headers = exchange.read_headers(scope)
        if scope["method"] not in route.methods:
            message = f"{route.path}: expected {' or '.join(route.methods)}, found {quote(scope['method'])}"
            reply = _refusal(RequestError(message, 405, type="route.method"), scope, headers)
            reply = reply._replace(headers={**reply.headers, "Allow": ", ".join(route.methods)})
        else:
            try:
                result = await getattr(self, f"_{route.action}")(scope)
                reply = result if isinstance(result, ReplyChunk) else _json(result)
            except Exception as error:
                reply = _refusal(blame(error, route.path, ensure_request_id(headers)), scope, headers)
        await exchange.write(send, reply)
        if self._logs_all or reply.status >= 400:
            exchange.log(scope, headers, reply)

    async def _predict(self, route: Route, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["method"] not in route.methods:
            return await self._answer(route, scope, receive, send)
        job = watch = last = body = None
        start, headers = time.perf_counter(), exchange.read_headers(scope)
        try:
            try:
                if route.kind == "openai":
                    pool, body = await openai.read_request(self._registry, receive, headers)
                    settings = pool.admit().settings
                else:
                    pool = self._pool_to_predict(route, scope, headers)
                    settings = pool.admit().settings
                    body = await exchange.read_body(receive, headers, settings.limits)
                if route.path.startswith("/explanations"):
                    headers["explain"] = "True"
                question = RequestHead(headers, scope.get("query_string", b""), route.kind)
                job = Job(question, body, settings)
                pool.submit(job)
                watch = _DisconnectWatch(pool, job, receive)
                first = await job.next_chunk()
            except Exception as error:
                first = _refusal(blame(error, route.path, ensure_request_id(headers)), scope, headers)
            if route.kind == "openai":
                first = openai.with_error_object(first)
            last = await exchange.write(send, first, job)
        finally:
            if watch:
                watch.cancel()
            if job and last is None:  # this task was cancelled
                pool.withdraw(job)
        waited = {"queue": job.started_at - job.queued_at} if job and job.started_at else {}
        seconds = {**waited, **last.seconds}
        if self._logs_all or first.status >= 400 or last.error_type:
            times = {**seconds, "total": time.perf_counter() - start}
            reply = first._replace(error_type=last.error_type, seconds=times)
            exchange.log(scope, headers, reply, body, job.reply_bytes if job and not first.is_last else None)
        return self._prometheus.record(first.status, last.error_type, seconds)

    def _pool_to_predict(self, route: Route, scope: Scope, headers: dict[str, str]) -> Pool:
        pools = self._registry.pools
        if route.kind != "invocations" and route.path != "/score":
            return self._pool(scope)
        if len(pools) == 1:  # an endpoint may have any name
            return pools[0]
        endpoint = scope["path_params"]["model_name"] if route.path == ENDPOINT else None
        return self._registry.find(headers.get("x-amzn-sagemaker-target-model", endpoint))

    def _pool(self, scope: Scope) -> Pool:
        given = scope["path_params"]
        return self._registry.find(given["model_name"], given.get("model_version"))

    def _loaded_pool(self) -> Pool:
        """For a route that names no model."""
        return next((pool for pool in self._registry.pools if pool.loaded), self._registry.pools[0])

    async def _ready(self, _: Scope) -> object:
        """Once each model has loaded or failed, and for as long as one can answer."""
        pools = self._registry.pools
        for pool in [each for each in pools if not each.load_finished.is_set()][:1] or pools:
            try:
                problem = await _check_health(pool)
            except RequestError as error:
                problem = ReplyChunk.of_error(error)
            if problem is None:
                return {"status": "Healthy"}
        return problem

    async def _model_ready(self, scope: Scope) -> object:
        pool = self._pool(scope)
        return await _check_health(pool) or {"name": pool.folder.name, "ready": True}

    async def _live(self, _: Scope) -> object:
        if self._registry.failure:
            self._registry.pools[0].ready()
        return {"live": True}

    async def _model_metadata(self, scope: Scope) -> object:
        pool = self._pool(scope)
        versions = [each.folder.version for each in self._registry.versions(pool.folder.name)]
        return pool.ready().metadata | {"name": pool.folder.name, "versions": versions}

    async def _models(self, _: Scope) -> object:
        return self._registry.listing()

    async def _description(self, scope: Scope) -> object:
        if (given := scope["path_params"]).get("model_version") == "all":
            return list(map(description, self._registry.versions(given["model_name"])))
        described = description(pool := self._pool(scope))
        is_asked = (b"customized", b"true") in parse_qsl(scope.get("query_string", b"").lower())
        if is_asked and (loaded := pool.admit()).has_own_handle:
            pool.submit(job := Job(RequestHead({"describe": "True"}, b"", ""), b"", loaded.settings))
            reply = await job.next_chunk()
            pool.withdraw(job)
            if reply.status != 200:
                return reply._replace(is_last=True)
            described["customizedMetadata"] = _json_or_text(reply.body)
        return [described]

    async def _server_metadata(self, _: Scope) -> object:
        return {"name": "mimeserve", "version": __version__, "extensions": ["binary_tensor_data"]}

    async def _version(self, _: Scope) -> object:
        return ReplyChunk(200, "text/plain", __version__.encode())

    async def _execution_parameters(self, _: Scope) -> object:
        pool = self._loaded_pool()
        own = await pool.check("execution_parameters") if pool.ready().has_plugins else None
        parameters = {
            "BatchStrategy": "MULTI_RECORD",
            "MaxConcurrentTransforms": len(pool.slots),
            "MaxPayloadInMB": Environment.read().max_payload_mb or 6,
        }
        return own if isinstance(own, ReplyChunk) else parameters | (own or {})

    async def _metrics(self, _: Scope) -> object:
        return self._prometheus.report()

    async def _openapi(self, scope: Scope) -> object:
        name = dict(parse_qsl(scope.get("query_string", b"").decode("latin-1"))).get("model")
        pool = self._registry.find(name) if name and len(self._registry.pools) > 1 else self._loaded_pool()
        document = {**pool.ready().openapi, "servers": [{"url": scope.get("root_path") or "/"}]}
        return naming(pool, document) if len(self._registry.pools) > 1 else document

    async def _page(self, scope: Scope) -> object:
        return await asyncio.to_thread(page.read, scope.get("path_params", {}).get("file"))


class _Endpoint:
    """Starlette calls an object as an ASGI app, where it would wrap a function in requests of its own."""

    def __init__(self, answer: ASGIApp) -> None:
        self.answer = answer

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self.answer(scope, receive, send)


class _DisconnectWatch:
    """Withdraws a job whose client leaves. It starts late, so that a quick reply pays for no task."""

    def __init__(self, pool: Pool, job: Job, receive: Receive) -> None:
        self._pool, self._job, self._receive = pool, job, receive
        self.cancel: Callable[[], object] = asyncio.get_running_loop().call_later(0.01, self._start).cancel

    def _start(self) -> None:
        self.cancel = asyncio.create_task(self._watch()).cancel

    async def _watch(self) -> None:
        if (await self._receive())["type"] == "http.disconnect":
            self._pool.withdraw(self._job)


async def _check_health(pool: Pool) -> ReplyChunk | None:
    """Raises if the model is not well, or returns the failure of a plugin's ping_fn."""
    answer = await pool.check("ping") if pool.ready().has_plugins else None
    if answer is False:
        raise RequestError("ping_fn says that the model is not healthy", 503, type="server.unhealthy")
    return answer if isinstance(answer, ReplyChunk) else None


def _refusal(error: RequestError, scope: Scope, headers: dict[str, str]) -> ReplyChunk:
    # KServe's and Triton's clients read `error`.
    is_kserve = "/v2/" in scope["path"] or "/v1/models/" in scope["path"]
    reply = ReplyChunk.of_error(error, **({"error": "{message}"} if is_kserve else {}))
    return reply._replace(headers={**reply.headers, "x-request-id": ensure_request_id(headers)})


def _json(value: Any) -> ReplyChunk:
    return ReplyChunk(200, "application/json", json.dumps(value, default=str).encode())


def _json_or_text(body: bytes) -> object:
    try:
        return json.loads(body)
    except ValueError:
        return body.decode(errors="replace")
