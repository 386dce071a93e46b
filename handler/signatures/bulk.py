"""Quicker validation of long lists and maps: jsonschema walks only the items that jsonschema-rs refuses.

jsonschema-rs is asked only for a verdict. Asked for errors, it would build them for all items at once.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from graphlib import TopologicalSorter
from typing import Any

import jsonschema_rs
import orjson
from jsonschema import ValidationError

_STRETCH = 128
# The two packages read these keywords differently, so a schema that has one is left to jsonschema.
_DISPUTED = {"patternProperties", "dependencies", "contentEncoding", "contentMediaType", "$schema"}
_DISPUTED |= {"$dynamicRef", "$recursiveRef", "unevaluatedItems", "unevaluatedProperties"}
_SAME_VALUE = re.compile(r"(/((all|any|one)Of/\d+|dependentSchemas/[^/]*|not|if|then|else))+$")


def bulk_checks(stock: Any, schema: dict[str, Any]) -> dict[str, Any]:
    """Checks to replace those of the validator `stock`. Empty if jsonschema-rs cannot take the schema."""
    if not _is_json(schema):
        return {}
    # YAML may share one part between several places. The round trip gives each place its own object.
    schema |= orjson.loads(orjson.dumps(schema))
    parts = dict(_objects(schema, "#"))
    if any(_DISPUTED.intersection(part) for part in parts.values()):
        return {}
    try:
        _refuse_loops(parts)
        compiled = jsonschema_rs.validator_map_for(
            {**schema, "$schema": stock.META_SCHEMA["$schema"]},
            validate_formats=False,
            offline=True,
            keywords={"pattern": _Pattern}
            | {name: _borrow(stock, name) for name in ("multipleOf", "uniqueItems")},
        )
    except Exception:  # draft 3, or a $ref that leads nowhere or in a circle
        return {}
    judges = {id(part): compiled[pointer].is_valid for pointer, part in parts.items() if pointer in compiled}

    def walk(
        validator: Any, inner: Any, values: list[Any], steps: Sequence[Any]
    ) -> Iterator[ValidationError]:
        for start in range(0, len(values), _STRETCH):
            stretch = values[start : start + _STRETCH]
            if not _all_pass(judges[id(inner)], stretch):
                for index, value in enumerate(stretch, start):
                    if not _all_pass(judges[id(inner)], [value]):
                        yield from validator.descend(value, inner, path=steps[index])

    def items(validator: Any, inner: Any, instance: Any, part: Any) -> Any:
        if id(inner) in judges and isinstance(instance, list) and "prefixItems" not in part:
            return walk(validator, inner, instance, range(len(instance)))
        return stock.VALIDATORS["items"](validator, inner, instance, part)

    def additional_properties(validator: Any, inner: Any, instance: Any, part: Any) -> Any:
        if id(inner) in judges and isinstance(instance, dict):
            # jsonschema's own check goes through a set too, so the errors come in the same order.
            names = list({name for name in instance if name not in part.get("properties", ())})
            return walk(validator, inner, [instance[name] for name in names], names)
        return stock.VALIDATORS["additionalProperties"](validator, inner, instance, part)

    return {"items": items, "additionalProperties": additional_properties}


def _all_pass(is_valid: Callable[[Any], bool], values: list[Any]) -> bool:
    with suppress(ValueError):  # a lone surrogate, or a type that JSON lacks
        return all(map(is_valid, values)) and _is_json(values)
    return False


def _is_json(value: object) -> bool:
    """Whether it is plain JSON. jsonschema-rs would take NaN or infinity for null, and a tuple for a list."""
    with suppress(TypeError):
        return bool(orjson.loads(orjson.dumps(value)) == value)
    return False


def _objects(value: object, pointer: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each object in a JSON value, with its JSON Pointer."""
    if isinstance(value, dict):
        yield pointer, value
        for key, item in value.items():
            yield from _objects(item, f"{pointer}/{key.replace('~', '~0').replace('/', '~1')}")
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _objects(item, f"{pointer}/{index}")


def _refuse_loops(parts: dict[str, dict[str, Any]]) -> None:
    """Raise if references form an endless loop, where jsonschema-rs would accept any value."""
    graph: TopologicalSorter[str] = TopologicalSorter()
    for pointer, part in parts.items():
        if isinstance(target := part.get("$ref"), str):
            graph.add(_SAME_VALUE.sub("", pointer), _SAME_VALUE.sub("", target))
    graph.prepare()


class _Pattern:
    """The keyword `pattern` for jsonschema-rs, with Python's regular expressions as in jsonschema."""

    def __init__(self, _part: object, pattern: str, _path: object) -> None:
        self._search = re.compile(pattern).search

    def validate(self, instance: object) -> None:
        if isinstance(instance, str) and not self._search(instance):
            raise ValueError("does not match")


def _borrow(stock: Any, name: str) -> type:
    """A keyword for jsonschema-rs that runs the check of `stock`."""

    class Keyword:
        def __init__(self, part: dict[str, Any], wanted: object, _path: object) -> None:
            self._part, self._wanted = part, wanted

        def validate(self, instance: object) -> None:
            for error in stock.VALIDATORS[name](stock, self._wanted, instance, self._part):
                raise error

    return Keyword
