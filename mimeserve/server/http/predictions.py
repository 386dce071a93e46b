"""The prediction routes: which model a request means, and how an error ends its reply."""

import re

from starlette.types import Receive, Scope, Send

from ...serializers.errors import RequestError
from ..api.routes import ENDPOINT, Route
from ..registry import ModelRegistry
from ..workers.messages import ReplyChunk, RequestHead
from ..workers.pool import Pool
from .exchange import Exchange

_JSON_LINES = re.compile(r"application/(x-)?(ndjson|json-?l)")


class HttpCall(Exchange):
    """HTTP's `inference.Call`."""

    body: bytes | None = None

    def __init__(self, registry: ModelRegistry, route: Route, scope: Scope, receive: Receive, send: Send):
        super().__init__(scope, receive, send)
        self._registry, self._route = registry, route

    async def read(self) -> tuple[Pool, RequestHead, bytes]:
        pool = self._find_pool()
        self.body = await self.read_body(pool.admit().settings.limits)
        if self._route.path.startswith("/explanations"):
            self.headers["explain"] = "True"
        head = RequestHead(self.headers, self.scope.get("query_string", b""), self._route.kind)
        return pool, head, self.body

    def error_chunk(self, error: Exception) -> ReplyChunk:
        if self.first and isinstance(error, RequestError):
            return ReplyChunk.of_error(error)._replace(body=_error_record(error, self.first.content_type))
        return self.refusal(error, self._route.path)

    async def client_left(self) -> bool:
        return bool((await self._receive())["type"] == "http.disconnect")

    def _find_pool(self) -> Pool:
        registry, given = self._registry, self.scope.get("path_params", {})
        if self._route.kind != "invocations" and self._route.path != "/score":
            return registry.find(given["model_name"], given.get("model_version"))
        if len(registry.pools) == 1:  # a SageMaker endpoint may have any name
            return registry.pools[0]
        endpoint = given["model_name"] if self._route.path == ENDPOINT else None
        return registry.find(self.headers.get("x-amzn-sagemaker-target-model", endpoint))


def _error_record(error: RequestError, content_type: str) -> bytes:
    """The last record of a stream whose worker has failed, if the format has a place for an error."""
    record = error.to_json(error="{message}")
    if content_type.startswith("text/event-stream"):
        return b"event: error\ndata: %s\n\n" % record
    return record + b"\n" if _JSON_LINES.match(content_type) else b""
