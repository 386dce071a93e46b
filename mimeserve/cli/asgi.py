"""Starting the ASGI server on a model, or on a store of them."""

import os
import socket
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from ..archives.sources import archive_stem, open_model
from ..archives.stores import archives_in_store
from ..handler.common.errors import LoadError, log
from ..handler.config.environment import whole_number
from ..handler.config.folder import Folder
from ..server.http.server import serving
from ..server.metrics import Metrics
from ..server.registry import ModelRegistry
from ..server.workers.handles import SHARED_FOLDER, ProcessHandle, WorkerHandle
from ..server.workers.logs import LogConfig
from ..server.workers.pool import Pool


@contextmanager
def start(
    path: Path, sock: socket.socket, workers: int | None, logs: LogConfig
) -> Iterator[tuple[ModelRegistry, Callable[[], None]]]:
    """Enter once each model has loaded or failed, with what waits for a signal."""
    logs.start()
    with ExitStack() as stack:
        shared = os.environ.get(SHARED_FOLDER)
        shared = shared or stack.enter_context(tempfile.TemporaryDirectory(prefix="mimeserve-metrics-"))
        link = partial(ProcessHandle, shared, logs)
        pools: list[Pool] = []
        for archive in archives_in_store(path):
            pools.append(_stored(archive, pools, stack, link, workers))
        if not pools:
            folder = Folder.at(stack.enter_context(open_model(path)))
            pools.append(Pool(folder, path.resolve().name, link, workers or _count_workers(folder)))
        registry = ModelRegistry(pools)
        yield registry, stack.enter_context(serving(registry, Metrics(shared), sock, logs.requests))


def _stored(
    archive: Path, others: list[Pool], stack: ExitStack, link: Callable[[], WorkerHandle], workers: int | None
) -> Pool:
    """An archive that cannot be opened is a model that has failed, and the others are served."""
    folder = Folder(archive, {"modelName": archive_stem(archive)})
    try:
        found = Folder.at(stack.enter_context(open_model(archive)))
        folder = Folder(found.path, folder.manifest | found.manifest)
        if any((each.folder.name, each.folder.version) == (folder.name, folder.version) for each in others):
            taken = f"another archive is version {folder.version} of {folder.name!r} too"
            log.warning("mimeserve: %s: %s, so it is served under its file's name", archive.name, taken)
            folder = Folder(found.path, folder.manifest | {"modelName": archive.name})
        return Pool(folder, archive.name, link, workers or _count_workers(folder))
    except LoadError as error:
        failed = Pool(folder, archive.name, link, 0)
        failed.failure = error
        return failed


def _count_workers(folder: Folder) -> int:
    default = whole_number(os.environ, "SAGEMAKER_MODEL_SERVER_WORKERS", 1)
    return max(whole_number(folder.config(), "minWorkers", default), 1)
