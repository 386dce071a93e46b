"""jsonschema's validator, with replacements for the checks that a crafted request could make very slow."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from functools import partial
from itertools import islice
from typing import Any

import jsonschema
import referencing
from jsonschema import ValidationError

from ...serializers.base import is_installed

MOST_ERRORS = 20

Errors = Iterator[ValidationError]
Check = Callable[[Any, Any, Any, Any], Errors]
"""Takes the validator, the keyword's value, the instance and the schema."""


def make_validator(kind: Any, schema: Mapping[str, Any]) -> Any:
    """A validator of the draft `kind`."""
    stock = kind.VALIDATORS
    wrappers = {"anyOf": _choice, "oneOf": _choice, "multipleOf": _multiple_of, "uniqueItems": _unique_items}
    checks = {name: partial(wrapper, stock[name]) for name, wrapper in wrappers.items() if name in stock}
    # Without this, a $ref to the root would see $schema and switch back to jsonschema's own checks.
    unnamed = {key: value for key, value in schema.items() if key != "$schema"}
    extend: Callable[..., Any] = jsonschema.validators.extend
    if is_installed("jsonschema_rs") and is_installed("orjson"):
        from .bulk import bulk_checks

        checks |= bulk_checks(extend(kind, checks)({}), unnamed)
    # With a registry of its own, a $ref is never fetched from the network.
    return extend(kind, checks)(unnamed, registry=referencing.Registry())


class _FewErrors:
    """A validator that reports only the first errors of each subschema."""

    def __init__(self, validator: Any) -> None:
        self._validator = validator

    def __getattr__(self, name: str) -> Any:
        return getattr(self._validator, name)

    def descend(self, *args: Any, **kwargs: Any) -> Errors:
        return islice(self._validator.descend(*args, **kwargs), MOST_ERRORS)


def _choice(stock: Check, validator: Any, choices: Any, instance: Any, schema: Any) -> Errors:
    """anyOf or oneOf with few errors kept. jsonschema would keep some kilobytes for each wrong item."""
    return stock(_FewErrors(validator), choices, instance, schema)


def _multiple_of(stock: Check, validator: Any, divisor: Any, instance: Any, schema: Any) -> Errors:
    try:
        yield from stock(validator, divisor, instance, schema)
    except (OverflowError, ValueError):  # NaN, infinity, or an integer too large for a float
        yield ValidationError("cannot be divided")


def _unique_items(_stock: Check, validator: Any, is_asked: Any, instance: Any, schema: Any) -> Errors:
    """uniqueItems in linear time. Both packages compare every pair of items in some cases."""
    if is_asked and isinstance(instance, list) and len(set(map(_identity, instance))) < len(instance):
        yield ValidationError("has an item twice")


def _identity(value: Any) -> Hashable:
    """Equal for equal JSON values: 1 is 1.0, but not true."""
    if isinstance(value, dict):
        return frozenset((name, _identity(item)) for name, item in value.items())
    if isinstance(value, list):
        return tuple(map(_identity, value))
    # Hash the text: numbers' hashes are predictable, so a client could make them collide in a set.
    return repr(int(value) if isinstance(value, float) and value.is_integer() else value)
