"""A model as an ASGI application, to run under any ASGI server or to mount in another application."""

import asyncio
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from pathlib import Path
from threading import Event, Thread

from .server.config import ServerConfig
from .server.http.app import App
from .server.metrics import Metrics
from .server.registration import Registration
from .server.registry import ModelRegistry
from .server.workers.handles import ThreadHandle
from .server.workers.logs import LogConfig

__all__ = ["ModelApp", "create_app"]


class ModelApp(App):
    """It starts to load at once, since lifespan events do not reach a mounted application."""

    def __init__(self, model: str | Path, *, log_requests: bool = False) -> None:
        config = ServerConfig(workers=1, logs=LogConfig(requests=log_requests))
        super().__init__(
            ModelRegistry(config, ThreadHandle, [Registration(str(model))]), Metrics(config), config
        )
        self._load_finished = Event()
        self._closing: Future[None] = Future()
        # The queue has an event loop of its own, since requests may come on any number of others.
        self._thread = Thread(target=asyncio.run, args=(self._run(),), name="mimeserve", daemon=True)
        self._thread.start()

    def wait(self, timeout: float | None = None) -> bool:
        """Whether the model became ready within `timeout` seconds. Raises `LoadError` if it cannot load."""
        is_ready = self._load_finished.wait(timeout)
        if self._registry.failure:
            raise self._registry.failure
        return is_ready

    def close(self) -> None:
        """Answer what is waiting, unload the model's modules, and remove an unpacked archive."""
        with suppress(InvalidStateError):  # it was closed before
            self._closing.set_result(None)
        self._thread.join()

    async def _run(self) -> None:
        await self._registry.load()
        self._load_finished.set()
        await asyncio.wrap_future(self._closing)
        await self._registry.stop(None)


def create_app(model: str | Path, *, log_requests: bool = False) -> ModelApp:
    """Serve `model`: a model folder, a lone model file, a .mar or a .tar.gz."""
    return ModelApp(model, log_requests=log_requests)
