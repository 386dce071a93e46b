"""The models of one server: their names, their versions, and which version is the default."""

import asyncio
import os
from collections.abc import Callable, Coroutine, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from ..archives.sources import archive_stem
from ..handler.common.errors import LoadError, log
from ..handler.config.folder import Folder
from ..serializers.errors import RequestError
from .capacity import is_exhaustion
from .config import ServerConfig
from .naming import ExactNaming, Naming, PlainNaming, version_order
from .registration import Registration
from .store import ModelStore, StoredModel
from .workers.handles import NewWorker
from .workers.limits import UnsupportedError
from .workers.pool import Pool

_Result = TypeVar("_Result")
_SNAPSHOT_KEYS = ("batchSize", "maxBatchDelay", "responseTimeout", "startupTimeout")


class ModelRegistry:
    """It holds a pool for each version of each model. As on TorchServe, the first is the default."""

    def __init__(
        self, config: ServerConfig, new_worker: NewWorker, at_start: Sequence[Registration] = ()
    ) -> None:
        """It unpacks the models of `at_start`, and `load` starts them."""
        self._config, self._new_worker, self._store = config, new_worker, ModelStore(config)
        self.pools: list[Pool] = []
        self.at_start: list[Pool] = []
        self.listeners: list[Callable[[], None]] = []
        """Each is called after the start and after every change."""
        self._stored: dict[Pool, StoredModel] = {}
        self._unopened: dict[str, LoadError] = {}
        self._tasks: set[asyncio.Task[Any]] = set()
        self._is_lone = len(at_start) == 1 and not config.store and not config.replaces_torchserve
        for registration in at_start:
            self._add_at_start(registration)
        self.has_started = False
        self.lone_name = self.names[0] if len(self.names) == 1 else None
        """The only model that the server was started with, which a request need not name."""
        self._naming: Naming = ExactNaming(self.lone_name) if config.replaces_torchserve else PlainNaming()

    async def load(self) -> None:
        """Returns once each model has loaded or failed."""
        for pool in self.at_start:
            pool.start()
        for pool in self.at_start:
            await pool.load_finished.wait()
        self.has_started = True
        self._changed()

    async def stop(self, seconds: float | None) -> None:
        await asyncio.gather(*(pool.stop(seconds) for pool in self._stored))
        for stored in self._stored.values():
            stored.temporary.close()

    @property
    def names(self) -> list[str]:
        return sorted({pool.folder.name for pool in self.pools})

    @property
    def failures(self) -> dict[str, LoadError]:
        """Why each model that the server was started with is not served."""
        return self._unopened | {pool.source: pool.failure for pool in self.at_start if pool.failure}

    @property
    def failure(self) -> LoadError | None:
        """The error that ends the server: every model has failed, and no other can be registered."""
        if self._config.management or not self.at_start or not all(pool.failure for pool in self.pools):
            return None
        if len(self.pools) == 1:
            return self.pools[0].failure
        return LoadError("; ".join(f"{pool.source}: {pool.failure}" for pool in self.pools))

    def versions(self, name: str | None) -> list[Pool]:
        """A model's versions, lowest first."""
        return sorted(self._naming.versions(self.pools, name), key=version_order)

    def find(self, name: str | None, version: str | None = None) -> Pool:
        return self._naming.choose(self._naming.versions(self.pools, name), version)

    def snapshot(self) -> dict[str, dict[str, dict[str, Any]]]:
        """The `models` of TorchServe's `model_snapshot`."""
        models: dict[str, dict[str, dict[str, Any]]] = {}
        for pool in self.pools:
            stored, versions = self._stored[pool], models.setdefault(pool.folder.name, {})
            versions[pool.folder.version] = {
                "defaultVersion": not versions,
                "marName": stored.location,
                "runtimeType": "python",
                "minWorkers": pool.min_workers,
                "maxWorkers": pool.max_workers,
                **{key: value for key, value in stored.settings.items() if key in _SNAPSHOT_KEYS},
                **({"handler": stored.handler} if stored.handler else {}),
            }
        return models

    async def register(self, registration: Registration) -> tuple[Pool, "asyncio.Future[None]"]:
        """The new version, and its loading. If that fails, nothing is left of the version."""
        return await self._finish(self._register(registration))

    async def unregister(self, pool: Pool) -> None:
        """It takes no more requests, and answers those that it has."""
        versions = self._naming.versions(self.pools, pool.folder.name)
        if pool is versions[0] and len(versions) > 1:
            message = f"Cannot remove default version for model {pool.folder.name}"
            raise RequestError(message, 403, type="model.default_version")
        await self._finish(self._remove(pool, self._config.unregister_seconds))

    async def discard(self, pool: Pool) -> None:
        """End a version at once, if it is still there."""
        await self._finish(self._remove(pool, 0))

    def scale(self, pool: Pool, least: int, most: int) -> "asyncio.Future[bool]":
        """The result says whether the new workers have loaded."""
        scaled = self._finish(pool.scale(least, most, self._config.unregister_seconds))
        self._changed()
        return scaled

    async def set_default(self, pool: Pool) -> None:
        """A version that is loading gets no traffic until it is ready."""
        await pool.load_finished.wait()
        if pool.failure or pool not in self.pools:
            raise _workers_failed(pool)
        self.pools = [pool, *(each for each in self.pools if each is not pool)]
        self._changed()

    def _add_at_start(self, registration: Registration) -> None:
        stored = StoredModel(registration.url, registration.handler, registration.settings)
        is_plain = not self._config.replaces_torchserve
        source = Path(os.path.normpath(Path.cwd() / registration.url)).name if is_plain else stored.shown_url
        try:
            pool = self._open(registration, stored, source, is_at_start=True)
            if is_plain and self._has(pool):
                taken = f"another archive is version {pool.folder.version} of {pool.folder.name!r} too"
                log.warning("mimeserve: %s: %s, so it is served under its file's name", source, taken)
                pool.folder = replace(pool.folder, manifest=pool.folder.manifest | {"modelName": source})
            self._check_new(pool)
        except (LoadError, RequestError) as error:
            stored.remove()
            if isinstance(error, UnsupportedError) or (self._is_lone and not stored.is_open):
                raise
            self._unopened[source] = failure = LoadError(
                f"cannot load the model: {error}" if stored.is_open else str(error)
            )
            if not is_plain:
                return
            # It stays listed, so that its clients get a 503 and not a 404.
            pool = Pool(
                Folder(Path(source), {"modelName": archive_stem(Path(source))}), source, self._new_worker
            )
            pool.failure = failure
        self.pools.insert(0 if registration.is_default else len(self.pools), pool)
        self.at_start.append(pool)
        self._stored[pool] = stored

    def _open(self, asked: Registration, stored: StoredModel, source: str, is_at_start: bool) -> Pool:
        folder, config = self._store.open(stored, is_trusted=is_at_start), self._config
        if not self._is_lone:
            folder = replace(
                folder, manifest={"modelName": archive_stem(stored.origin.absolute())} | folder.manifest
            )
        folder, settings = asked.settle(folder, config, is_at_start)
        pool = Pool(folder, source, self._new_worker, settings, stored.packages)
        pool.waits_for_load = config.replaces_torchserve
        return pool

    def _has(self, new: Pool) -> bool:
        wanted = new.folder.name, new.folder.version
        return any((pool.folder.name, pool.folder.version) == wanted for pool in self.pools)

    def _check_new(self, pool: Pool) -> None:
        if self._has(pool):
            message = (
                f"Model version {pool.folder.version} is already registered for model {pool.folder.name}"
            )
            raise RequestError(message, 409, type="model.exists")

    async def _register(self, registration: Registration) -> tuple[Pool, "asyncio.Future[None]"]:
        stored = StoredModel(registration.url, registration.handler, registration.settings)
        try:
            pool = await asyncio.to_thread(self._open, registration, stored, stored.shown_url, False)
            self._check_new(pool)
        except BaseException:
            stored.remove()
            raise
        self.pools = [*self.pools, pool]
        self._stored[pool] = stored
        pool.start()
        return pool, self._finish(self._keep_if_loaded(pool))

    async def _keep_if_loaded(self, pool: Pool) -> None:
        await pool.load_finished.wait()
        if pool.failure:
            await self._remove(pool, self._config.unregister_seconds)
        if pool not in self.pools:
            raise _workers_failed(pool)
        self._changed()

    async def _remove(self, pool: Pool, seconds: float) -> None:
        if pool in self.pools:
            self.pools = [each for each in self.pools if each is not pool]
            self._changed()
            await pool.stop(seconds)
            await asyncio.to_thread(self._stored.pop(pool).remove)

    def _finish(self, work: Coroutine[Any, Any, _Result]) -> "asyncio.Future[_Result]":
        """A change is carried through even if its client leaves, or never waits for it."""
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)
        shielded = asyncio.shield(task)
        shielded.add_done_callback(lambda done: done.cancelled() or done.exception())
        return shielded

    def _changed(self) -> None:
        for listener in self.listeners:
            listener()


def _workers_failed(pool: Pool) -> RequestError:
    message = f"Failed to start workers for model {pool.folder.name} version: {pool.folder.version}"
    return RequestError(message, 507 if is_exhaustion(pool.failure) else 500, type="server.load_failed")
