"""uvicorn's HTTP/1.1 connection, with limits on what a client can make it hold and a faster large body."""

import asyncio
import io
from collections.abc import Sequence
from http import HTTPStatus
from typing import Any, cast

import httptools
from starlette.types import Scope
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from ...handler.config.settings import Settings
from ...serializers.errors import RequestError
from ..metrics import Metrics
from ..workers.logs import log_request
from ..workers.messages import ReplyChunk
from .exchange import log_reply, read_headers

_LARGE_CHUNK, _MOST_GATHERED = 2**15, 2**23
_HEAD_BYTES = 2**16
_LINGER_SECONDS = 5


class Uploads:
    """Bounds the bytes of unfinished bodies, over all connections, by refusing the quietest upload."""

    def __init__(self) -> None:
        self._held: dict[Connection, int] = {}  # the one that has been quiet longest comes first
        self._total = 0
        self.follow([])

    def follow(self, models: Sequence[Settings]) -> None:
        """Take the highest limits that any of these models sets."""
        models = models or [Settings()]
        self.stall_seconds = max(each.max_stall_seconds for each in models)
        self._most = max(max(each.max_receiving_bytes, each.max_body_bytes) for each in models)

    def hold(self, connection: "Connection", size: int) -> None:
        self._total += size - self._held.pop(connection, 0)
        if size:
            self._held[connection] = size
            while self._total > self._most and len(self._held) > 1:
                message = (
                    f"uploads hold over {self._most:,} bytes (the setting max_receiving_bytes): try again"
                )
                next(iter(self._held)).refuse(RequestError(message, 503, type="server.busy"))


