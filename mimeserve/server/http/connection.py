"""uvicorn's HTTP/1.1 connection, with limits on what a client can make it hold and a faster large body."""

import asyncio
import io
import socket
import sys
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from typing import Any, cast

import httptools
from starlette.types import Scope
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

from ...serializers.errors import RequestError
from ..budget import Budget, NoRoomError, Share
from ..metrics import Metrics
from ..workers.jobs import TINY_BYTES
from ..workers.logs import log_request
from ..workers.messages import ReplyChunk
from .exchange import log_reply, read_headers

_LARGE_CHUNK, _MOST_GATHERED = 2**15, 2**23
_HEAD_BYTES = 2**16
_LINGER_SECONDS = 5
_BYTES_ACKED = slice(120, 128)  # in Linux's struct tcp_info


class _ReplyTransport:
    """What uvicorn writes one reply to. Each write is a system call, and wakes the client."""

    __slots__ = ("_head", "_write", "close", "holds_head", "is_closing")

    def __init__(self, transport: asyncio.Transport, close: Callable[[], None]) -> None:
        self._write, self.is_closing, self.close = transport.write, transport.is_closing, close
        self._head, self.holds_head = b"", False

    def write(self, data: bytes) -> None:
        if self.holds_head:
            self._head, self.holds_head = data, False
        elif self._head:
            head, self._head = self._head, b""
            self._write(head + data)
        else:
            self._write(data)


