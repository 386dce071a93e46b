"""Imports point one way: mimeserve, then handler, then serializers."""

import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def imports(path):
    package = ["mimeserve", *path.relative_to(ROOT).parent.parts]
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
        ("handler", ("mimeserve.serializers.", "mimeserve.handler.", "mimeserve.version."), {"click"}),
    ],
)
def test_layer(layer, allowed, banned):
    found = {name for path in (ROOT / layer).rglob("*.py") for name in imports(path)}
    assert any(name.startswith(allowed) for name in found)
    assert not [name for name in found if name.startswith("mimeserve") and not name.startswith(allowed)]
    assert not banned & {name.partition(".")[0] for name in found}
