"""Reading a model's file once, in the process that its workers are forked from, so that they share it."""

import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from ...serializers.base import is_installed
from ..config.environment import THREADS, Environment
from ..config.folder import Folder
from ..config.imports import nodes_of
from ..config.settings import Settings
from ..media.huggingface.locations import guard_libraries
from ..usercode import plugins
from . import kept
from .base import Deployment
from .discovery import load_model

# Code that has one of these names may load the model by itself.
_LOADING = {"model_fn", "pre_model_fn", "initialize", "_load_torchscript_model", "*"}
_CPU: Any = "cpu"  # a torch.device would import torch for models that do not need it
_JOIN_SECONDS = 5


def read_ahead(folder: Folder, threads: int) -> bool:
    """Read the model for workers that run it on the CPU with `threads` threads. None of the user's code runs.

    Returns whether anything is kept. If not, fork no worker from this process: an import may be half done.
    """
    with suppress(Exception):  # each worker's own load reports what is wrong
        if _is_ours_to_load(folder):
            settings = Settings.read(folder.config(), folder.environment, has_handler=bool(folder.handler))
            environment = Environment.of({**folder.environment.variables, THREADS: str(threads)})
            guard_libraries()
            with _leaving_no_threads(), _without_modules_of(folder), kept.reading_ahead():
                load_model(Deployment(replace(folder, environment=environment), settings, _CPU))
    return kept.holds_any()


def has_stock_handler(folder: Folder) -> bool:
    """Whether code that was written for TorchServe or Azure ML loads the model."""
    handler, file = folder.handler, folder.manifest.get("serializedFile", "")
    if folder.manifest.get("modelFile") and not file.endswith(".safetensors"):
        return True  # TorchServe's BaseHandler reads it
    return bool(folder.score_script or (handler and not handler.imports_mimeserve(folder.path)))


def _is_ours_to_load(folder: Folder) -> bool:
    if has_stock_handler(folder):
        return False
    handler, program = folder.handler, folder.program()
    scripts = [each for each in (program, handler and handler.file(folder.path)) if each]
    nodes = [node for script in scripts for node in nodes_of(script)]
    names = {getattr(node, field, None) for node in nodes for field in ("name", "asname", "id")}
    return not names & _LOADING and bool(scripts or not plugins.installed())


@contextmanager
def _leaving_no_threads() -> Iterator[None]:
    if is_installed("tqdm"):
        from tqdm import tqdm  # type: ignore[import-untyped]

        # A progress bar would start a thread, and make a lock that a killed worker could leave held for all.
        tqdm.monitor_interval = 0
        tqdm.set_lock(threading.RLock())
    before = set(threading.enumerate())
    yield
    for thread in set(threading.enumerate()) - before:  # transformers does not wait for its pool to end
        thread.join(_JOIN_SECONDS)


@contextmanager
def _without_modules_of(folder: Folder) -> Iterator[None]:
    finder, paths = _StopAtOwnModules(folder), list(sys.path)
    sys.meta_path.insert(0, finder)
    try:
        yield
    finally:
        sys.meta_path.remove(finder)
        sys.path[:] = paths  # an MLmodel may add its code


class _StopAtOwnModules:
    """Ends the reading at any import that a worker would find in the model's folder."""

    def __init__(self, folder: Folder) -> None:
        self._root, self._paths = folder.path, list(map(str, folder.import_paths))

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> None:
        spec = None if path else PathFinder.find_spec(name, [*self._paths, *sys.path])
        file = Path(spec.origin) if spec and spec.origin else None
        is_own = file and file.is_relative_to(self._root) and "site-packages" not in file.parts
        # Packaging copies cloudpickle beside the model. transformers copies a model's code to its own cache.
        if (is_own and name != "cloudpickle") or name == "transformers_modules":
            raise kept.Stop
