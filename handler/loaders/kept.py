"""What was read before a fork, for the loaders in the forked workers to take. See `ahead`.

Only the reading is kept. Each worker still makes every choice and check, with its own settings and hooks.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

_Result = TypeVar("_Result")

# A pickle that names anything else may run the user's code. cloudpickle and dill hold it by value.
_LIBRARIES = {
    *("builtins", "__builtin__", "copyreg", "copy_reg", "_codecs", "collections", "datetime", "decimal"),
    *("argparse", "pathlib", "functools", "operator", "_operator", "re", "zoneinfo", "pytz", "dateutil"),
    *("numpy", "scipy", "pandas", "pyarrow", "joblib", "sklearn", "_loss", "statsmodels", "patsy"),
    *("xgboost", "lightgbm", "catboost", "torch", "torchvision", "transformers", "tokenizers"),
}
_EVALUATORS = {"eval", "exec", "__import__"}


class Stop(BaseException):
    """Ends a load that only reads ahead. It is no `Exception`, so that no library handles it."""


@dataclass(frozen=True)
class _Kept:
    result: Any
    files: object
    torch_settings: object
    classes: dict[tuple[str, str], type]
    """The classes in the modules that it was made from, which a script may replace with others."""


_kept: dict[object, _Kept] = {}
_modules: set[str] | None = None
"""While reading ahead: the modules that a pickle has named."""


def read(reader: Callable[..., _Result], path: Path, *arguments: Any) -> _Result:
    """`reader(path, *arguments)`, which may have been called before the fork."""
    result = take(reader, path, *arguments)
    return reader(path, *arguments) if result is None else result


def take(reader: Callable[..., _Result], path: Path, *arguments: Any) -> _Result | None:
    """What `reader` gave before the fork, if it would give the same now. It can be taken once."""
    key = (reader, path, *map(str, arguments))
    if _modules is not None:
        files = _files(path)
        result = reader(path, *arguments)
        _kept[key] = _Kept(result, files, _torch_settings(), _classes({*_modules, type(result).__module__}))
        raise Stop  # the rest of the load may change the result, and each worker will run it
    kept = _kept.pop(key, None)
    if kept is None or kept.files != _files(path):
        return None
    if kept.torch_settings and kept.torch_settings != _torch_settings():
        return None
    is_same = kept.classes.items() <= _classes({module for module, _ in kept.classes}).items()
    return kept.result if is_same else None


def holds_any() -> bool:
    return bool(_kept)


@contextmanager
def reading_ahead() -> Iterator[None]:
    """A load in this block ends with its first `read` or `take`, whose result is kept."""
    global _modules
    _watch_pickles()
    _modules = set()
    try:
        with suppress(Stop):
            yield
    finally:
        _modules = None


def leave_to_workers() -> None:
    """Call this before a step that must not run ahead of a fork."""
    if _modules is not None:
        raise Stop


def will_import(module: str, name: str = "") -> None:
    """Note that a file names this class or function. Only a well-known library's is used ahead of a fork."""
    if _modules is not None:
        if module.partition(".")[0] not in _LIBRARIES or name in _EVALUATORS:
            raise Stop
        _modules.add(module)


@cache
def _watch_pickles() -> None:
    """An audit hook sees every unpickler, even those inside joblib, torch and MLflow."""
    sys.addaudithook(lambda event, names: will_import(*names) if event == "pickle.find_class" else None)


def _files(path: Path) -> dict[Path, tuple[int, ...]]:
    """What changes when the file, or any in the folder, is written or replaced."""
    files = [*path.glob("*"), *path.glob("[!.]*/**/*")] if path.is_dir() else [path]
    found = {file: file.stat() for file in files if file.suffix not in (".pyc", ".log") and file.is_file()}
    return {file: (at.st_ino, at.st_size, at.st_mtime_ns, at.st_ctime_ns) for file, at in found.items()}


def _torch_settings() -> object:
    """What a script may set as it is imported, and torch consults as it reads."""
    torch = sys.modules.get("torch")
    return torch and (torch.get_default_dtype(), torch.backends.quantized.engine, torch.empty(0).device)


def _classes(modules: set[str]) -> dict[tuple[str, str], type]:
    return {
        (module, name): each
        for module in modules & sys.modules.keys()
        for name, each in vars(sys.modules[module]).items()
        if issubclass(type(each), type)
    }
