"""An HTTP client that costs little, since it shares the cores with the servers."""

import re
import socket
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache
from typing import Any, NamedTuple

from benchmarks import workload
from benchmarks.timing import Contestant, Results, take_turns

LOOPBACK = "127.0.0.1"
TIMEOUT = 60
_LENGTH = re.compile(rb"\r\ncontent-length: *(\d+)", re.IGNORECASE)


class Endpoint(NamedTuple):
    port: int
    path: str
    speaks_v2: bool = False
    predicts: bool = True

    def request(self, array: Any, content_type: str = workload.JSON, accept: str = workload.JSON) -> bytes:
        body = workload.write_v2(array) if self.speaks_v2 else workload.write(array, content_type)
        return self.post(body, content_type, accept)

    def post(self, body: bytes, content_type: str, accept: str) -> bytes:
        """Head and body together, so that they leave in one write."""
        head = f"POST {self.path} HTTP/1.1\r\nHost: {LOOPBACK}\r\nContent-Length: {len(body)}\r\n"
        return f"{head}Content-Type: {content_type}\r\nAccept: {accept}\r\n\r\n".encode() + body

    def checker(self, array: Any, accept: str = workload.JSON, net: Any = None) -> Callable[[Any], None]:
        """Checks a reply to `array`, from `net` or the usual model. The same bytes are checked once."""

        @cache
        def check(body: bytes) -> None:
            if self.predicts:
                values = workload.read_v2(body) if self.speaks_v2 else workload.read(body, accept)
                workload.check(values, array, self.path, net)

        return lambda body: check(bytes(body))


class Connection:
    """Kept alive. A reply's body is a view of a buffer that the next reply overwrites."""

    def __init__(self, port: int, capacity: int = 2**22) -> None:
        self.socket = socket.create_connection((LOOPBACK, port), TIMEOUT)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._buffer, self._filled = bytearray(capacity), 0
        self._view = memoryview(self._buffer)

    def __enter__(self) -> "Connection":
        return self

    def __exit__(self, *_: object) -> None:
        self.socket.close()

    def exchange(self, request: bytes) -> memoryview:
        self.socket.sendall(request)
        while (body := self.receive()) is None:
            pass
        return body

    def receive(self) -> memoryview | None:
        """Read once, and return the body if it is now whole. Any status but 200 raises."""
        count = self.socket.recv_into(self._view[self._filled :])
        if not count:
            raise ConnectionError("the server hung up, or its reply does not fit the buffer")
        self._filled += count
        head_end = self._buffer.find(b"\r\n\r\n", 0, self._filled)
        if head_end < 0:
            return None
        length = _LENGTH.search(self._buffer, 0, head_end)
        if not length or not self._buffer.startswith(b"HTTP/1.1 200"):
            raise ConnectionError(f"expected a 200 with a length: {self._buffer[: self._filled][:1000]!r}")
        if self._filled < head_end + 4 + int(length[1]):
            return None
        body, self._filled = self._view[head_end + 4 : self._filled], 0
        return body


def latencies(
    endpoints: dict[str, Endpoint], rows: int, content_type: str, accept: str, rounds: int
) -> Results:
    """Each endpoint's seconds, with one request under way at a time."""
    array = workload.floats(rows)
    requests = {name: endpoint.request(array, content_type, accept) for name, endpoint in endpoints.items()}
    with ExitStack() as stack:

        def contestant(name: str) -> Contestant:
            connection = stack.enter_context(Connection(endpoints[name].port))
            check = endpoints[name].checker(array, accept)
            return Contestant(lambda: connection.exchange(requests[name]), check)

        return take_turns({name: contestant(name) for name in endpoints}, rounds)
