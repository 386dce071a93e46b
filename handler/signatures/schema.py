"""The signature of a model that takes plain JSON."""

import copy
import json
from collections.abc import Iterable, Iterator, Mapping
from itertools import count, islice
from typing import Any

from ...serializers.base import Options, is_installed
from ...serializers.errors import Misfit, quote, quote_all
from ...serializers.limits import Limits
from ...serializers.values import SCALARS, value_of
from ...serializers.values.arrays import Path
from ...serializers.values.names import fold, match_names
from ..common.errors import LoadError
from .base import Signature

_COUNTS = {"minItems", "maxItems", "minLength", "maxLength", "minProperties", "maxProperties"}
_MOST_SPELLINGS = 1024
_Spellings = dict[tuple[Any, ...], dict[str, str]]


class _Rule:
    """The key names and the defaults that one subschema declares, for `_complete` to apply."""

    def __init__(self, part: Mapping[str, Any]) -> None:
        required = part.get("required")  # a flag in draft 3
        self.names = [*part.get("properties", ()), *(required if isinstance(required, list) else ())]
        self.exact = frozenset(self.names)
        self.folded = {fold(str(name)) for name in self.names}
        self.defaults: list[tuple[str, Any]] = []
        self.properties: list[tuple[str, list[_Rule]]] = []
        self.items: list[_Rule] = []

    def respell(self, record: dict[str, Any], spellings: _Spellings) -> None:
        """Rename the record's keys to the schema's spelling. `spellings` caches that for each set of keys."""
        keys = tuple(record)
        if (spelling := spellings.get((self, keys))) is None:
            spelling = self._match(keys)
            if len(spellings) < _MOST_SPELLINGS:
                spellings[self, keys] = spelling
        if spelling:
            for key in keys:
                record[spelling.get(key, key)] = record.pop(key)

    def _match(self, keys: tuple[str, ...]) -> dict[str, str]:
        """The declared name for each key that is spelled otherwise."""
        if not self.exact.issubset(keys):
            for key in keys:
                if key not in self.exact and fold(key) in self.folded:
                    found = match_names(self.names, list(keys))
                    return {sent: name for name, sent in found.items() if sent != name}
        return {}


class JsonSchema(Signature):
    def __init__(self, schema: Mapping[str, Any]) -> None:
        if not is_installed("jsonschema"):
            raise LoadError("a json signature needs the package jsonschema: install mimeserve[jsonschema]")
        import jsonschema

        from .validator import MOST_ERRORS, make_validator

        self.schema = schema
        kind = jsonschema.validators.validator_for(schema)
        try:
            kind.check_schema(dict(schema))
        except jsonschema.SchemaError as error:
            raise LoadError(
                f"handler.input.json is not a JSON Schema: {error.json_path}: {error.message}"
            ) from None
        self._validator, self._most_errors = make_validator(kind, schema), MOST_ERRORS
        self._rules = self._make_rules()

    @property
    def options(self) -> Options:
        return Options(wants="json")

    def conform(self, value: Any, limits: Limits) -> tuple[Any, bool]:
        value = value_of(value).json()
        _complete([((), value)], self._rules, {})
        if errors := list(islice(self._validator.iter_errors(value), self._most_errors)):
            from jsonschema.exceptions import best_match

            error = best_match(errors)
            raise Misfit("input.schema", _explain(error), error.absolute_path)
        return value, False

    def _make_rules(self) -> list[_Rule]:
        """One rule for each part. Not by recursion, since definitions may refer to each other at length."""
        made: dict[int, _Rule] = {}
        pending: list[dict[str, Any]] = []

        def rules_of(schema: Any) -> list[_Rule]:
            parts = list(filter(self._leads_to_names, self._parts(schema)))
            for part in parts:
                if id(part) not in made:
                    made[id(part)] = _Rule(part)
                    pending.append(part)
            return [made[id(part)] for part in parts]

        outermost = rules_of(self.schema)
        while pending:
            part = pending.pop()
            rule = made[id(part)]
            rule.items = rules_of(part.get("items"))
            for name, inner in part.get("properties", {}).items():
                rule.defaults += [(name, each["default"]) for each in self._parts(inner) if "default" in each]
                if inner_rules := rules_of(inner):
                    rule.properties.append((name, inner_rules))
        return outermost

    def _leads_to_names(self, part: dict[str, Any]) -> bool:
        """Whether it names any keys, itself or in its items at any depth."""
        reached = [part]
        for each in reached:
            reached += [inner for inner in self._parts(each.get("items")) if inner not in reached]
        return any("properties" in each or "required" in each for each in reached)

    def _parts(self, schema: Any, outer: tuple[int, ...] = ()) -> Iterator[dict[str, Any]]:
        """The schema, and those that apply with it. `outer` ends a loop of references."""
        if not isinstance(schema, dict) or id(schema) in outer:
            return
        outer = (*outer, id(schema))
        yield schema
        if schema.get("$ref", "").startswith("#/"):
            target: Any = self.schema
            for step in schema["$ref"][2:].split("/"):
                target = target.get(step) if isinstance(target, dict) else None
            yield from self._parts(target, outer)
        for part in schema.get("allOf", ()):
            yield from self._parts(part, outer)

    def sample(self) -> Any:
        return next(iter(self.schema.get("examples", ())), None)

    def __str__(self) -> str:
        return f"json {json.dumps(self.schema, default=str)}"


def _complete(places: Iterable[tuple[Path, Any]], rules: list[_Rule], spellings: _Spellings) -> None:
    """Give keys the schema's spelling, and fill in its defaults. Each value comes with its step, if any."""
    for step, value in places:
        try:
            for rule in rules:
                if isinstance(value, dict):
                    if not rule.exact.issuperset(value):
                        rule.respell(value, spellings)
                    for name, default in rule.defaults:
                        if name not in value:
                            value[name] = default if type(default) in SCALARS else _copy(default)
                    for name, inner in rule.properties:
                        if name in value:
                            _complete([((name,), value[name])], inner, spellings)
                elif rule.items and isinstance(value, list):
                    steps = zip(count())  # (0,), (1,) and so on
                    _complete(zip(steps, value, strict=False), rule.items, spellings)
        except Misfit as error:
            raise error.inside(step) from None


def _copy(default: Any) -> Any:
    """A deep copy is slow even of an empty list, the commonest default to need one."""
    return copy.deepcopy(default) if default else copy.copy(default)


def _explain(error: Any) -> str:
    rule, wanted, found = error.validator, error.validator_value, error.instance
    if rule == "required":
        return f"missing {quote_all(name for name in wanted if name not in found)}; found {quote_all(found)}"
    if rule == "additionalProperties":
        known = error.schema.get("properties", {})
        extra = [name for name in found if name not in known]
        return f"expected only {quote_all(known)}, found {quote_all(extra)}"
    expected = json.dumps(wanted, default=str)[:200]
    return f"expected {rule} {expected}, found {len(found) if rule in _COUNTS else quote(found)}"
