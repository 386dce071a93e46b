"""Which handler a folder names. Nothing here runs it, so packaging may ask too."""

import ast
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from .imports import imported_by, nodes_of

# The toolkit's handler runs a folder's hooks, as ours does.
_HOSTS = ("mimeserve", "mimeserve_handler", "sagemaker_pytorch_serving_container")


class HandlerName(NamedTuple):
    text: str
    """As a manifest has it: a file, a module or a built-in handler, perhaps with `:function`."""
    is_declared: bool = True
    """False for one that may turn out to be a helper, such as a handler.py that no manifest names."""

    @property
    def module(self) -> str:
        return self.text.partition(":")[0].removesuffix(".py").rpartition("/")[2]

    @property
    def function(self) -> str:
        return self.text.partition(":")[2]

    @property
    def is_host(self) -> bool:
        return self.module.partition(".")[0] in _HOSTS

    def file(self, folder: Path) -> Path | None:
        places = (folder / self.text.partition(":")[0], folder / f"{self.module}.py")
        return next((path for path in places if path.suffix == ".py" and path.is_file()), None)

    def imports_mimeserve(self, folder: Path) -> bool:
        return (file := self.file(folder)) is not None and "mimeserve" in imported_by(file)


def handler_name(folder: Path, manifest: Mapping[str, object]) -> HandlerName | None:
    declared = HandlerName(str(manifest.get("ownHandler") or manifest.get("handler") or "mimeserve"))
    if not declared.is_host:
        return declared
    # The host's own file only imports its entry point. A user may have put a handler in its place.
    if (file := declared.file(folder)) and any(map(_defines_handler, nodes_of(file))):
        return declared._replace(is_declared=False)
    # Importing a helper might fail or do harm, so one that cannot be a handler is left alone.
    path = folder / "handler.py"
    return HandlerName(path.name, is_declared=False) if path.is_file() and _may_be_handler(path) else None


def _defines_handler(node: ast.AST) -> bool:
    is_subclass = isinstance(node, ast.ClassDef) and bool(node.bases)
    return is_subclass or (isinstance(node, ast.FunctionDef) and node.name == "handle")


def _may_be_handler(path: Path, importers: tuple[Path, ...] = ()) -> bool:
    if not (nodes := nodes_of(path)):
        return b"handle" in path.read_bytes().lower()  # importing it will say what is wrong
    defined = {getattr(node, "asname", None) or getattr(node, "name", "") for node in nodes}
    used = {getattr(node, field, None) for node in nodes for field in ("name", "id", "attr")}
    has_base = any(name.endswith("Handler") for name in used if name)
    # `handle = open(...)` is a file and not a handler, so the results of calls do not count.
    aliases = [
        node for node in nodes if isinstance(node, ast.Assign) and not isinstance(node.value, ast.Call)
    ]
    defined |= {ast.unparse(node.targets[0]) for node in aliases if node.col_offset == 0}
    if has_base or "handle" in defined or "ts" in imported_by(path):
        return True
    chain = (*importers, path)
    stems = [chain[0].parent.joinpath(*module.split(".")) for module in _inherited_modules(nodes)]
    files = [file for stem in stems for file in (stem.with_suffix(".py"), stem / "__init__.py")]
    return any(file.is_file() and file not in chain and _may_be_handler(file, chain) for file in files)


def _inherited_modules(nodes: list[ast.AST]) -> Iterator[str]:
    """The modules from which a base class is imported, or everything with `import *`."""
    bases = [ast.unparse(base) for node in nodes if isinstance(node, ast.ClassDef) for base in node.bases]
    wanted = {"*", *bases, *(base.rpartition(".")[0] for base in bases)}
    for node in nodes:
        if isinstance(node, (ast.Import, ast.ImportFrom)):
            names = [alias.name for alias in node.names if (alias.asname or alias.name) in wanted]
            if names and (module := getattr(node, "module", None)):
                names = [module, *(f"{module}.{name}" for name in names)]
            yield from names
