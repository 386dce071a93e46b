"""Where a model folder defines its classes and functions. Nothing is imported here."""

import ast
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType

from ..config.folder import Folder, is_own_source
from ..config.imports import nodes_of

Definition = ast.ClassDef | ast.FunctionDef


def own_modules(folder: Folder) -> list[ModuleType]:
    """Those of the user's files that have been imported."""
    return [module for module in list(sys.modules.values()) if is_own(module, folder)]


def is_own(module: object, folder: Folder) -> bool:
    file = vars(module).get("__file__") if issubclass(type(module), ModuleType) else None
    if not (isinstance(file, str) and file.startswith(root := f"{folder.path}{os.sep}")):
        return False
    return "site-packages" not in file.removeprefix(root) and is_own_source(Path(file), folder.path)


def defines(module: ModuleType, name: str) -> bool:
    found = vars(module).get(name)
    return callable(found) and getattr(found, "__module__", "") == module.__name__


def files_defining(folder: Folder, is_wanted: Callable[[Definition], bool]) -> list[Path]:
    """The files on the folder's import paths that have such a definition at their top level."""
    files = (file for path in folder.import_paths for file in sorted(path.glob("[!.]*.py")))
    return [
        file
        for file in files
        if is_own_source(file, folder.path)
        and any(isinstance(each, Definition) and is_wanted(each) for each in _statements(file))
    ]


def other_subclasses(folder: Folder, kinds: list[type]) -> Iterator[tuple[str, str]]:
    """The module and name of each class in the user's files that extends one of `kinds`, and is not one."""
    names = {kind.__name__ for kind in kinds}
    known = {(sys.modules[kind.__module__].__file__, kind.__name__) for kind in kinds}
    for file in sorted(folder.path.rglob("*.py")):
        parts = file.relative_to(folder.path).with_suffix("").parts
        is_skipped = any(part.startswith(".") or part == "site-packages" for part in parts)
        nodes = nodes_of(file) if not is_skipped and is_own_source(file, folder.path) else []
        bases = names | {each.asname for each in nodes if isinstance(each, ast.alias) and each.name in names}
        for node in (each for each in nodes if isinstance(each, ast.ClassDef)):
            extends = any(ast.unparse(base).rpartition(".")[2] in bases for base in node.bases)
            if extends and (str(file), node.name) not in known:
                yield ".".join(parts).removeprefix("code."), node.name


def may_train(file: Path) -> bool:
    """Whether it does more than define things, with no test of `__name__` to keep an import from that."""
    statements = _statements(file)
    if any(isinstance(each, ast.If) and "__name__" in ast.unparse(each.test) for each in statements):
        return False
    return any(map(_acts, statements))


def _acts(node: ast.AST) -> bool:
    if isinstance(node, ast.Expr):
        return isinstance(node.value, ast.Call)
    if isinstance(node, (ast.If, ast.Try)):
        return any(map(_acts, ast.iter_child_nodes(node)))
    return isinstance(node, (ast.For, ast.While, ast.With))


def _statements(file: Path) -> list[ast.stmt]:
    return next((node.body for node in nodes_of(file) if isinstance(node, ast.Module)), [])
