"""A quicker way for TorchServe's worker to read its socket.

Its own makes a system call for each field, and grows a large body piece by piece in a `bytearray`, which
would then be copied to `bytes`.
"""

import socket
import sys
from functools import lru_cache
from typing import BinaryIO

from ts.protocol import otf_message_handler

from ...common.errors import log


def buffer_reads() -> None:
    """From now on the worker hands over `bytes`, so call this only if no user code sees its rows."""
    otf_message_handler._retrieve_buffer = _read


def _read(connection: socket.socket, length: int) -> bytes:
    data = _reader(connection).read(length) if length > 0 else b""
    if len(data) < length:
        log.info("mimeserve: TorchServe's front end has disconnected")
        sys.exit(0)
    return data


@lru_cache(maxsize=1)
def _reader(connection: socket.socket) -> BinaryIO:
    return connection.makefile("rb")
