"""Starting our own server on a model, or on a store of them."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from ..archives.sources import archives_in_store
from ..archives.temporary import temporary_folder
from ..handler.common.errors import LoadError
from ..server import multi_model
from ..server.config import ServerConfig
from ..server.http.server import Server
from ..server.metrics import Metrics
from ..server.registration import Registration, process_workers
from ..server.registry import ModelRegistry
from ..server.snapshots import Snapshots
from ..server.store import without_credentials


def run(path: Path, config: ServerConfig, announce: Callable[[str, Path, str], None]) -> None:
    """Once the models have loaded, `announce` gets the server's URL, a model's folder and its route."""
    if config.environment.is_multi_model:
        _run_empty(multi_model.configure(config, path))
        return
    if names := [each.name for each in archives_in_store(path)]:
        config = replace(config, store=path.absolute())
    models = [Registration(url) for url in names or [str(path.absolute())]]
    with running(models, config) as (server, registry):
        shown = next(pool.folder for pool in registry.pools if not pool.failure)
        route = f"/predictions/{shown.name}/{shown.version}" if len(models) > 1 else "/invocations"
        announce(server.url, shown.path, route)
        server.wait()


def _run_empty(config: ServerConfig) -> None:
    with running([], config) as (server, _):
        usage = f"POST /models loads a folder under {config.store}, given its model_name and url."
        print(f"ready on {server.url}\n{usage}\nStop with Ctrl-C.", flush=True)
        server.wait()


@contextmanager
def running(
    models: Sequence[Registration], config: ServerConfig, snapshots: Snapshots | None = None
) -> Iterator[tuple[Server, ModelRegistry]]:
    """The block begins once each model has loaded or failed."""
    with ExitStack() as stack:
        config.logs.start()
        scratch = stack.enter_context(temporary_folder())
        shared = config.metrics_folder or str(scratch)
        registry = ModelRegistry(config, process_workers(config, shared), models)
        for each in models:
            if each.is_default and (failure := registry.failures.get(without_credentials(each.url))):
                # Another version would answer for it.
                raise LoadError(f"cannot restore the default version: {failure}")
        if snapshots:
            registry.listeners.append(snapshots.listener(registry.snapshot, is_whole=not registry.failures))
            stack.callback(snapshots.close)
        server = stack.enter_context(Server(registry, Metrics(config, shared), config).running())
        for url, failure in registry.failures.items():
            print(f"{url} is not served: {failure}", file=sys.stderr, flush=True)
        yield server, registry
