"""A quicker way for TorchServe's worker to read its socket.

Its own makes a system call for each field, and grows a large body piece by piece in a `bytearray`, which
would then be copied to `bytes`.
"""

import socket
import sys
from functools import lru_cache
from typing import Any, BinaryIO

from ts.protocol import otf_message_handler

from ...errors import log
from ...transport import numbered

_stock_read_request = otf_message_handler._retrieve_request


def buffer_reads() -> None:
    """From now on the worker hands over `bytes`, so call this only if no user code sees its rows."""
    otf_message_handler._retrieve_buffer = _read


def keep_repeated_fields() -> None:
    """Of several files under one name, the worker would hand over only the last."""
    otf_message_handler._retrieve_request = _read_request


def _read_request(connection: socket.socket) -> dict[str, Any] | None:
    request: dict[str, Any] | None = _stock_read_request(connection)
    names: set[str] = set()
    for number, field in enumerate(request["parameters"] if request else (), 1):
        field["name"] = numbered(field["name"], number, names)
        names.add(field["name"])
    return request


def _read(connection: socket.socket, length: int) -> bytes:
    data = _reader(connection).read(length) if length > 0 else b""
    if len(data) < length:
        log.info("mimeserve: TorchServe's front end has disconnected")
        sys.exit(0)
    return data


@lru_cache(maxsize=1)
def _reader(connection: socket.socket) -> BinaryIO:
    return connection.makefile("rb")
