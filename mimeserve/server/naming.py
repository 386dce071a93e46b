"""Which model and version a request's name means. Each way of starting the server has one rule."""

import re
from typing import Protocol

from ..serializers.errors import RequestError, quote
from .workers.pool import Pool


class Naming(Protocol):
    def versions(self, pools: list[Pool], name: str | None) -> list[Pool]:
        """Those of `pools` that the name means, in the same order."""

    def choose(self, versions: list[Pool], version: str | None) -> Pool: ...


class PlainNaming:
    """For `serve MODEL`. A model also answers to its file's name, and the only model to `model` or none."""

    def versions(self, pools: list[Pool], name: str | None) -> list[Pool]:
        if found := [pool for pool in pools if pool.folder.name == name]:
            return found
        names = sorted({pool.folder.name for pool in pools})
        if name in (None, "model") and len(names) == 1:
            return pools
        if found := [pool for pool in pools if pool.source == name]:
            return found
        problem = f"there is no model {quote(name)}" if name else "name a model, as in /predictions/NAME"
        raise _unknown(problem, names)

    def choose(self, versions: list[Pool], version: str | None) -> Pool:
        if version is None and len(versions) == 1:
            return versions[0]
        if version is None:  # nothing can set a default, so it is the highest that has loaded
            return max(versions, key=lambda pool: (not pool.failure, bool(pool.loaded), version_order(pool)))
        for wanted in (version, f"{version}.0"):
            for pool in versions:
                if pool.folder.version == wanted:
                    return pool
        known = [pool.folder.version for pool in sorted(versions, key=version_order)]
        raise _unknown(f"there is no version {quote(version)}", known)


class ExactNaming:
    """TorchServe's rule. A name has no alias, and the first version is the default."""

    def __init__(self, lone_name: str | None) -> None:
        """A request that names no model gets `lone_name`."""
        self._lone_name = lone_name

    def versions(self, pools: list[Pool], name: str | None) -> list[Pool]:
        if (name := self._lone_name if name is None else name) is None:
            raise RequestError("Parameter model_name is required.", 400, type="request.bad_parameter")
        if found := [pool for pool in pools if pool.folder.name == name]:
            return found
        raise RequestError(f"Model not found: {name}", 404, type="model.unknown")

    def choose(self, versions: list[Pool], version: str | None) -> Pool:
        for pool in versions:
            if version in (None, pool.folder.version):
                return pool
        message = f"Model version: {version} does not exist for model: {versions[0].folder.name}"
        raise RequestError(message, 404, type="model.unknown_version")


def version_order(pool: Pool) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", pool.folder.version)]


def _unknown(problem: str, known: list[str]) -> RequestError:
    message = f"{problem}: this server has {', '.join(map(repr, known))}"
    return RequestError(message, 404, type="model.unknown")
