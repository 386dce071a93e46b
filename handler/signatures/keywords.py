"""JSON Schema keywords that jsonschema checks at a cost, or with an exception, that a client could choose."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import Any

import jsonschema
import referencing

from .screening import Screen

MOST_ERRORS = 20

Check = Callable[[Any, Any, Any, Any], Iterator[Any]]
"""Takes the validator, the keyword's value, the instance and the schema, and yields errors."""


def make_validator(kind: Any, schema: Mapping[str, Any]) -> Any:
    """A validator of the draft `kind`, with the same verdicts."""
    wrappers = {
        "anyOf": _choice,
        "oneOf": _choice,
        "multipleOf": _multiple_of,
        "uniqueItems": _unique_items,
    }
    if kind is not jsonschema.Draft3Validator:
        wrappers |= {"items": _items, "additionalProperties": _additional_properties}
    stock = kind.VALIDATORS
    checks = {name: partial(wrapper, stock[name]) for name, wrapper in wrappers.items() if name in stock}
    # A $ref to a schema that names its draft would go back to the stock checks.
    unnamed = {key: value for key, value in schema.items() if key != "$schema"}
    extended = jsonschema.validators.extend(kind, checks)  # type: ignore[no-untyped-call]
    # With a registry of its own, a $ref is never fetched from the network.
    return extended(unnamed, registry=referencing.Registry())


class _Brief:
    """A validator that reports only the first errors of each subschema."""

    def __init__(self, validator: Any) -> None:
        self._validator = validator

    def __getattr__(self, name: str) -> Any:
        return getattr(self._validator, name)

    def descend(self, *args: Any, **kwargs: Any) -> Iterator[Any]:
        return islice(self._validator.descend(*args, **kwargs), MOST_ERRORS)


def _choice(stock: Check, validator: Any, choices: Any, instance: Any, schema: Any) -> Iterator[Any]:
    """The stock check keeps an error of some kilobytes for each item that is wrong."""
    return stock(_Brief(validator), choices, instance, schema)


def _items(stock: Check, validator: Any, inner: Any, instance: Any, schema: Any) -> Iterator[Any]:
    """The stock check takes microseconds for each item."""
    if not (isinstance(instance, list) and isinstance(inner, dict)) or "prefixItems" in schema:
        return stock(validator, inner, instance, schema)
    return _check_doubtful(validator, inner, instance, range(len(instance)))


def _additional_properties(
    stock: Check, validator: Any, inner: Any, instance: Any, schema: Any
) -> Iterator[Any]:
    if not (isinstance(instance, dict) and isinstance(inner, dict)) or "patternProperties" in schema:
        return stock(validator, inner, instance, schema)
    known = schema.get("properties", ())
    # Through a set, as in the stock check, for the errors to come in its order.
    names = list({name for name in instance if name not in known})
    return _check_doubtful(validator, inner, [instance[name] for name in names], names)


def _check_doubtful(validator: Any, schema: Any, values: list[Any], steps: Sequence[Any]) -> Iterator[Any]:
    # jsonschema has no public way to ask what a $ref means at this place in the schema.
    for index in Screen(validator, validator._resolver).doubtful(schema, values):
        yield from validator.descend(values[index], schema, path=steps[index])


def _multiple_of(stock: Check, validator: Any, divisor: Any, instance: Any, schema: Any) -> Iterator[Any]:
    try:
        yield from stock(validator, divisor, instance, schema)
    except (OverflowError, ValueError):  # NaN, infinity, or an integer too large for a float
        yield jsonschema.ValidationError("cannot be divided")


def _unique_items(_stock: Check, validator: Any, is_asked: Any, instance: Any, schema: Any) -> Iterator[Any]:
    """The stock check compares every pair of objects."""
    if is_asked and isinstance(instance, list) and len(set(map(_identity, instance))) < len(instance):
        yield jsonschema.ValidationError("has an item twice")


def _identity(value: Any) -> Hashable:
    """Equal for equal JSON values: 1 is 1.0, but not true."""
    if isinstance(value, dict):
        return frozenset((name, _identity(item)) for name, item in value.items())
    if isinstance(value, list):
        return tuple(map(_identity, value))
    # As text, since Python does not salt a number's hash, and a set of numbers that share one is slow.
    return repr(int(value) if isinstance(value, float) and value.is_integer() else value)
