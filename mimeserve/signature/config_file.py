"""Putting the columns into model-config.yaml, and leaving the rest of its text as it is."""

import json
import textwrap
from collections.abc import Mapping
from typing import Any

import yaml

from ..handler.common.errors import LoadError


def with_columns(text: str, columns: Mapping[str, object]) -> str:
    config = yaml.safe_load(text) or {}
    expected = config | {"handler": (config.get("handler") or {}) | {"input": {"columns": columns}}}
    changed = _spliced(text, yaml.compose(text), ["handler", "input"], {"columns": columns})
    try:
        is_same = yaml.safe_load(changed) == expected
    except yaml.YAMLError:
        is_same = False
    if not is_same:  # as with an anchor on what is replaced
        section = _block("input", {"columns": columns})
        raise LoadError(f"cannot change the settings and keep the rest. Put this under handler:\n{section}")
    return changed


def _spliced(text: str, mapping: Any, path: list[str], value: object) -> str:
    key, *rest = path
    entry = {rest[0]: value} if rest else value
    if not isinstance(mapping, yaml.MappingNode):  # the file holds at most comments
        return f"{text.rstrip()}\n{_block(key, entry)}\n".lstrip()
    found = next((pair for pair in mapping.value if pair[0].value == key), None)
    if found and rest and isinstance(found[1], yaml.MappingNode):
        return _spliced(text, found[1], rest, value)
    if mapping.flow_style:
        new = f"{json.dumps(key)}: {json.dumps(entry, ensure_ascii=False)}"
        start, added = mapping.start_mark.index + 1, new + ", " * bool(mapping.value)
    else:
        margin = " " * mapping.value[0][0].start_mark.column
        new = textwrap.indent(_block(key, entry), margin).lstrip()
        start, added = _end_of_line(text, _end_of(mapping)), f"\n{margin}{new}"
    if found:
        return text[: found[0].start_mark.index] + new + text[_end_of(found[1]) :]
    return text[:start] + added + text[start:]


def _end_of(node: Any) -> int:
    """A block's own end lies past the comments that follow it."""
    if isinstance(node, yaml.ScalarNode) or node.flow_style:
        return int(node.end_mark.index)
    last = node.value[-1]
    return _end_of(last[1] if isinstance(last, tuple) else last)


def _end_of_line(text: str, index: int) -> int:
    return end if (end := text.find("\n", max(index - 1, 0))) >= 0 else len(text)


def _block(key: str, value: Any) -> str:
    """In block style down to the columns, each of which gets one line."""
    if key != "columns":
        ((inner, held),) = value.items()
        return f"{key}:\n{textwrap.indent(_block(inner, held), '  ')}"
    options: dict[str, Any] = {
        "default_flow_style": True,
        "sort_keys": False,
        "allow_unicode": True,
        "width": 2**30,
    }
    lines = (yaml.safe_dump({name: spec}, **options).strip()[1:-1] for name, spec in value.items())
    return "columns:\n" + textwrap.indent("\n".join(lines), "  ")
