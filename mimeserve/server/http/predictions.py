"""The prediction routes: which model a request means, and how an error ends its reply."""

import re

from starlette.types import Receive, Scope, Send

from ...serializers.errors import RequestError
from ..api.routes import ENDPOINT, Route
from ..registry import ModelRegistry
from ..workers.messages import ReplyChunk, RequestHead
from ..workers.pool import Pool
from .exchange import Exchange, read_query

_JSON_LINES = re.compile(r"application/(x-)?(ndjson|json-?l)")


class HttpCall(Exchange):
    """HTTP's `inference.Call`."""

    needs_room = True
    pool: Pool | None = None
    named_version: str | None = None

    def __init__(
        self,
        registry: ModelRegistry,
        route: Route,
        scope: Scope,
        receive: Receive,
        send: Send,
        is_stock: bool,
    ) -> None:
        super().__init__(scope, receive, send, is_stock)
        self._registry, self._route = registry, route

    async def read(self) -> tuple[Pool, RequestHead, bytes]:
        self.named_version = self.scope["path_params"].get("model_version")
        pool = self.pool = self._find_pool()
        body = await self.read_body((await pool.admitted()).settings.limits)
        # The default version may have been switched while the body came, or while the model loaded.
        while (current := self._find_pool()) is not pool:
            pool = self.pool = current
            (await pool.admitted()).settings.limits.check("body_bytes", len(body))
        if self._route.explains:
            self.headers["explain"] = "True"
        if sub_path := self.scope["path_params"].get("url_path"):
            self.headers["url_path"] = sub_path
        query = self.scope.get("query_string", b"")
        return pool, RequestHead(self.headers, query, self._route.kind, None, self.scope["method"]), body

    def error_chunk(self, error: Exception) -> ReplyChunk:
        if self.first and isinstance(error, RequestError):
            return ReplyChunk.of_error(error)._replace(body=_error_record(error, self.first.content_type))
        return self.refusal(error, self._route.path)

    async def client_left(self) -> bool:
        return bool((await self._receive())["type"] == "http.disconnect")

    def _find_pool(self) -> Pool:
        registry, given = self._registry, self.scope["path_params"]
        name = given.get("model_name")
        if name and self._route.path != ENDPOINT:
            return registry.find(name, given.get("model_version"))
        if self.scope.get("query_string") and (asked := read_query(self.scope).get("model_name")):
            return registry.find(asked)
        if registry.lone_name and len(registry.at_start) == 1:  # a SageMaker endpoint may have any name
            name = registry.lone_name
            if not self._is_stock:
                return registry.pools[0]
        return registry.find(self.headers.get("x-amzn-sagemaker-target-model", name))


def _error_record(error: RequestError, content_type: str) -> bytes:
    """The last record of a stream whose worker has failed, if the format has a place for an error."""
    record = error.to_json(error="{message}")
    if content_type.startswith("text/event-stream"):
        return b"event: error\ndata: %s\n\n" % record
    return record + b"\n" if _JSON_LINES.match(content_type) else b""
