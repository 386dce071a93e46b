"""The two ends of a socket to a worker. It carries pickled messages, each with a body that is not pickled."""

import asyncio
import pickle
import socket
import struct
from collections.abc import Callable
from contextlib import suppress
from typing import Any

_LENGTHS = struct.Struct("!QQ")
"""A frame starts with the length of its message and the length of its body."""
_FIRST_BUFFER_BYTES, _BUFFER_BYTES = 2**14, 2**23
_SEPARATE_WRITE_BYTES = 2**18


def socket_pair() -> tuple[socket.socket, socket.socket]:
    pair = socket.socketpair()
    for end in pair:
        with suppress(OSError):  # some systems refuse a size this large
            end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _BUFFER_BYTES)
    return pair


class AsyncChannel(asyncio.BufferedProtocol):
    """The event loop's end. It reads into one buffer and copies a body once, where streams copy it thrice."""

    _transport: asyncio.Transport

    def __init__(self, sock: socket.socket) -> None:
        self._socket = sock
        self._buffer, self._filled = memoryview(bytearray(_FIRST_BUFFER_BYTES)), 0
        self._received: asyncio.Queue[tuple[Any, bytes] | None] = asyncio.Queue()
        self._deliver: Callable[[Any, bytes], None] = lambda *received: self._received.put_nowait(received)

    @classmethod
    async def over(cls, sock: socket.socket) -> "AsyncChannel":
        channel = cls(sock)
        channel._transport, _ = await asyncio.get_running_loop().create_connection(lambda: channel, sock=sock)
        return channel

    def send(self, message: object, body: bytes = b"") -> None:
        for data in _frame(message, body):
            if not self._transport.is_closing():
                self._transport.write(data)

    async def receive(self) -> tuple[Any, bytes]:
        """Raises `EOFError` once either end has closed."""
        if (received := await self._received.get()) is None:
            self._received.put_nowait(None)
            raise EOFError
        return received

    async def listen(self, listener: Callable[[Any, bytes], None]) -> None:
        """Until either end closes, call `listener` with each message, which is faster than waking a task."""
        self._deliver = listener
        await self._received.get()

    def close(self) -> None:
        self._transport.abort()

    def hang_up(self) -> None:
        """Close once what has been sent so far is read, even if a process still holds the other end."""
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RD)

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._buffer[self._filled :]

    def buffer_updated(self, nbytes: int) -> None:
        self._filled += nbytes
        while self._filled >= _LENGTHS.size:
            buffer = self._buffer
            message_length, body_length = _LENGTHS.unpack_from(buffer)
            body_start = _LENGTHS.size + message_length
            end = body_start + body_length
            if end > self._filled:
                if end > len(buffer):
                    self._buffer = memoryview(bytearray(end))
                    self._buffer[: self._filled] = buffer[: self._filled]
                return
            message, body = pickle.loads(buffer[_LENGTHS.size : body_start]), bytes(buffer[body_start:end])
            self._filled -= end
            if end > _BUFFER_BYTES:  # free a buffer that grew for this one frame
                self._buffer = memoryview(bytearray(_FIRST_BUFFER_BYTES))
            self._buffer[: self._filled] = buffer[end : end + self._filled]
            self._deliver(message, body)

    def connection_lost(self, exc: Exception | None) -> None:
        self._received.put_nowait(None)


class BlockingChannel:
    """The worker's end. Once the other end has closed, it raises `OSError`."""

    def __init__(self, sock: socket.socket) -> None:
        sock.setblocking(True)  # else an application's default timeout would end an idle worker
        self._socket, self._file = sock, sock.makefile("rb")

    def send(self, message: object, body: bytes = b"") -> None:
        for data in _frame(message, body):
            self._socket.sendall(data)

    def receive(self) -> tuple[Any, bytes]:
        message_length, body_length = _LENGTHS.unpack(self._read(_LENGTHS.size))
        return pickle.loads(self._read(message_length)), self._read(body_length)

    def close(self) -> None:
        self._file.close()
        self._socket.close()

    def _read(self, length: int) -> bytes:
        if len(data := self._file.read(length)) < length:
            raise ConnectionResetError
        return data


def _frame(message: object, body: bytes) -> list[bytes]:
    """The writes for one message. A long body gets its own, so that it is not copied."""
    pickled = pickle.dumps(message)
    head = _LENGTHS.pack(len(pickled), len(body)) + pickled
    return [head + body] if len(body) < _SEPARATE_WRITE_BYTES else [head, body]
