"""Which libraries to import for a model before its workers are forked. Nothing here runs its code."""

import re
import sys
from collections.abc import Iterator
from importlib.machinery import all_suffixes
from pathlib import Path

from ...handler.common.errors import LoadError
from ...handler.config import bundled_wheels
from ...handler.config.folder import Folder, is_own_source
from ...handler.config.imports import imported_by
from ...handler.loaders.pickle_contents import pickled_class
from ...serializers.base import is_installed

# The modules to import for each library. None of them touches CUDA, as TorchServe's base handler would.
_MODULES = {
    "torch": ("torch",),
    "torchvision": ("torchvision",),
    "transformers": ("torch", "transformers.pipelines"),
    "lightning": ("lightning",),
    "pytorch_lightning": ("pytorch_lightning",),
    "onnxruntime": ("onnxruntime",),
    "pandas": ("pandas",),
    "sklearn": ("sklearn.compose", "sklearn.ensemble", "sklearn.impute", "sklearn.pipeline"),
    "xgboost": ("xgboost",),
    "lightgbm": ("lightgbm",),
    "catboost": ("catboost",),
    "mlflow": ("mlflow.pyfunc",),
}
_BY_SUFFIX = dict.fromkeys((".pt", ".pth", ".pt2", ".ckpt", ".safetensors"), "torch") | {
    ".onnx": "onnxruntime",
    ".skops": "sklearn",
}
_COMPRESSED = (".gz", ".z", ".bz2", ".xz", ".lzma")
_BY_START = {
    "torch": re.compile(rb"\A\x80.*torch\.|\APK.{28}[^/]*/data\.pkl", re.DOTALL),
    "transformers": re.compile(rb'"transformers_version"'),
    "sklearn": re.compile(rb"\A\x80.*sklearn\.|mlflow\.sklearn", re.DOTALL),
    "xgboost": re.compile(rb"\A\x80.*xgboost\.|\A\{.{0,12}learner", re.DOTALL),
    "lightgbm": re.compile(rb"\A\x80.*lightgbm\.|\Atree\s+version=", re.DOTALL),
    "catboost": re.compile(rb"\A\x80.*catboost\.|\ACBM1", re.DOTALL),
    "mlflow": re.compile(rb"loader_module: mlflow\.(?!sklearn|pytorch)"),
}
_START_BYTES, _MOST_FILES = 2**16, 200
_CHANGES_IMPORTS = re.compile(
    rb"\benviron\b(?!\.get\b|\[[^]]*\](?!\s*\+?=[^=]))|\b(putenv|load_dotenv|pip3?|chdir)\b"
    rb"|\bsys\.path\b(?!\.append\b)"
)


def libraries_of(folder: Folder) -> tuple[str, ...] | None:
    """The modules to import, or None if the folder could change how one of them is imported.

    A library that is missed here costs only time and memory, since the worker then imports it.
    """
    try:
        own = _own_modules(folder)
    except LoadError:  # the worker's own load reports it
        return None
    if (folder.path / bundled_wheels.INDEX).is_file() or any(map(is_installed, own)):
        return None
    sources = [file for file in folder.path.rglob("*.py") if is_own_source(file, folder.path)]
    if any(_CHANGES_IMPORTS.search(file.read_bytes()) for file in sources):
        return None
    needed = {"torch"} if folder.handler else set()
    needed.update(*map(imported_by, sources), *map(_needed_to_read, _model_files(folder.path)))
    wanted = (modules for name, modules in _MODULES.items() if name in needed and is_installed(name))
    return tuple(dict.fromkeys(module for modules in wanted for module in modules))


def _own_modules(folder: Folder) -> set[str]:
    """Those that would be imported in place of an installed package of the same name."""
    entries = (entry for path in folder.import_paths for entry in path.iterdir())
    modules = (
        entry.name.partition(".")[0]
        for entry in entries
        if entry.name.endswith(tuple(all_suffixes())) or (entry / "__init__.py").is_file()
    )
    return set(modules) - {"", "mimeserve", *sys.stdlib_module_names}


def _model_files(root: Path) -> list[Path]:
    files = (path for pattern in ("*", "*/*") for path in root.glob(pattern))
    return [path for path in files if path.suffix != ".py" and path.is_file()][:_MOST_FILES]


def _needed_to_read(path: Path) -> Iterator[str]:
    if path.suffix in _BY_SUFFIX:
        yield _BY_SUFFIX[path.suffix]
        return
    if path.suffix in _COMPRESSED:
        yield pickled_class(path).partition(".")[0]
    with path.open("rb") as file:
        start = file.read(_START_BYTES)
    yield from (name for name, mark in _BY_START.items() if mark.search(start))
