"""Runs uvicorn and the queues in this process. Each model runs in processes of its own.

A prediction that hangs may hold the GIL, so only another process can time it, answer /ping and replace it.
This one imports neither the model nor NumPy.
"""

import asyncio
import logging
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import uvicorn

from ...handler.common.stopping import GRACE_SECONDS
from ..config import ServerConfig
from ..metrics import Metrics
from ..registry import ModelRegistry
from .app import App
from .connection import Connection, Uploads


class Server(uvicorn.Server):
    def __init__(self, registry: ModelRegistry, metrics: Metrics, config: ServerConfig) -> None:
        self._registry, self._uploads = registry, Uploads()
        options = uvicorn.Config(
            App(registry, metrics, config),
            lifespan="off",
            http=partial(Connection, uploads=self._uploads),  # type: ignore[arg-type]
            ws="none",
            log_config=None,
            log_level=max(logging.WARNING, logging.root.level),
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=75,  # longer than a load balancer keeps an idle connection
            timeout_graceful_shutdown=GRACE_SECONDS,
        )
        super().__init__(options)
        self._has_loaded, self._deadline = False, 0.0

    @contextmanager
    def running(self, sock: socket.socket) -> Iterator["Server"]:
        """Serve in a thread. The block begins once each model has loaded or failed."""
        # A reply is two writes, and the second must not wait for the client's acknowledgement.
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        # Once glibc has freed a block this large, it reuses the memory of smaller ones. Until then, each
        # body is given fresh pages, which takes longer than receiving it.
        bytes(2**24)
        self._thread = threading.Thread(target=self.run, args=([sock],), name="mimeserve-http")
        self._thread.start()
        try:
            while self._thread.is_alive() and not self._has_loaded:
                time.sleep(0.01)
            if self._registry.failure:
                raise self._registry.failure
            yield self
        finally:
            self._deadline, self.should_exit = time.monotonic() + GRACE_SECONDS, True
            self._thread.join()

    def wait(self) -> None:
        """Until the server ends. It polls, since a blocked main thread can miss a signal."""
        while self._thread.is_alive():
            time.sleep(0.2)

    async def serve(self, sockets: list[socket.socket] | None = None) -> None:
        loading = asyncio.create_task(self._load())
        try:
            await super().serve(sockets)
        finally:
            loading.cancel()
            # After the last reply, the models may take the rest of the grace period to unload.
            await self._registry.stop(max(self._deadline - time.monotonic(), 0) + 2)

    async def _load(self) -> None:
        await self._registry.load()
        self._uploads.follow([pool.loaded.settings for pool in self._registry.pools if pool.loaded])
        self._has_loaded = True
