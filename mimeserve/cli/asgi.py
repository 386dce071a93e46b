"""Starting the ASGI server on a model, or on a store of them."""

import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from ..archives.sources import archive_stem, archives_in_store, open_model
from ..handler.common.errors import LoadError, log
from ..handler.config.folder import Folder
from ..server.config import METRICS_FOLDER, ServerConfig
from ..server.http.server import Server
from ..server.metrics import Metrics
from ..server.registry import ModelRegistry
from ..server.workers.handles import ProcessHandle
from ..server.workers.pool import Pool
from .ports import listen, url_of


def run(path: Path, config: ServerConfig, announce: Callable[[str, Path, str], None]) -> None:
    """Once the models have loaded, `announce` gets the server's URL, a model's folder and its route."""
    with listen(config.host, config.port) as sock, ExitStack() as stack:
        config.logs.start()
        shared = config.metrics_folder
        shared = shared or stack.enter_context(tempfile.TemporaryDirectory(prefix="mimeserve-metrics-"))
        variables = {**config.environment.variables, METRICS_FOLDER: shared}
        new_pool = partial(Pool, new_worker=partial(ProcessHandle, variables, config.logs, shared))
        pools: list[Pool] = []
        for archive in archives_in_store(path):
            folder = Folder(archive, {"modelName": archive_stem(archive)})
            try:
                opened = Folder.at(stack.enter_context(open_model(archive)))
                folder = _named_apart(Folder(opened.path, folder.manifest | opened.manifest), archive, pools)
                pools.append(new_pool(folder, archive.name, size=config.workers or 1))
            except LoadError as error:  # the other archives are still served
                pools.append(new_pool(folder, archive.name, size=0))
                pools[-1].failure = error
        if not pools:
            folder = Folder.at(stack.enter_context(open_model(path)))
            pools.append(new_pool(folder, path.resolve().name, size=config.workers or 1))
        registry = ModelRegistry(pools)
        server = stack.enter_context(Server(registry, Metrics(config, shared), config).running(sock))
        for pool in registry.pools:
            if pool.failure:
                print(f"{pool.source} is not served: {pool.failure}", file=sys.stderr, flush=True)
        shown = next(pool.folder for pool in registry.pools if not pool.failure)
        route = f"/predictions/{shown.name}/{shown.version}" if len(pools) > 1 else "/invocations"
        announce(url_of(config.host, sock.getsockname()[1]), shown.path, route)
        server.wait()


def _named_apart(folder: Folder, archive: Path, others: list[Pool]) -> Folder:
    if all((each.folder.name, each.folder.version) != (folder.name, folder.version) for each in others):
        return folder
    taken = f"another archive is version {folder.version} of {folder.name!r} too"
    log.warning("mimeserve: %s: %s, so it is served under its file's name", archive.name, taken)
    return Folder(folder.path, folder.manifest | {"modelName": archive.name})
