"""What a script imports, from its source and without running it."""

import ast
from collections.abc import Sequence
from pathlib import Path


def nodes_of(path: Path) -> list[ast.AST]:
    """Every node of the file's syntax tree, or none if it does not parse."""
    try:
        return list(ast.walk(ast.parse(path.read_bytes())))
    except (SyntaxError, ValueError):
        return []


def imported_by(path: Path) -> set[str]:
    """The top-level packages that the file itself names."""
    nodes = nodes_of(path)
    modules = [node.module or "" for node in nodes if isinstance(node, ast.ImportFrom)]
    modules += [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    return {module.partition(".")[0] for module in modules}


def imported_through(path: Path, folders: Sequence[Path]) -> set[str]:
    """As `imported_by`, and also what the modules that it finds in `folders` import."""
    return set().union(*map(imported_by, own_sources(path, folders))) - {"", "mimeserve"}


def own_sources(path: Path, folders: Sequence[Path]) -> list[Path]:
    """The script's files, and those in `folders` that they import."""
    found: set[str] = set()
    files = [*path.parent.rglob("*.py")] if path.stem == "__init__" else [path]
    for file in files:
        for name in imported_by(file) - found - {"", "mimeserve"}:
            found.add(name)
            for folder in folders:
                files += [*folder.glob(f"{name}.py"), *folder.glob(f"{name}/**/*.py")]
    return files
