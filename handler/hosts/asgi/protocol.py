"""uvicorn's fast HTTP/1.1, less its loss of the body of a request that offers an upgrade."""

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol


class Protocol(HttpToolsProtocol):
    """Java's HttpClient offers HTTP/2 by default. The request is read again without the offer."""

    def data_received(self, data: bytes) -> None:
        self._unset_keepalive_if_required()
        while data:
            try:
                self.parser.feed_data(data)
                return
            except httptools.HttpParserError:
                self.send_400_response("Invalid HTTP request received.")
                return
            except httptools.HttpParserUpgrade as upgrade:
                data = self._head() + data[upgrade.args[0] :] if self._offers_upgrade() else b""

    def on_headers_complete(self) -> None:
        if not (self.parser.should_upgrade() and self._offers_upgrade()):
            super().on_headers_complete()

    def on_message_complete(self) -> None:
        if not (self.parser.should_upgrade() and self._offers_upgrade()):
            super().on_message_complete()

    def _offers_upgrade(self) -> bool:
        return any(name == b"upgrade" for name, _ in self.headers)

    def _head(self) -> bytes:
        start = b"%s %s HTTP/%s" % (
            self.parser.get_method(),
            self.url,
            self.parser.get_http_version().encode(),
        )
        headers = [b"%s: %s" % header for header in self.headers if header[0] != b"upgrade"]
        return b"\r\n".join([start, *headers, b"", b""])
