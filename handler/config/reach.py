"""Which names a script's function can reach, from the source and without running it."""

import ast
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path


class Definitions:
    """The functions, classes, globals, attributes and aliases of some files, by their bare names."""

    def __init__(self, files: Iterable[Path]) -> None:
        self._uses: dict[str, set[str]] = defaultdict(set)
        for file in files:
            try:
                self._add(ast.parse(file.read_bytes()))
            except (SyntaxError, ValueError):
                continue

    def __contains__(self, name: str) -> bool:
        return name in self._uses

    def reached_from(self, start: str) -> set[str]:
        """The names and attributes that it uses, and those that their own definitions use."""
        found = [start]
        for name in found:
            found += self._uses.get(name, set()).difference(found)
        return set(found)

    def _add(self, node: ast.AST, is_local: bool = False) -> None:
        if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)):
            self._uses[node.name].update(_names_in(node))
        elif isinstance(node, (ast.Assign, ast.AnnAssign)) and node.value:
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                if name := getattr(target, "attr" if is_local else "id", None):
                    self._uses[name].update(_names_in(node.value))
        elif isinstance(node, ast.alias) and node.asname:
            self._uses[node.asname].add(node.name)
        for child in ast.iter_child_nodes(node):
            if not _is_main_block(child):  # only a training run executes it
                self._add(child, is_local or isinstance(node, ast.FunctionDef))


def _is_main_block(node: ast.AST) -> bool:
    return isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'"


def _names_in(node: ast.AST) -> Iterator[str]:
    """A class that is only an annotation, or that `isinstance` tests for, is not used."""
    if isinstance(node, (ast.Name, ast.Attribute)):
        yield node.id if isinstance(node, ast.Name) else node.attr
    if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "isinstance":
        return
    hints = (getattr(node, "annotation", None), getattr(node, "returns", None))
    for child in ast.iter_child_nodes(node):
        if child not in hints:
            yield from _names_in(child)
