"""The ASGI application of one address, which checks a request's key and sends it to its route."""

import asyncio
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from starlette import routing
from starlette.types import Receive, Scope, Send

from ...serializers.errors import RequestError, quote
from ..api.routes import STOCK_METHODS, Role, Route, multi_model_routes, routes_for
from ..auth import Tokens
from ..budget import Budget, Share
from ..config import ServerConfig
from ..inference import as_failure, infer
from ..management import Management
from ..metrics import Metrics
from ..registry import ModelRegistry
from ..workers.logs import ensure_request_id
from ..workers.messages import ReplyChunk
from .exchange import Exchange, json_reply, log_reply, read_headers
from .info import InfoRoutes
from .management import ManagementRoutes
from .openai import OpenAiCall
from .predictions import HttpCall
from .router import ByMethod, Router


class App:
    """Serves a registry that its caller loads. It has no middleware, which would slow each prediction."""

    def __init__(
        self,
        registry: ModelRegistry,
        metrics: Metrics,
        config: ServerConfig,
        roles: Sequence[Role] = ("inference",),
        tokens: Tokens | None = None,
        management: Management | None = None,
        budget: Budget | None = None,
    ) -> None:
        self._budget = budget or Budget(registry)
        self._registry, self._metrics, self._config = registry, metrics, config
        self._logs_all, self._tokens = config.logs.requests, tokens or Tokens(config)
        self._has_tokens = config.key_file is not None
        self._is_stock = config.replaces_torchserve or "management" in roles
        self.routes = routes_for(roles, config.management is not None, self._has_tokens)
        if config.is_multi_model:
            self.routes = multi_model_routes(self._has_tokens)
        elif config.replaces_torchserve:
            self.routes = [
                route._replace(methods=STOCK_METHODS) if route.action == "predict" else route
                for route in self.routes
                if route.action != "metrics" or config.metrics
            ]
        self._router = Router(self.routes)
        self._info = InfoRoutes(registry, metrics, config, self.routes)
        self._managing = ManagementRoutes(management or Management(registry, config), self._tokens)
        self._other_protocols = routing.Router(lifespan=self._lifespan)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._other_protocols(scope, receive, send)
        if "mimeserve_share" not in scope:  # only our own connection opens one, at the first byte
            return await self._with_share(scope, receive, send)
        found = self._router.find(scope)
        routes = found.get(scope["method"])
        if not routes or (self._config.cors and _is_preflight(scope)):
            exchange = Exchange(scope, receive, send, self._is_stock)
            return await self._finish(exchange, self._without_route(exchange, found))
        try:
            route = self._authorize(routes, scope) if self._has_tokens else routes[0]
        except RequestError as error:
            exchange = Exchange(scope, receive, send, self._is_stock)
            return await self._finish(exchange, exchange.refusal(error, routes[0].path))
        if route.action == "predict":
            return await self._predict(route, scope, receive, send)
        return await self._answer(route, Exchange(scope, receive, send, self._is_stock))

    def close(self) -> None:
        """Called when the server that runs this application shuts down."""

    @asynccontextmanager
    async def _lifespan(self, _: object) -> AsyncIterator[None]:
        yield
        await asyncio.to_thread(self.close)

    async def _with_share(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope["mimeserve_share"] = share = Share(self._budget)
        try:
            await self(scope, receive, send)
        finally:
            share.close()
            del scope["mimeserve_share"]

    def _authorize(self, routes: list[Route], scope: Scope) -> Route:
        """The first route that the request's key opens."""
        authorization, refusals = read_headers(scope).get("authorization"), []
        for route in routes:
            try:
                if route.key:
                    self._tokens.check(route.key, authorization)
                    # The key is the server's secret, which neither a handler nor a capture may see.
                    scope["headers"] = [each for each in scope["headers"] if each[0] != b"authorization"]
                return route
            except RequestError as error:
                refusals.append(error)
        raise refusals[0]

    async def _predict(self, route: Route, scope: Scope, receive: Receive, send: Send) -> None:
        kind = OpenAiCall if route.kind == "openai" else HttpCall
        start = time.perf_counter()
        call = kind(self._registry, route, scope, receive, send, self._config.replaces_torchserve)
        outcome = await infer(call, self._metrics)
        if call.first and (self._logs_all or outcome.status >= 400 or outcome.error_type):
            seconds = {**outcome.seconds, "total": time.perf_counter() - start}
            reply = call.first._replace(status=outcome.status, error_type=outcome.error_type, seconds=seconds)
            log_reply(scope, call.headers, reply, call.body_bytes, outcome.streamed_bytes, outcome.served)

    async def _answer(self, route: Route, exchange: Exchange) -> None:
        try:
            if manage := getattr(self._managing, route.action, None):
                status, body = await manage(exchange)
                reply = json_reply(body, status)
            else:
                answer = await getattr(self._info, route.action)(exchange.scope)
                reply = answer if isinstance(answer, ReplyChunk) else json_reply(answer)
            if route.action != "metrics":  # they matter most when memory is short
                exchange.share.hold_reply(len(reply.body))
        except BaseException as error:
            reply = exchange.refusal(as_failure(error, exchange.is_stopping), route.path)
        if self._is_stock:
            added = {"x-request-id": ensure_request_id(exchange.headers), "Cache-Control": "no-store"}
            reply = reply._replace(headers={**added, **reply.headers})
        await self._finish(exchange, reply)

    def _without_route(self, exchange: Exchange, found: ByMethod) -> ReplyChunk:
        scope = exchange.scope
        if not found:
            message = f"there is no route {quote(scope['path'])}"
            if scope["path"].startswith(("/workflows", "/wfpredict/")):
                message += ": this server runs no workflows"
            elif listing := next((each for each in self.routes if each.action == "api_description"), None):
                message += f": {listing.path} lists them"
            return exchange.refusal(RequestError(message, 404, type="route.unknown"), "routing")
        if self._config.cors and _is_preflight(scope):  # the server adds CORS's headers to every reply
            return ReplyChunk(200, "", b"")
        path = next(iter(found.values()))[0].path
        message = f"{path}: expected {' or '.join(found)}, found {quote(scope['method'])}"
        reply = exchange.refusal(RequestError(message, 405, type="route.method"), path)
        return reply._replace(headers={**reply.headers, "Allow": ", ".join(found)})

    async def _finish(self, exchange: Exchange, reply: ReplyChunk) -> None:
        try:
            await exchange.write(reply)
        except (RequestError, asyncio.CancelledError) as error:
            cut_off = exchange.refusal(as_failure(error, exchange.is_stopping), "reply")
            reply = reply._replace(status=cut_off.status, error_type=cut_off.error_type)
        self._metrics.count_reply(reply.status)
        if self._logs_all or reply.status >= 400:
            log_reply(exchange.scope, exchange.headers, reply)


def _is_preflight(scope: Scope) -> bool:
    """Whether a browser asks what it may send. It never sends a key with that question."""
    return scope["method"] == "OPTIONS" and "access-control-request-method" in read_headers(scope)