class Connection(HttpToolsProtocol):
    def __init__(self, *arguments: Any, uploads: Uploads, metrics: Metrics, **named: Any) -> None:
        super().__init__(*arguments, **named)
        self._uploads, self._metrics = uploads, metrics
        self._since_progress = self._body_bytes = self._unsent = 0
        self._gathered: io.BytesIO | None = None
        self._is_refused = False

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._heard_at = self.loop.time()
        self._stall_timer = self.loop.call_later(self._uploads.stall_seconds, self._check_stall)

    def connection_lost(self, exc: Exception | None) -> None:
        self._stall_timer.cancel()
        self._drop_body()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        if self._is_refused:
            return
        # The parser reports a header or a trailer only once it is whole, so count the bytes that it is fed.
        self._since_progress += len(data)
        self._parse(data)
        if self._since_progress > _HEAD_BYTES:
            self._refuse_head()
        self._uploads.hold(self, self._body_bytes)

    def on_message_begin(self) -> None:
        self._heard_at = self.loop.time()
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        may_be_long, self._since_progress = self._since_progress > _HEAD_BYTES, 0
        if may_be_long and len(self._head()) > _HEAD_BYTES:
            self._refuse_head()
        if not self._is_refused and not self._offers_upgrade():
            super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._since_progress, self._heard_at = 0, self.loop.time()
        if self._is_refused or self.cycle.response_complete:
            return
        self._body_bytes += len(body)
        # uvicorn would pause at each chunk of a large body and copy it twice more, so gather them here.
        # With no announced length, the application must see each chunk to refuse a long body early.
        if self._gathered is None and len(body) >= _LARGE_CHUNK and self._has(b"content-length"):
            self._gathered = io.BytesIO()
        if self._gathered is None:
            super().on_body(body)
            return
        self._gathered.write(body)
        if self._gathered.tell() >= _MOST_GATHERED:
            self._hand_over()

    def on_message_complete(self) -> None:
        self._since_progress = self._body_bytes = 0
        if not self._is_refused and not self._offers_upgrade():
            self._hand_over()
            super().on_message_complete()

    def on_response_complete(self) -> None:
        self._heard_at = self.loop.time()
        if self.cycle.response_complete:  # otherwise the reply was to an earlier request
            self._drop_body()
        super().on_response_complete()

    def refuse(self, error: RequestError) -> None:
        """Answer for the application. Reading goes on for a while, as an early close would lose the reply."""
        self._drop_body()
        if self._is_refused or self.transport.is_closing():
            return
        self._is_refused = True
        if self._is_answering or (self.cycle and self.cycle.more_body and self.cycle.response_started):
            self.transport.close()
            return
        scope = cast("Scope", self.scope or {"headers": []})  # there is none until a first byte has come
        log_reply(scope, read_headers(scope), ReplyChunk.of_error(error))
        if self.cycle and not self.cycle.response_complete:
            self.cycle.scope["mimeserve_refusal"] = error  # type: ignore[typeddict-unknown-key]
            self.cycle.disconnected = True
            self.cycle.message_event.set()
        else:  # the application never sees this request
            self._metrics.count_reply(error.status)
        body, retry = error.to_json(), "retry-after: 1\r\n" if error.status == 503 else ""
        head = f"HTTP/1.1 {error.status} {HTTPStatus(error.status).phrase}\r\nconnection: close\r\n{retry}"
        head += f"content-type: application/json\r\ncontent-length: {len(body)}\r\n\r\n"
        self.transport.write(head.encode() + body)
        if self.transport.can_write_eof():  # TLS cannot
            self.transport.write_eof()
        self.flow.resume_reading()
        self.loop.call_later(_LINGER_SECONDS, self.transport.close)

    @property
    def _is_answering(self) -> bool:
        """Whether the client waits for the server, and not the other way round."""
        cycle = self.cycle
        return bool(self.pipeline or (cycle and not cycle.more_body and not cycle.response_complete))

    def _parse(self, data: bytes) -> None:
        """uvicorn loses the body of a request that offers an upgrade, as Java's do, so drop the offer."""
        self._unset_keepalive_if_required()
        while data:
            try:
                self.parser.feed_data(data)
                return
            except httptools.HttpParserError:
                log_request(400)
                self._metrics.count_reply(400)
                self.send_400_response("Invalid HTTP request received.")
                return
            except httptools.HttpParserUpgrade as upgrade:
                data = self._head() + data[upgrade.args[0] :] if self._has(b"upgrade") else b""

    def _offers_upgrade(self) -> bool:
        return self.parser.should_upgrade() and self._has(b"upgrade")

    def _has(self, header: bytes) -> bool:
        return any(name == header for name, _ in self.headers)

    def _head(self) -> bytes:
        """The request line and the headers, less `Upgrade`."""
        version = self.parser.get_http_version().encode()
        start = b"%s %s HTTP/%s" % (self.parser.get_method(), self.url, version)
        headers = [b"%s: %s" % header for header in self.headers if header[0] != b"upgrade"]
        return b"\r\n".join([start, *headers, b"", b""])

    def _hand_over(self) -> None:
        if self._gathered is not None:
            body, self._gathered = self._gathered.getvalue(), None
            # Adding to empty bytes copies nothing, unlike adding to uvicorn's bytearray.
            self.cycle.body = bytes(self.cycle.body)  # type: ignore[assignment]
            super().on_body(body)

    def _refuse_head(self) -> None:
        message = f"expected at most {_HEAD_BYTES:,} bytes in the URL and the headers, found more"
        self.refuse(RequestError(message, 431, type="limit.header_bytes"))

    def _drop_body(self) -> None:
        self._gathered, self._body_bytes = None, 0
        self._uploads.hold(self, 0)

    def _check_stall(self) -> None:
        seconds, unsent = self._uploads.stall_seconds, self.transport.get_write_buffer_size()
        wait = self._heard_at + seconds - self.loop.time()
        if unsent and unsent == self._unsent:  # the client has stopped reading
            self.transport.abort()
        elif unsent or self._is_answering or self.timeout_keep_alive_task:
            wait = seconds
        elif wait <= 0:
            message = f"the request stalled for {seconds} seconds (the setting max_stall_seconds)"
            self.refuse(RequestError(message, 408, type="limit.stall_seconds"))
        self._unsent = unsent
        self._stall_timer = self.loop.call_later(wait if wait > 0 else seconds, self._check_stall)
