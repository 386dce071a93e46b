"""Keeps the modules and formats of models in one process apart.

Python has one `sys.modules`, and every model folder may have its own `inference` and `utils`. So there is one
import lock, and the model that holds it has its modules in place. These take it:

- every load;
- every hook, and a handler that was written for TorchServe;
- a model or a format from the folder, but only if it may import late: see `late_imports.py`.

Nothing else does, so such stages as decoding JSON or running a plain model never wait for another model.
"""

import importlib
import importlib.util
import sys
import threading
from contextvars import Token
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import ClassVar, ParamSpec, TypeVar

from ...serializers.base import is_installed
from ...serializers.formats.catalog import active
from ...serializers.registries import Registry
from ..common.errors import loading
from .late_imports import may_import_late
from .own_files import watch_user_code

_OUR_PACKAGE = __name__.partition(".")[0]
_P = ParamSpec("_P")
_T = TypeVar("_T")


class ImportScope:
    """One model's import paths, its modules and its formats.

    A `with` block, which may be nested, holds the lock. The modules stay in place after it, until another
    model's turn.
    """

    _current: ClassVar["ImportScope | None"] = None
    _lock: ClassVar[threading.RLock] = threading.RLock()

    def __init__(self, paths: list[Path]) -> None:
        self.formats = active.get().copy()
        self.paths = paths
        self._paths = [str(path) for path in paths]
        self._names = {entry.name.partition(".")[0] for path in paths for entry in path.iterdir()}
        self._names.discard(_OUR_PACKAGE)
        self._tokens: list[Token[Registry]] = []
        self._modules: dict[str, ModuleType] = {}
        if is_installed("transformers"):  # which must open no files but the script's own
            watch_user_code(ImportScope._entered_paths)

    @staticmethod
    def _entered_paths() -> list[Path]:
        current = ImportScope._current
        return current.paths if current and current._tokens else []

    @classmethod
    def shared(cls, paths: list[Path]) -> "ImportScope":
        """For code that a host or a hook has imported already: the scope in force, if there is one."""
        current = cls._current
        if current and current.formats is active.get() and list(map(str, paths)) in ([], current._paths):
            return current
        scope = cls(paths)
        scope.formats = active.get()
        return scope

    def __enter__(self) -> None:
        ImportScope._lock.acquire()
        self._tokens.append(active.set(self.formats))
        if ImportScope._current is not self:
            if ImportScope._current is not None:
                ImportScope._current._put_away()
            sys.path[:0] = self._paths
            sys.modules.update(self._modules)
            importlib.invalidate_caches()
            ImportScope._current = self

    def __exit__(self, *_: object) -> None:
        active.reset(self._tokens.pop())
        ImportScope._lock.release()

    @cached_property
    def may_import_late(self) -> bool:
        """Whether the loaded model may still look up one of its folder's modules by name."""
        modules = (self._modules | self._imported()).values()
        return may_import_late(self.paths, self._names, modules)

    def close(self) -> None:
        """Take the model's modules and paths out of the process."""
        with ImportScope._lock:
            if ImportScope._current is self:
                self._put_away()
                ImportScope._current = None

    def _put_away(self) -> None:
        self._modules = {name: sys.modules.pop(name) for name in self._imported()}
        for path in self._paths:
            if path in sys.path:
                sys.path.remove(path)

    def _imported(self) -> dict[str, ModuleType]:
        candidates = [item for item in list(sys.modules.items()) if item[0].partition(".")[0] in self._names]
        return {name: module for name, module in candidates if self._is_mine(module)}

    def _is_mine(self, module: ModuleType) -> bool:
        paths = vars(module).get("__path__", ())
        # A namespace package's own path object would search sys.modules again.
        places = [vars(module).get("__file__") or "", *getattr(paths, "_path", paths)]
        return any(Path(place).is_relative_to(path) for place in places for path in self._paths)


def import_file(path: Path) -> ModuleType:
    """Run a file of the model folder as a module, under the name that `import` would give it."""
    name = path.parent.name if path.stem == "__init__" else path.stem
    known = sys.modules.get(name)
    if known is not None and getattr(known, "__file__", None) == str(path):
        return known
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    with loading(f"importing {path}"):
        # Compiled afresh, which leaves no __pycache__ in the folder and never finds a stale one.
        exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), module.__dict__)
    return module
