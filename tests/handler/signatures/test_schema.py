"""A json signature's shortcuts give the same values and errors as a walk over every item."""

import copy
import json
import select
import socket
from datetime import date
from itertools import product
from unittest.mock import patch

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from referencing.exceptions import Unresolvable

from mimeserve.handler.signatures import JsonSchema
from mimeserve.handler.signatures.validator import make_validator
from mimeserve.serializers.errors import Misfit
from mimeserve.serializers.limits import Limits
from mimeserve.serializers.values.names import match_names

INFINITY = float("inf")


def nested(leaves, keys):
    def wrap(inner):
        return st.lists(inner, max_size=4) | st.dictionaries(st.sampled_from(keys), inner, max_size=3)

    return st.recursive(st.sampled_from(leaves), wrap, max_leaves=8)


@pytest.mark.parametrize("kind", [jsonschema.Draft4Validator, jsonschema.Draft202012Validator])
@pytest.mark.parametrize("name", ["number", "integer", "string", "boolean", "null", ["integer", "null"]])
def test_a_list_of_one_type_gets_the_errors_of_jsonschema(kind, name):
    schema, items = {"items": {"type": name}}, [1, 1.0, 1.5, INFINITY, True, "1", None, [1]]
    ours, stock = make_validator(kind, schema), kind(schema)
    for value in [[], "a", *map(list, product(items, repeat=2))]:
        assert list(map(str, ours.iter_errors(value))) == list(map(str, stock.iter_errors(value)))


def test_a_list_of_numbers_is_not_walked():
    validator = make_validator(jsonschema.Draft202012Validator, {"items": {"type": "number"}})
    with patch.object(type(validator), "descend", side_effect=AssertionError):
        assert validator.is_valid([1, 0.5])


def test_records_with_the_same_keys_are_matched_once():
    signature = JsonSchema({"items": {"properties": {"kind": {"enum": ["a"]}}}})
    with (
        patch("mimeserve.handler.signatures.schema.match_names", side_effect=match_names) as match,
        pytest.raises(Misfit, match=r"\[100\]\.kind"),
    ):
        signature.conform([{"Kind": kind} for kind in "a" * 100 + "b"], Limits())
    assert match.call_count == 1


def test_values_that_only_yaml_has():
    day = date(2024, 3, 31)
    signature = JsonSchema({"items": {"not": {"enum": [day]}, "maximum": INFINITY, "examples": [{1: 2}]}})
    assert signature.conform([1, str(day)], Limits())[0] == [1, str(day)]


def test_a_reference_is_never_fetched():
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/schema.json"
        with pytest.raises(Unresolvable):
            JsonSchema({"items": {"$ref": url}}).conform([1], Limits())
        assert select.select([server], [], [], 0)[0] == []


def complete_plainly(signature, value, schema, path=()):
    for part in signature._parts(schema):
        if isinstance(value, list):
            for index, item in enumerate(value):
                complete_plainly(signature, item, part.get("items"), (*path, index))
        elif isinstance(value, dict):
            properties = part.get("properties", {})
            found = match_names([*properties, *part.get("required", ())], list(value), path)
            spelling = {key: name for name, key in found.items()}
            for key in list(value):
                value[spelling.get(key, key)] = value.pop(key)
            for name, inner in properties.items():
                for each in signature._parts(inner):
                    if "default" in each:
                        value.setdefault(name, copy.deepcopy(each["default"]))
                complete_plainly(signature, value.get(name), inner, (*path, name))
    return value


def naming(inner):
    names = st.sampled_from(["a", "A", "b"])
    # A default beside a reference to itself would be filled in for ever.
    deeper = inner | st.just({"items": {"$ref": "#/$defs/it"}})
    optional = {
        "items": deeper,
        "required": st.lists(names, unique=True),
        "allOf": st.lists(inner, min_size=1, max_size=2),
    }
    return st.fixed_dictionaries({"properties": st.dictionaries(names, deeper)}, optional=optional)


def outcome(complete):
    try:
        return json.dumps(complete())  # as text, for the order of keys to count
    except Misfit as error:
        return str(error)


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(
    st.recursive(
        st.sampled_from([{}, *({"default": it} for it in (None, 1, [], {}, {"B": 1}))]), naming, max_leaves=6
    ),
    st.lists(nested([1, {}, {"A": 1}, {"b_": 1, "c": 2}], ["a", "A", "a_", "b", "B", "c"]), max_size=4),
)
def test_keys_and_defaults_are_those_of_a_plain_walk(item, values):
    signature = JsonSchema({"$defs": {"it": item}, "items": {"$ref": "#/$defs/it"}})
    body = json.dumps(values * 2)
    expected = outcome(lambda: complete_plainly(signature, json.loads(body), signature.schema))
    with patch.object(signature, "_validator", jsonschema.Draft7Validator({})):
        assert outcome(lambda: signature.conform(json.loads(body), Limits())[0]) == expected


@pytest.mark.parametrize("default", [[], [[]]])
def test_records_do_not_share_a_default(default):
    signature = JsonSchema({"items": {"properties": {"a": {"default": default}}}})
    first, second = signature.conform([{}, {}], Limits())[0]
    (first["a"][0] if default else first["a"]).append(1)
    assert second["a"] == default != first["a"]
