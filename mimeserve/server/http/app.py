"""The ASGI application, which sends each request to its route."""

import asyncio
import json
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from starlette import routing
from starlette.types import ASGIApp, Receive, Scope, Send

from ...serializers.errors import RequestError, quote
from ..api.routes import ROUTES, Route
from ..config import ServerConfig
from ..inference import infer
from ..metrics import Metrics
from ..registry import ModelRegistry
from ..workers.messages import ReplyChunk
from .exchange import Exchange, log_reply
from .info import InfoRoutes
from .openai import OpenAiCall
from .predictions import HttpCall


class App:
    """Serves a registry that its caller loads. It has no middleware, which would slow each prediction."""

    def __init__(self, registry: ModelRegistry, metrics: Metrics, config: ServerConfig) -> None:
        self._registry, self._metrics, self._logs_all = registry, metrics, config.logs.requests
        self._info = InfoRoutes(registry, metrics, config)
        answers = {route.path: partial(self._answer, route) for route in ROUTES}
        self._fixed_paths = {path: answer for path, answer in answers.items() if "{" not in path}
        routes = [routing.Route(path, _Endpoint(answer)) for path, answer in answers.items()]
        self._router = routing.Router(routes, False, self._not_found, lifespan=self._lifespan)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_plain = scope["type"] == "http" and not scope.get("root_path")
        answer = self._fixed_paths.get(scope["path"]) if is_plain else None
        await (answer or self._router)(scope, receive, send)

    def close(self) -> None:
        """Called when the server that runs this application shuts down."""

    @asynccontextmanager
    async def _lifespan(self, _: object) -> AsyncIterator[None]:
        yield
        await asyncio.to_thread(self.close)

    async def _predict(self, route: Route, scope: Scope, receive: Receive, send: Send) -> None:
        kind = OpenAiCall if route.kind == "openai" else HttpCall
        start, call = time.perf_counter(), kind(self._registry, route, scope, receive, send)
        outcome = await infer(call, self._metrics)
        if call.first and (self._logs_all or call.first.status >= 400 or outcome.error_type):
            seconds = {**outcome.seconds, "total": time.perf_counter() - start}
            reply = call.first._replace(error_type=outcome.error_type, seconds=seconds)
            log_reply(scope, call.headers, reply, call.body, outcome.streamed_bytes)

    async def _answer(self, route: Route, scope: Scope, receive: Receive, send: Send) -> None:
        if route.action == "predict" and scope["method"] in route.methods:
            return await self._predict(route, scope, receive, send)
        exchange = Exchange(scope, receive, send)
        if scope["method"] not in route.methods:
            message = f"{route.path}: expected {' or '.join(route.methods)}, found {quote(scope['method'])}"
            reply = exchange.refusal(RequestError(message, 405, type="route.method"), route.path)
            reply = reply._replace(headers={**reply.headers, "Allow": ", ".join(route.methods)})
        else:
            try:
                reply = await getattr(self._info, route.action)(scope)
                if not isinstance(reply, ReplyChunk):
                    reply = ReplyChunk(200, "application/json", json.dumps(reply, default=str).encode())
            except Exception as error:
                reply = exchange.refusal(error, route.path)
        return await self._finish(exchange, reply)

    async def _not_found(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._router.not_found(scope, receive, send)
        exchange = Exchange(scope, receive, send)
        message = f"there is no route {quote(scope['path'])}: /openapi.json lists them"
        reply = exchange.refusal(RequestError(message, 404, type="route.unknown"), "routing")
        return await self._finish(exchange, reply)

    async def _finish(self, exchange: Exchange, reply: ReplyChunk) -> None:
        await exchange.write(reply)
        if self._logs_all or reply.status >= 400:
            log_reply(exchange.scope, exchange.headers, reply)


class _Endpoint:
    """Starlette calls an object as an ASGI application, but would hand a function its own `Request`."""

    def __init__(self, answer: ASGIApp) -> None:
        self._answer = answer

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._answer(scope, receive, send)
