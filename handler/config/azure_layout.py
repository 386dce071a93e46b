"""Where a folder has Azure ML's scoring script, and the model that it loads. Nothing here runs the script."""

import ast
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

from ..common.errors import LoadError
from . import bundled_wheels
from .environment import AZURE_MODEL_DIR, AZURE_SCRIPT
from .imports import nodes_of

# Azure mounts a model at azureml-models/NAME/VERSION, and downloads have the same depth.
_SUBFOLDERS = ("*", "*/*", "*/*/*")


def named_script(root: Path, name: str) -> Path:
    path = root / name
    if not (path.is_file() and path.parent.resolve().is_relative_to(root.resolve())):
        raise LoadError(f"{AZURE_SCRIPT} names {name}, which is not a file in {root}")
    return root / path.parent.resolve().relative_to(root.resolve()) / path.name


def find_scripts(root: Path) -> list[Path]:
    """Each score.py that has Azure's two functions, at the top or else one folder down."""
    for pattern in ("score.py", "*/score.py"):
        found = [path for path in _visible(root, pattern) if path.is_file() and _is_scoring_script(path)]
        if found:
            return found
    return []


def _is_scoring_script(path: Path) -> bool:
    if not (nodes := nodes_of(path)):  # importing it will say what is wrong
        return all(mark in path.read_bytes() for mark in (b"def init()", b"def run("))
    functions = _functions(nodes)
    for node in nodes:
        if isinstance(node, ast.ImportFrom) and node.module:
            theirs = _functions(nodes_of(file)) if (file := _beside(path, node.module)).is_file() else {}
            named = (each for each in node.names if each.name in theirs)
            functions = {each.asname or each.name: theirs[each.name] for each in named} | functions
    if not {"init", "run"} <= functions.keys():
        return False
    init, run = functions["init"], functions["run"]
    names = [each.arg for each in (*run.args, *run.kwonlyargs)]
    # The script of a batch endpoint has the same functions, but takes a list of files.
    return len(init.args) == len(init.defaults) and bool(names) and names[0] != "mini_batch"


def _beside(script: Path, module: str) -> Path:
    return script.parent / f"{module.replace('.', '/')}.py"


def _functions(nodes: list[ast.AST]) -> dict[str, ast.arguments]:
    return {
        node.name: node.args for node in nodes if isinstance(node, ast.FunctionDef) and not node.col_offset
    }


def named_model_dir(root: Path, name: str) -> Path:
    if not (root / name).exists():
        raise LoadError(f"{AZURE_MODEL_DIR} names {name}, but there is no {root / name}")
    return root / name


def find_model_dir(root: Path, script: Path) -> Path:
    """The highest folder that holds what the script joins to the variable, and otherwise `root`.

    On Azure it depends on whether a file or its folder was registered, which only the script records.
    """
    names = {name for text in _joined_texts(nodes_of(script)) if (name := text.strip("/")) not in ("", ".")}
    if names and not any((root / name).exists() for name in names):
        for pattern in _SUBFOLDERS:
            found = [path for path in _visible(root, pattern) if any((path / n).exists() for n in names)]
            if found:
                return only(found, root, f"folders with {', '.join(sorted(names))}", AZURE_MODEL_DIR)
    return root


def _joined_texts(nodes: list[ast.AST]) -> Iterator[str]:
    """The constants that follow the variable's value in a call, a sum, a `/` or an f-string."""
    assigned = [(node.targets[0], node.value) for node in nodes if isinstance(node, ast.Assign)]
    values = {ast.unparse(target): value for target, value in assigned if isinstance(value, ast.Constant)}
    holders = {ast.unparse(target) for target, value in assigned if _is_variable(value, set())}
    for node in nodes:
        for left, right in pairwise(_operands(node)):
            if _is_variable(left, holders):
                constant = values.get(ast.unparse(right), right)
                if isinstance(constant, ast.Constant) and isinstance(constant.value, str):
                    yield constant.value


def _operands(node: ast.AST) -> list[ast.expr]:
    match node:
        case ast.Call(func=ast.Attribute(value=path, attr="joinpath"), args=args):
            return [path, *args]
        case ast.Call(args=args):
            return args
        case ast.BinOp(left=left, right=right):
            return [left, right]
        case ast.JoinedStr(values=values):
            return [each.value if isinstance(each, ast.FormattedValue) else each for each in values]
    return []


def _is_variable(node: ast.expr, holders: set[str]) -> bool:
    match node:
        case ast.Subscript(slice=ast.Constant(value=name)) | ast.Call(args=[ast.Constant(value=name), *_]):
            return name == AZURE_MODEL_DIR
        case ast.Call(args=[inner]) | ast.BoolOp(values=[inner, *_]):  # as in Path(...), or `... or "."`
            return _is_variable(inner, holders)
    return ast.unparse(node) in holders


def _visible(root: Path, pattern: str) -> Iterator[Path]:
    """Without hidden folders, which packaging leaves out, and without those that it adds."""
    for path in sorted(root.glob(pattern)):
        parts = path.relative_to(root).parts
        if parts[0] not in ("mimeserve", bundled_wheels.FOLDER) and not any(p[0] == "." for p in parts):
            yield path


def only(found: list[Path], root: Path, what: str, variable: str) -> Path:
    if len(found) > 1:
        names = ", ".join(str(path.relative_to(root)) for path in found)
        raise LoadError(f"found several {what} in {root}: {names}. Choose one with {variable}")
    return found[0]