class Connection(HttpToolsProtocol):
    def __init__(self, *arguments: Any, budget: Budget, metrics: Metrics, **named: Any) -> None:
        super().__init__(*arguments, **named)
        self._budget, self._metrics = budget, metrics
        self._since_progress = self._body_bytes = self._drains = 0
        self._sent: object = None
        self._open: deque[tuple[RequestResponseCycle, Share]] = deque()
        """The requests whose replies have not ended, oldest first."""
        self._gathered: io.BytesIO | None = None
        self._is_refused = self._is_lost = self.is_stopping = False

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._heard_at = self.loop.time()
        self._stall_timer = self.loop.call_later(self._budget.stall_seconds, self._check_stall)

    def connection_lost(self, exc: Exception | None) -> None:
        self._stall_timer.cancel()
        self._is_lost = True
        self._disconnect()
        super().connection_lost(exc)

    def shutdown(self) -> None:
        self.is_stopping = True
        super().shutdown()

    def resume_writing(self) -> None:
        self._drains += 1
        super().resume_writing()

    @property
    def is_behind(self) -> bool:
        return self._is_lost or self.transport.is_closing() or self.transport.get_write_buffer_size() > 0

    def hold_head(self) -> None:
        if self._open:
            cast("_ReplyTransport", self._open[0][0].transport).holds_head = True

    async def flush(self) -> bool:
        if self._is_open and self.transport.get_write_buffer_size():
            self.transport.set_write_buffer_limits(1, 0)
            await self.flow.drain()
            if self._is_open:
                self.transport.set_write_buffer_limits()
        if not self._is_open:
            self._disconnect()
        return self._is_open

    def data_received(self, data: bytes) -> None:
        if self._is_refused:
            return
        # The parser reports a header or a trailer only once it is whole, so count the bytes that it is fed.
        self._since_progress += len(data)
        self._parse(data)
        if self._since_progress > _HEAD_BYTES:
            self._refuse_head()

    def on_message_begin(self) -> None:
        self._heard_at = self.loop.time()
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        may_be_long, self._since_progress = self._since_progress > _HEAD_BYTES, 0
        if may_be_long and len(self._head()) > _HEAD_BYTES:
            self._refuse_head()
        if not self._is_refused and not self._offers_upgrade():
            super().on_headers_complete()
            self._share, self._body_bytes = Share(self._budget), 0
            self._open.append((self.cycle, self._share))
            scope: Any = self.scope
            scope["mimeserve_share"], scope["mimeserve_client"] = self._share, self
            # Without keep-alive, uvicorn would close at once, even in the middle of the body.
            close = self.transport.close if self.cycle.keep_alive else self._close
            self.cycle.transport = _ReplyTransport(self.transport, close)  # type: ignore[assignment]

    def on_body(self, body: bytes) -> None:
        self._since_progress, self._heard_at = 0, self.loop.time()
        if self._is_refused or self.cycle.response_complete:
            return
        self._body_bytes += len(body)
        if self._body_bytes > TINY_BYTES:
            try:
                self._share.upload(self._body_bytes, self.refuse)
            except NoRoomError as error:
                self.refuse(error.with_traceback(None))
                return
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
        self._since_progress = 0
        if not self._is_refused and not self._offers_upgrade():
            if self._body_bytes > TINY_BYTES:
                self._share.end_upload()
            self._hand_over()
            super().on_message_complete()

    def on_response_complete(self) -> None:
        self._heard_at = self.loop.time()
        if self._open:
            cycle, share = self._open.popleft()
            share.close()
            cycle.body = bytearray()  # a refused request's, which would stay until the next one
        if not self._open:
            self._gathered = None
        super().on_response_complete()

    def refuse(self, error: RequestError) -> None:
        """Answer for the application, and close."""
        self._gathered = None
        if self._is_refused or self.transport.is_closing():
            return
        self._is_refused = True
        if self._is_answering or (self.cycle and self.cycle.more_body and self.cycle.response_started):
            self._disconnect()
            self.transport.close()
            return
        scope = cast("Scope", self.scope or {"headers": []})  # there is none until a first byte has come
        log_reply(scope, read_headers(scope), ReplyChunk.of_error(error))
        if self.cycle and not self.cycle.response_complete:
            self.cycle.scope["mimeserve_refusal"] = error  # type: ignore[typeddict-unknown-key]
            self._disconnect()
        else:  # the application never sees this request
            self._metrics.count_reply(error.status)
        body, retry = error.to_json(), "retry-after: 1\r\n" if error.status == 503 else ""
        head = f"HTTP/1.1 {error.status} {HTTPStatus(error.status).phrase}\r\nconnection: close\r\n{retry}"
        head += f"content-type: application/json\r\ncontent-length: {len(body)}\r\n\r\n"
        self.transport.write(head.encode() + body)
        self._linger()

    def _close(self) -> None:
        if self.cycle.more_body and self._is_open:
            self._linger()
        else:
            self.transport.close()

    def _linger(self) -> None:
        """Drop what the client sends for a while, since a close in the middle of it would lose the reply."""
        self._is_refused = True
        if self.transport.can_write_eof():  # TLS cannot
            self.transport.write_eof()
        self.flow.resume_reading()
        self.loop.call_later(_LINGER_SECONDS, self.transport.close)

    @property
    def _is_open(self) -> bool:
        return not (self._is_lost or self.transport.is_closing())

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

    def _disconnect(self) -> None:
        """End every open request. uvicorn would tell only the latest of several that are pipelined."""
        self._gathered = None
        while self._open:
            cycle, share = self._open.pop()
            share.close()
            cycle.disconnected, cycle.body = True, bytearray()
            cycle.message_event.set()

    def _bytes_acked(self) -> bytes:
        """Where the system tells it, this shows a slow reader's progress long before our buffer does."""
        if sys.platform == "linux":
            with suppress(OSError, AttributeError):  # it is no TCP socket, or it has closed
                sock = self.transport.get_extra_info("socket")
                return bytes(sock.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 128)[_BYTES_ACKED])
        return b""

    def _check_stall(self) -> None:
        seconds, unsent = self._budget.stall_seconds, self.transport.get_write_buffer_size()
        wait = self._heard_at + seconds - self.loop.time()
        sent = (unsent, self._drains, self._bytes_acked()) if unsent else None
        if sent and sent == self._sent:  # the client has stopped reading
            self.transport.abort()
        elif unsent or self._is_answering or self.timeout_keep_alive_task:
            wait = seconds
        elif wait <= 0:
            message = f"the request stalled for {seconds} seconds (the setting max_stall_seconds)"
            self.refuse(RequestError(message, 408, type="limit.stall_seconds"))
        self._sent = sent
        self._stall_timer = self.loop.call_later(wait if wait > 0 else seconds, self._check_stall)
