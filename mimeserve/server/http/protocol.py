"""uvicorn's fast HTTP/1.1, with two changes to how a request's body is read."""

import io

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from ..workers.logs import log_request

_LARGE_CHUNK, _MOST_GATHERED = 2**15, 2**23


class Gathering(HttpToolsProtocol):
    """Hands over a large body whole, where uvicorn would pause at each chunk and copy it twice more."""

    _gathered: io.BytesIO | None = None

    def on_body(self, body: bytes) -> None:
        if self.cycle.response_complete:  # it was refused, and its body is dropped
            return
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
        self._hand_over()
        super().on_message_complete()

    def on_response_complete(self) -> None:
        if self.cycle.response_complete:  # else the reply was to an earlier request
            self._gathered = None
        super().on_response_complete()

    def _hand_over(self) -> None:
        if self._gathered is not None:
            body, self._gathered = self._gathered.getvalue(), None
            # Adding to empty bytes copies nothing, unlike adding to uvicorn's bytearray.
            self.cycle.body = bytes(self.cycle.body)  # type: ignore[assignment]
            super().on_body(body)

    def _has(self, header: bytes) -> bool:
        return any(name == header for name, _ in self.headers)


class Protocol(Gathering):
    """uvicorn loses the body of a request that offers an upgrade, as Java's do. It is read again without."""

    def data_received(self, data: bytes) -> None:
        self._unset_keepalive_if_required()
        while data:
            try:
                self.parser.feed_data(data)
                return
            except httptools.HttpParserError:
                log_request(400)
                self.send_400_response("Invalid HTTP request received.")
                return
            except httptools.HttpParserUpgrade as upgrade:
                data = self._head() + data[upgrade.args[0] :] if self._has(b"upgrade") else b""

    def on_headers_complete(self) -> None:
        if not (self.parser.should_upgrade() and self._has(b"upgrade")):
            super().on_headers_complete()

    def on_message_complete(self) -> None:
        if not (self.parser.should_upgrade() and self._has(b"upgrade")):
            super().on_message_complete()

    def _head(self) -> bytes:
        start = b"%s %s HTTP/%s" % (
            self.parser.get_method(),
            self.url,
            self.parser.get_http_version().encode(),
        )
        headers = [b"%s: %s" % header for header in self.headers if header[0] != b"upgrade"]
        return b"\r\n".join([start, *headers, b"", b""])
