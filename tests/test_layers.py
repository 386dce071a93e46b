"""Imports point one way: mimeserve, then handler, then serializers, and never in a circle."""

import ast
import re
from graphlib import CycleError, TopologicalSorter
from itertools import takewhile
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def module_of(path):
    return "mimeserve." + ".".join(path.relative_to(ROOT).with_suffix("").parts).removeprefix("mimeserve.")


def imports(path):
    package = module_of(path).split(".")[:-1]
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) + 1 - node.level] if node.level else []
            yield from (".".join(filter(None, [*base, node.module, alias.name])) for alias in node.names)


@pytest.mark.parametrize(
    ("layer", "allowed", "banned"),
    [
        ("serializers", ("mimeserve.serializers.",), {"torch", "ts", "starlette", "sagemaker_inference"}),
        ("handler", ("mimeserve.serializers.", "mimeserve.handler."), {"click"}),
    ],
)
def test_layer(layer, allowed, banned):
    found = {name for path in (ROOT / layer).rglob("*.py") for name in imports(path)}
    assert any(name.startswith(allowed) for name in found)
    assert not [name for name in found if name.startswith("mimeserve") and not name.startswith(allowed)]
    assert not banned & {name.partition(".")[0] for name in found}


def import_graph():
    """The modules that each module imports, inside functions too."""
    files = {
        module_of(path): path
        for part in ("mimeserve", "handler", "serializers")
        for path in (ROOT / part).rglob("*.py")
    }

    def target(name):
        parent = name.rpartition(".")[0]
        return next(
            (each for each in (name, f"{name}.__init__", parent, f"{parent}.__init__") if each in files), None
        )

    # These only export names or start the program, and nothing in the package may import from them.
    doors = {
        f"mimeserve.{name}" for name in ("__init__", "__main__", "handler.__init__", "serializers.__init__")
    }
    graph = {
        module: set(map(target, imports(path))) - {None}
        for module, path in files.items()
        if module not in doors
    }
    assert not doors & set().union(*graph.values())
    return graph


def by_folder(graph):
    """What each folder imports from others. A folder also answers for its subfolders."""
    folders = {}
    for module, imported in graph.items():
        for other in imported:
            source, target = module.split(".")[:-1], other.split(".")[:-1]
            shared = len(list(takewhile(bool, map(str.__eq__, source, target))))
            if source != target:
                folders.setdefault(".".join(source), set()).add(".".join(target))
                folders.setdefault(".".join(source[: shared + 1]), set()).add(".".join(target[: shared + 1]))
    return folders


def test_no_files_and_no_folders_import_each_other_in_a_circle():
    graph = import_graph()
    assert "mimeserve.handler.models" in by_folder(graph)["mimeserve.handler.loaders"]
    TopologicalSorter(graph).prepare()
    TopologicalSorter(by_folder(graph)).prepare()
    graph["mimeserve.handler.models.base"].add("mimeserve.handler.loaders.packages")
    with pytest.raises(CycleError):
        TopologicalSorter(by_folder(graph)).prepare()


def source_files():
    return [path for part in ("mimeserve", "handler", "serializers") for path in (ROOT / part).rglob("*.py")]


def test_one_file_touches_the_environment():
    def touches(path):
        nodes = ast.walk(ast.parse(path.read_bytes()))
        return any(
            getattr(node, "attr", getattr(node, "name", "")) in ("environ", "getenv") for node in nodes
        )

    assert [path.name for path in source_files() if touches(path)] == ["environment.py"]


def test_only_load_and_the_handler_assemble_a_model():
    users = [
        path.name for path in source_files() if any(name.endswith(".Assembly") for name in imports(path))
    ]
    assert sorted(users) == ["base_handler.py", "service.py"]


def test_no_test_file_is_imported():
    """What tests share is in tests/support/, or is a fixture."""
    files = [path for part in ("tests", "benchmarks") for path in (ROOT / part).rglob("*.py")]
    found = {(path.name, name) for path in files for name in imports(path) if name.startswith("tests.")}
    assert found
    assert not [each for each in found if re.search(r"\.(test_|conftest)", each[1])]
