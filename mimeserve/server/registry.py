"""The models of one server: their names, their versions, and which version is the default."""

import asyncio
import re
from collections.abc import Iterable

from ..handler.common.errors import LoadError
from ..serializers.errors import RequestError, quote
from .workers.pool import Pool


class ModelRegistry:
    """It holds a pool for each version of each model."""

    def __init__(self, pools: Iterable[Pool]) -> None:
        self.pools = sorted(pools, key=_name_and_version)

    async def load(self) -> None:
        """Returns once each model has loaded or failed."""
        for pool in self.pools:
            pool.start()
        for pool in self.pools:
            await pool.load_finished.wait()

    async def stop(self, seconds: float | None) -> None:
        await asyncio.gather(*(pool.stop(seconds) for pool in self.pools))

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(pool.folder.name for pool in self.pools))

    @property
    def failure(self) -> LoadError | None:
        """The error to report if every model has failed to load."""
        if not all(pool.failure for pool in self.pools):
            return None
        if len(self.pools) == 1:
            return self.pools[0].failure
        return LoadError("; ".join(f"{pool.source}: {pool.failure}" for pool in self.pools))

    def versions(self, name: str | None) -> list[Pool]:
        """A model's versions, lowest first. A server's only model also answers to `model` and to no name."""
        if name in (None, "model") and len(self.names) == 1:
            return self.pools
        found = [pool for pool in self.pools if pool.folder.name == name]
        if found := found or [pool for pool in self.pools if pool.source == name]:
            return found
        problem = f"there is no model {quote(name)}" if name else "name a model, as in /predictions/NAME"
        raise _unknown(problem, self.names)

    def find(self, name: str | None, version: str | None = None) -> Pool:
        """The default version is the highest that has not failed to load."""
        pools = self.versions(name)
        if version is None:
            return next((pool for pool in reversed(pools) if not pool.failure), pools[-1])
        for wanted in (version, f"{version}.0"):
            for pool in pools:
                if pool.folder.version == wanted:
                    return pool
        raise _unknown(f"there is no version {quote(version)}", [pool.folder.version for pool in pools])


def _name_and_version(pool: Pool) -> tuple[str, list[int]]:
    return pool.folder.name, [int(number) for number in re.findall(r"\d+", pool.folder.version)]


def _unknown(problem: str, known: list[str]) -> RequestError:
    message = f"{problem}: this server has {', '.join(map(repr, known))}"
    return RequestError(message, 404, type="model.unknown")
