"""Keeps the modules and formats of models in one process apart.

Python has one `sys.modules`, and every model folder may have its own `inference` and `utils`. So there is one
import lock, and the model that holds it has its modules in place. A load takes it, and so does each request
to a folder that has code.
"""

import collections.abc
import importlib
import importlib.util
import sys
import threading
import traceback
from contextvars import Token
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import ClassVar

from ...serializers.base import is_installed
from ...serializers.formats.catalog import active
from ...serializers.registries import Registry
from ..common.errors import LoadError, loading
from ..config.bundled_wheels import use_bundled_wheels
from ..config.environment import export_default
from ..config.folder import Folder
from . import definitions, main_module
from .own_files import watch_user_code
from .xgboost_container.finder import stand_in_for_container

_OUR_PACKAGE = __name__.partition(".")[0]
_TOOLKITS = ("sagemaker_inference", "sagemaker_containers", "sagemaker_huggingface_inference_toolkit")
_import_lock = threading.RLock()
_entered: list[tuple["ImportScope", Token[Registry]]] = []


class ImportScope:
    """One model's import paths, its modules and its formats.

    A `with` block holds the import lock, and may be nested. The modules stay in place after it, until another
    model needs the lock.
    """

    current: ClassVar["ImportScope | None"] = None

    def __init__(self, folder: Folder, formats: Registry) -> None:
        paths = folder.import_paths
        self._find = partial(_find_definition, folder)
        self.paths, self.formats = paths, formats
        self._paths = [str(path) for path in paths]
        self._names = {entry.name.partition(".")[0] for path in paths for entry in path.iterdir()}
        self._names.discard(_OUR_PACKAGE)
        self._modules: dict[str, ModuleType] = {}

    def __enter__(self) -> None:
        _import_lock.acquire()
        _entered.append((self, active.set(self.formats)))
        self._put_in_place()
        main_module.push(self._find)

    def __exit__(self, *_: object) -> None:
        main_module.pop()
        active.reset(_entered.pop()[1])
        if _entered:  # one model's code has called another, so restore the caller's modules
            _entered[-1][0]._put_in_place()
        _import_lock.release()

    def close(self) -> None:
        """Take the model's modules and paths out of the process."""
        with _import_lock:
            if ImportScope.current is self:
                self._put_away()
                ImportScope.current = None

    def _put_in_place(self) -> None:
        if ImportScope.current is not self:
            if ImportScope.current is not None:
                ImportScope.current._put_away()
            sys.path[:0] = self._paths
            sys.modules.update(self._modules)
            importlib.invalidate_caches()
            ImportScope.current = self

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


def open_scope(folder: Folder, is_shared: bool = False) -> ImportScope:
    """A folder's scope. It is shared with the host if that has imported the folder's script already."""
    use_bundled_wheels(folder.path)
    stand_in_for_container()
    if is_installed("transformers"):  # its pipelines open paths, and may open only the script's own
        watch_user_code(_entered_paths)
    paths, current, formats = folder.import_paths, ImportScope.current, active.get()
    if is_shared and current and current.formats is formats and paths in ([], current.paths):
        return current
    return ImportScope(folder, formats if is_shared else formats.copy())


def _entered_paths() -> list[Path]:
    return next((scope.paths for scope, _ in _entered[-1:]), [])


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


def _find_definition(folder: Folder, name: str, hosts: object, is_toolkit: bool = False) -> object:
    """What a pickle means by `__main__.name`: the script's class or function, or else the folder's one."""
    home = sys.modules.get(getattr(hosts, "__module__", ""))
    if definitions.is_own(home, folder) and any(each is hosts for each in vars(home).values()):
        return hosts  # the script has put it there
    script = sys.modules.get((folder.environment.program or "inference").removesuffix(".py"))
    # A toolkit may run a copy of the script, away from the folder.
    if script and (is_toolkit or folder.program()) and callable(found := vars(script).get(name)):
        return found
    modules = {Path(str(each.__file__)): each for each in definitions.own_modules(folder)}
    entry = folder.score_script or (folder.handler.file(folder.path) if folder.handler else None)
    if entry in modules and callable(found := vars(modules[entry]).get(name)):
        return found
    imported = [file for file, module in modules.items() if definitions.defines(module, name)]
    files = sorted({*imported, *definitions.files_defining(folder, lambda each: each.name == name)})
    if len(files) == 1 and imported:
        return vars(modules[files[0]])[name]
    if len(files) == 1 and not definitions.may_train(files[0]):
        return vars(import_file(files[0])).get(name)
    if files and hosts is None:
        problem = (
            "which is in several files" if files[1:] else "whose file may start the training if imported"
        )
        raise LoadError(
            f"the model needs {name} of the script that saved it, {problem}: "
            f"{', '.join(file.name for file in files)}. Define or import it in code/inference.py"
        )
    return hosts


def serve_toolkits_script(model_dir: Path) -> None:
    """If a toolkit is importing a script, it will call that `model_fn` outside any scope of ours."""
    callers = (frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(sys._getframe()))
    if not _entered and any(str(name).startswith(_TOOLKITS) for name in callers):
        main_module.push(partial(_find_definition, Folder(model_dir, {}), is_toolkit=True))


def prepare_old_packages(program: Path) -> None:
    """Let a script import `sagemaker_containers`, which needs `collections.Mapping` and pure protobuf."""
    if b"sagemaker_containers" in program.read_bytes():
        vars(collections).setdefault("Mapping", collections.abc.Mapping)
        export_default("PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION", "python")
