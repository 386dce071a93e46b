"""Runs uvicorn, gRPC and the queues on one event loop. Each model runs in processes of its own.

A prediction that hangs may hold the GIL, so only another process can time it, answer /ping and replace it.
This one imports neither the model nor NumPy.
"""

import asyncio
import logging
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from typing import Any

import uvicorn

from ...handler.common.errors import LoadError
from ...handler.common.stopping import GRACE_SECONDS
from ..api.routes import Role
from ..auth import Tokens
from ..budget import Budget
from ..config import Cors, ServerConfig
from ..management import Management
from ..metrics import Metrics
from ..multi_model import MultiModelManagement
from ..registry import ModelRegistry
from .app import App
from .connection import Connection
from .listeners import bind


class Server(uvicorn.Server):
    urls: dict[Role, str]
    """Each HTTP address with its real port, once the server runs."""

    def __init__(self, registry: ModelRegistry, metrics: Metrics, config: ServerConfig) -> None:
        self._registry, self._metrics, self._config = registry, metrics, config
        management = MultiModelManagement if config.is_multi_model else Management
        self._management, self._budget = management(registry, config), Budget(registry)
        self._has_loaded, self._deadline = False, 0.0
        self._error: Exception | None = None
        self._grpc: Any = None
        super().__init__(self._options(None))  # it serves nothing: `startup` makes each listener's own

    @property
    def url(self) -> str:
        return self.urls["inference"]

    @contextmanager
    def running(self) -> Iterator["Server"]:
        """Serve in a thread. The block begins once each model has loaded or failed."""
        # The addresses come first, so that a second server fails before it replaces the first one's keys.
        with bind(self._config) as listeners, closing(Tokens(self._config)) as tokens:
            self.urls = {role: listener.url for listener in listeners for role in listener.roles}
            self._listeners, self._tokens = listeners, tokens
            # Once glibc has freed a block this large, it reuses the memory of smaller ones. Until then,
            # each body is given fresh pages, which takes longer than receiving it.
            bytes(2**24)
            self._thread = threading.Thread(target=self._run, name="mimeserve-http")
            self._thread.start()
            try:
                while self._thread.is_alive() and not self._has_loaded:
                    time.sleep(0.01)
                if error := self._error or self._registry.failure:
                    raise error
                yield self
            finally:
                self._deadline, self.should_exit = time.monotonic() + GRACE_SECONDS, True
                self._thread.join()
                self._metrics.close()

    def wait(self) -> None:
        """Until the server ends. It polls, since a blocked main thread can miss a signal."""
        while self._thread.is_alive():
            time.sleep(0.2)
        if self._error:
            raise self._error

    async def serve(self, sockets: list[socket.socket] | None = None) -> None:
        self._grpc = await self._start_grpc()
        loading = asyncio.create_task(self._load())
        try:
            await super().serve()
        finally:
            loading.cancel()
            # After the last reply, the models may take the rest of the grace period to unload.
            await self._registry.stop(max(self._deadline - time.monotonic(), 0) + 2)

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        """uvicorn would give every socket the same application and the same TLS context."""
        await super().startup([])
        loop = asyncio.get_running_loop()
        for roles, sock, tls, _ in self._listeners:
            app = App(
                self._registry,
                self._metrics,
                self._config,
                roles,
                self._tokens,
                self._management,
                self._budget,
            )
            options = self._options(app)
            options.load()
            connect = partial(
                Connection, options, self.server_state, {}, budget=self._budget, metrics=self._metrics
            )
            self.servers.append(
                await loop.create_server(connect, sock=sock, ssl=tls, backlog=options.backlog)
            )

    async def on_tick(self, counter: int) -> bool:
        self._metrics.flush()
        if counter % 10 == 0:  # a model that is scaled up from no workers loads after the registry's change
            self._budget.follow_models()
        return await super().on_tick(counter)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        others = [self._grpc.stop(GRACE_SECONDS)] if self._grpc else []
        await asyncio.gather(super().shutdown([each.socket for each in self._listeners]), *others)
        if overdue := self.server_state.tasks:  # uvicorn has cancelled them, and each now answers with a 503
            await asyncio.wait(overdue, timeout=0.5)
        for connection in list(self.server_state.connections):
            if isinstance(connection, Connection) and connection.is_behind:
                connection.transport.abort()

    def _options(self, app: Any) -> uvicorn.Config:
        return uvicorn.Config(
            app,
            interface="asgi3",
            lifespan="off",
            ws="none",
            log_config=None,
            log_level=max(logging.WARNING, logging.root.level),
            access_log=False,
            proxy_headers=False,
            server_header=False,
            headers=_cors_headers(self._config.cors),
            timeout_keep_alive=75,  # longer than a load balancer keeps an idle connection
            timeout_graceful_shutdown=GRACE_SECONDS,
        )

    def _run(self) -> None:
        try:
            self.run()
        except Exception as error:
            self._error = error

    async def _start_grpc(self) -> Any:
        if not (self._config.grpc_inference or self._config.grpc_management):
            return None
        try:
            from ..grpc.server import start
        except ImportError as error:
            raise LoadError(f"gRPC needs mimeserve[grpc]: {error}") from None
        return await start(
            self._registry, self._management, self._tokens, self._metrics, self._config, self._budget
        )

    async def _load(self) -> None:
        try:
            await self._registry.load()
        except Exception as error:
            self._error = error
        self._has_loaded = True


def _cors_headers(cors: Cors | None) -> list[tuple[str, str]]:
    named = cors._asdict() if cors else {}
    return [(f"access-control-allow-{name}", value) for name, value in named.items() if value]
