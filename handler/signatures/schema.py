"""The signature of a model that takes plain JSON."""

import copy
import json
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

from ...serializers.arrays import Path
from ...serializers.base import Options, is_installed
from ...serializers.errors import Misfit, quote, quote_all
from ...serializers.limits import Limits
from ...serializers.names import match_names
from ...serializers.table import to_plain
from ..errors import LoadError
from .base import Signature

_COUNTS = {"minItems", "maxItems", "minLength", "maxLength", "minProperties", "maxProperties"}


class JsonSchema(Signature):
    def __init__(self, schema: Mapping[str, Any]) -> None:
        if not is_installed("jsonschema"):
            raise LoadError("a json signature needs the package jsonschema: install mimeserve[jsonschema]")
        import jsonschema

        from .keywords import MOST_ERRORS, make_validator

        self.schema = schema
        kind = jsonschema.validators.validator_for(schema)
        try:
            kind.check_schema(dict(schema))
        except jsonschema.SchemaError as error:
            raise LoadError(
                f"handler.input.json is not a JSON Schema: {error.json_path}: {error.message}"
            ) from None
        self._validator, self._most_errors = make_validator(kind, schema), MOST_ERRORS

    @property
    def options(self) -> Options:
        return Options(wants="json")

    def conform(self, value: Any, limits: Limits) -> tuple[Any, bool]:
        value = to_plain(value)
        self._complete(value, self.schema, ())
        if errors := list(islice(self._validator.iter_errors(value), self._most_errors)):
            from jsonschema.exceptions import best_match

            error = best_match(errors)
            raise Misfit("input.schema", _explain(error), error.absolute_path)
        return value, False

    def _complete(self, value: Any, schema: Any, path: Path) -> None:
        """Give keys the schema's spelling, and fill in its defaults."""
        if not isinstance(value, (dict, list)):
            return
        for part in self._parts(schema):
            if isinstance(value, list) and isinstance(part.get("items"), dict):
                for index, item in enumerate(value):
                    if isinstance(item, (dict, list)):
                        self._complete(item, part["items"], (*path, index))
            elif isinstance(value, dict):
                properties = part.get("properties", {})
                found = match_names([*properties, *part.get("required", ())], list(value), path)
                if spelling := {key: name for name, key in found.items() if key != name}:
                    for key in list(value):
                        value[spelling.get(key, key)] = value.pop(key)
                for name, inner in properties.items():
                    defaults = [each["default"] for each in self._parts(inner) if "default" in each]
                    if name not in value and defaults:
                        value[name] = copy.deepcopy(defaults[0])
                    self._complete(value.get(name), inner, (*path, name))

    def _parts(self, schema: Any) -> Iterator[dict[str, Any]]:
        """The schema, and those that apply with it."""
        if not isinstance(schema, dict):
            return
        yield schema
        if schema.get("$ref", "").startswith("#/"):
            target: Any = self.schema
            for step in schema["$ref"][2:].split("/"):
                target = target.get(step) if isinstance(target, dict) else None
            yield from self._parts(target)
        for part in schema.get("allOf", ()):
            yield from self._parts(part)

    def sample(self) -> Any:
        return next(iter(self.schema.get("examples", ())), None)

    def __str__(self) -> str:
        return f"json {json.dumps(self.schema, default=str)}"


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
