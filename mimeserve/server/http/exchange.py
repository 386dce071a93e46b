"""One HTTP request and its reply, as ASGI's events and as a line in the log."""

import json
from collections.abc import Iterator
from typing import Protocol
from urllib.parse import parse_qsl

from starlette.types import Receive, Scope, Send

from ...handler.common.errors import blame
from ...serializers.errors import RequestError, unreadable
from ...serializers.limits import Limits, too_large
from ..budget import SMALL_BYTES, Share
from ..management import stock_error
from ..metrics import Served
from ..workers.jobs import TINY_BYTES
from ..workers.logs import caller_id, ensure_request_id, log_request, trace_id
from ..workers.messages import ReplyChunk

_NO_BODY = (204, 304)
_SLICE_BYTES, _TAIL_BYTES = 2**20, 16


class Client(Protocol):
    """What our own server's connection offers beyond ASGI."""

    is_stopping: bool

    @property
    def is_behind(self) -> bool:
        """Whether bytes wait to be sent, or the connection has closed."""

    def hold_head(self) -> None:
        """Send the head of the current reply in one write with the first piece of its body."""

    async def flush(self) -> bool:
        """Wait until the system has taken all that was written, and say whether the connection is open."""


class Exchange:
    needs_room = False
    """Whether it is refused, before its body is read, while the server's memory is full."""

    def __init__(self, scope: Scope, receive: Receive, send: Send, is_stock: bool = False) -> None:
        """With `is_stock`, a refusal has TorchServe's name for its type."""
        self._is_stock = is_stock
        self.scope, self._receive, self._send = scope, receive, send
        self.share: Share = scope["mimeserve_share"]
        self._client: Client | None = scope.get("mimeserve_client")
        self.headers = read_headers(scope)
        self.body_bytes: int | None = None
        self.first: ReplyChunk | None = None
        """The chunk that began the reply."""

    @property
    def is_stopping(self) -> bool:
        return self._client is not None and self._client.is_stopping

    async def read_body(self, limits: Limits) -> bytes:
        """Stops at the limit, whether the length was announced or not."""
        if self.needs_room:
            self.share.admit()
        announced = self.headers.get("content-length", "").lstrip("0")
        if announced.isdecimal() and len(announced) < 30:
            limits.check("body_bytes", int(announced))
        chunks, size = [], 0
        while True:
            event = await self._receive()
            if event["type"] == "http.disconnect":
                # If the connection has refused the request, that is what the client got.
                left = unreadable("body.incomplete", "the client left before the end of the body")
                raise self.scope.get("mimeserve_refusal", left)
            chunks.append(event.get("body", b""))
            size += len(chunks[-1])
            if size > limits.body_bytes:
                raise too_large("body_bytes", limits.body_bytes)
            if size > TINY_BYTES:
                self.share.hold_body(size)
            if not event.get("more_body"):
                self.body_bytes = size
                return b"".join(chunks)

    async def write(self, chunk: ReplyChunk) -> None:
        """Raises `RequestError` if a reply that began well is cut off."""
        is_first, client = self.first is None, self._client
        self.first = self.first or chunk
        if client and client.is_behind:
            await self._flush()
        if is_first:
            head = [(name.lower().encode(), value.strip().encode()) for name, value in chunk.headers.items()]
            if chunk.status not in _NO_BODY:
                head += [(b"content-type", chunk.content_type.encode())] if chunk.content_type else []
                head += [(b"content-length", b"%d" % len(chunk.body))] if chunk.is_last else []
            if client and len(chunk.body) <= SMALL_BYTES and self.scope["method"] != "HEAD":
                client.hold_head()
            await self._send({"type": "http.response.start", "status": chunk.status, "headers": head})
        # A stream that fails without saying so is left open. The server then drops the connection, so the
        # client cannot take the reply for a whole one.
        is_end = chunk.is_last and (is_first or bool(chunk.body) or not chunk.error_type)
        body = b"" if self.first.status in _NO_BODY else chunk.body
        if len(body) > SMALL_BYTES:
            for piece in _slices(memoryview(body) if client else body):
                await self._send({"type": "http.response.body", "body": piece, "more_body": True})
                await self._flush()
            body = body[-_TAIL_BYTES:]
        await self._send({"type": "http.response.body", "body": body, "more_body": not is_end})

    def refusal(self, error: Exception, place: str) -> ReplyChunk:
        request_id, path = ensure_request_id(self.headers), self.scope["path"]
        # KServe's and Triton's clients read the field `error`.
        extra = {"error": "{message}"} if "/v2/" in path or "/v1/models/" in path else {}
        reply = ReplyChunk.of_error(blamed := blame(error, place, request_id), **extra)
        if self._is_stock:
            reply = reply._replace(body=json.dumps(json.loads(reply.body) | stock_error(blamed)).encode())
        return reply._replace(headers={**reply.headers, "x-request-id": request_id})

    async def _flush(self) -> None:
        if self._client and not await self._client.flush() and self.first and self.first.status < 400:
            raise RequestError("the client did not take the whole reply", 499, type="request.abandoned")


def _slices(body: bytes | memoryview) -> Iterator[bytes | memoryview]:
    """All but the tail, without which a client cannot finish and leave before we know that it has.

    The last slice is short too, since TLS shows that one write is held up only at the next.
    """
    most = len(body) - 2 * _TAIL_BYTES
    for start in range(0, most, _SLICE_BYTES):
        yield body[start : min(start + _SLICE_BYTES, most)]
    yield body[most:-_TAIL_BYTES]


def json_reply(value: object, status: int = 200) -> ReplyChunk:
    """None gives an empty body."""
    if value is None:
        return ReplyChunk(status, "", b"")
    return ReplyChunk(status, "application/json", json.dumps(value, default=str).encode())


def read_query(scope: Scope) -> dict[str, str]:
    return dict(parse_qsl(scope.get("query_string", b"").decode(errors="replace")))


def read_headers(scope: Scope) -> dict[str, str]:
    """A header that is repeated with another value becomes a comma-separated list."""
    headers: dict[str, str] = {}
    for raw_name, raw_value in scope["headers"]:
        name, value = raw_name.decode("latin-1").lower(), raw_value.decode("latin-1")
        if headers.setdefault(name, value) != value:
            headers[name] += f", {value}"
    return headers


def log_reply(
    scope: Scope,
    headers: dict[str, str],
    reply: ReplyChunk,
    body_bytes: int | None = None,
    streamed_bytes: int | None = None,
    served: Served | None = None,
) -> None:
    """One line for a request. It omits the query and an error's message, which may hold the input."""
    if scope.get("mimeserve_has_logged"):  # the connection refused it while its body was being read
        return
    scope["mimeserve_has_logged"] = True
    log_request(
        reply.status,
        id=reply.headers.get("x-request-id") or caller_id(headers),
        trace_id=trace_id(headers),
        method=scope.get("method"),
        path=scope.get("path"),
        model=served.name if served else None,
        model_version=served.version if served else None,
        error=reply.error_type,
        content_type=headers.get("content-type"),
        accept=headers.get("accept"),
        reply_type=reply.content_type,
        request_bytes=body_bytes,
        reply_bytes=len(reply.body) if streamed_bytes is None else streamed_bytes,
        **{f"{stage}_ms": round(seconds * 1000, 3) for stage, seconds in reply.seconds.items()},
    )
