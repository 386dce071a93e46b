"""A json signature's shortcuts give the same values and errors as a walk over every item."""

import copy
import json
import select
import socket
from datetime import date
from functools import cache
from itertools import islice
from unittest.mock import patch

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from referencing.exceptions import Unresolvable

from mimeserve.handler.signatures import JsonSchema, bulk
from mimeserve.handler.signatures.validator import MOST_ERRORS, make_validator
from mimeserve.serializers.errors import Misfit
from mimeserve.serializers.limits import Limits
from mimeserve.serializers.values.names import match_names

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=200)
DRAFTS = [getattr(jsonschema, f"Draft{name}Validator") for name in (3, 4, 6, 7, 201909, 202012)]
NAN, INFINITY = float("nan"), float("inf")
NUMBERS = [0, 1, 1.0, -1, 1.5, 2**53 + 1, float(2**53), 10**400, NAN, INFINITY, -INFINITY]
SCALARS = [*NUMBERS, True, False, None, "", "a", "ab", "1", "b\n", "\u0661", "\ud800", 0.3, 1e18, 2**64 - 1]
VALUES = [
    *SCALARS,
    b"a",
    (1,),
    [],
    [1],
    [True],
    [1, "a"],
    [1, 1],
    {},
    {"a": 1},
    {"a": True},
    {"a": 1, "b": "a"},
]
TYPES = ["integer", "number", "string", "boolean", "null", "array", "object"]
BOUNDS = ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"]
COUNTS = [end + what for end in ("min", "max") for what in ("Length", "Items", "Properties")]
LEAVES = [
    *({"type": name} for name in [*TYPES, ["integer", "null"], ["integer", "number"]]),
    *({keyword: bound} for keyword in BOUNDS for bound in (1, 1.5, 2**53, 10**400, NAN)),
    *({keyword: 1} for keyword in COUNTS),
    *({"const": value} for value in VALUES),
    *({"enum": [value, "b"]} for value in VALUES),
    {"minimum": 1, "exclusiveMinimum": True},
    {"maximum": 1, "exclusiveMaximum": True},
    {"pattern": "b$"},
    {"pattern": r"^\d\Z"},
    {"pattern": r"\d"},
    {"format": "date"},
    {"contentMediaType": "application/json"},
    {"contentEncoding": "base64"},
    {"dependencies": {"a": ["b"]}},
    {"dependentRequired": {"a": ["b"]}},
    {"dependentSchemas": {"a": False}},
    {"propertyNames": {"const": "b"}},
    {"contains": {"type": "integer"}},
    {"contains": {"type": "integer"}, "minContains": 2},
    {"contains": {"type": "integer"}, "maxContains": 1},
    {"if": {"type": "integer"}, "then": {"minimum": 1}, "else": {"type": "string"}},
    {"items": [{}], "additionalItems": False},
    {"items": {}, "additionalItems": False},
    {"additionalItems": False},
    {"divisibleBy": 2},
    {"disallow": "integer"},
    {"required": ["a", "b"]},
    {"properties": {"b": {"required": True}}},
    {"properties": {"a": {}}, "additionalProperties": False},
    {"patternProperties": {"a": {"type": "string"}}, "additionalProperties": {"type": "integer"}},
    {"prefixItems": [{"type": "integer"}], "items": {"type": "string"}},
    {"items": [{"type": "boolean"}]},
    {"uniqueItems": True},
    {"not": {"type": "integer"}},
    {"$schema": "http://json-schema.org/draft-04/schema#", "type": "integer"},
    {},
]


def merged(parts):
    return {keyword: value for part in parts for keyword, value in part.items()}


def around(inner):
    several = st.lists(inner, min_size=1, max_size=3)
    deeper = inner | st.sampled_from([{"$ref": "#"}, {"$ref": "#/definitions/it"}])
    keywords = {
        "items": deeper,
        "properties": st.dictionaries(st.sampled_from("ab"), deeper),
        "additionalProperties": deeper | st.booleans(),
        **dict.fromkeys(["allOf", "anyOf", "oneOf"], several),
    }
    return st.one_of(several.map(merged), *(st.fixed_dictionaries({k: v}) for k, v in keywords.items()))


def nested(leaves, keys):
    def wrap(inner):
        return st.lists(inner, max_size=4) | st.dictionaries(st.sampled_from(keys), inner, max_size=3)

    return st.recursive(st.sampled_from(leaves), wrap, max_leaves=8)


def describe(errors):
    return [
        (error.message, error.path, error.schema_path, describe(islice(error.context, MOST_ERRORS)))
        for error in errors
        if error.validator != "uniqueItems"  # which has a message of its own
    ]


def check_same_errors(kind, schema, value):
    assert describe(make_validator(kind, schema).iter_errors(value)) == describe(
        kind(schema).iter_errors(value)
    )


@cache
def leaves_of(kind):
    return list(filter(kind(kind.META_SCHEMA).is_valid, LEAVES))


@pytest.mark.parametrize("kind", DRAFTS)
def test_each_keyword_with_each_value(kind):
    # Under `not`, a check that is too strict passes what it should refuse.
    for leaf in [*leaves_of(kind), *({"not": leaf} for leaf in leaves_of(kind))]:
        schema = {"items": {"items": leaf, "additionalProperties": leaf}}
        ours, stock = make_validator(kind, schema), kind(schema)
        for value in VALUES:
            for body in ([[value]], [{"a": value}]):
                assert describe(ours.iter_errors(body)) == describe(stock.iter_errors(body)), (leaf, value)


@cache  # a strategy takes longer to build than to draw from
def strategies_of(kind):
    leaves = st.sampled_from(leaves_of(kind))
    return leaves, st.recursive(leaves, around, max_leaves=5), st.lists(nested(VALUES, "abc"), max_size=8)


@pytest.mark.parametrize("kind", DRAFTS[1:])
@seeded
@given(data=st.data())
def test_errors_are_those_of_jsonschema(kind, data):
    leaves, schemas, lists = strategies_of(kind)
    schema = {
        **data.draw(leaves),
        "definitions": {"it": data.draw(schemas)},
        "items": {"$ref": "#/definitions/it", **data.draw(st.just({}) | leaves)},
        "additionalProperties": {"$ref": "#/definitions/it"},
    }
    schema.pop("$schema", None)
    values = data.draw(lists)
    with patch.object(bulk, "_STRETCH", 2):
        check_same_errors(kind, schema, values)
        check_same_errors(kind, schema, dict(zip("abcdefgh", values, strict=False)))


@pytest.mark.parametrize("kind", DRAFTS[1:])
def test_a_reference_is_resolved_from_where_it_stands(kind):
    inner = {
        "id" if kind is jsonschema.Draft4Validator else "$id": "urn:inner",
        "definitions": {"it": {"type": "string"}},
        "items": {"$ref": "#/definitions/it"},
    }
    schema = {"definitions": {"it": {"type": "integer"}}, "items": inner}
    assert not make_validator(kind, schema).is_valid([[1]])
    check_same_errors(kind, schema, [[1], ["a"]])


@pytest.mark.parametrize("reference", ["#/items", "#/nowhere"])
def test_a_broken_reference_that_jsonschema_does_not_reach(reference):
    schema = {"items": {"anyOf": [{"const": 1}, {"const": 2}, {"$ref": reference}]}}
    check_same_errors(DRAFTS[-1], schema, [1, 2])
    with pytest.raises((Unresolvable, RecursionError)):
        make_validator(DRAFTS[-1], schema).is_valid([3])


def test_only_the_items_near_a_fault_are_walked():
    row = {
        "type": "object",
        "title": "Row",
        "required": ["kind"],
        "additionalProperties": False,
        "properties": {
            "kind": {"enum": ["a", "b"], "pattern": "^.$", "maxLength": 1},
            "tags": {"uniqueItems": True, "items": {"oneOf": [{"multipleOf": 2}, {"const": 1}]}},
            "size": {"anyOf": [{"type": "integer", "minimum": 0}, {"type": "null"}], "default": None},
        },
    }
    signature = JsonSchema(
        {"$defs": {"Row": row}, "properties": {"rows": {"items": {"$ref": "#/$defs/Row"}}}}
    )
    rows = [{"kind": "a", "size": 1, "tags": [1, 2]}, {"Kind": "b"}] * 5000 + [{"kind": "c"}]
    kind = type(signature._validator)
    with (
        patch.object(kind, "descend", autospec=True, side_effect=kind.descend) as descend,
        patch("mimeserve.handler.signatures.schema.match_names", side_effect=match_names) as match,
        pytest.raises(Misfit, match=r"rows\[10000\]\.kind"),
    ):
        signature.conform({"rows": rows}, Limits())
    assert descend.call_count < 500
    assert match.call_count == 1


@pytest.mark.parametrize("missing", ["jsonschema_rs", "orjson"])
def test_jsonschema_alone_gives_the_same_error(missing):
    schema = {"items": {"oneOf": [{"type": "integer"}, {"type": "null"}]}}
    with patch("mimeserve.handler.signatures.validator.is_installed", missing.__ne__):
        alone = JsonSchema(schema)
    for signature in (alone, JsonSchema(schema)):
        assert signature.conform([1, None], Limits())[0] == [1, None]
        with pytest.raises(Misfit, match=r"^\$\[200\]: expected oneOf"):
            signature.conform([1, None] * 100 + [NAN], Limits())


def test_an_old_jsonschema_rs_is_passed_over(monkeypatch):
    monkeypatch.delattr("jsonschema_rs.validator_map_for")
    check_same_errors(DRAFTS[-1], {"items": {"type": "integer"}}, [1, "a"])


def test_a_part_that_stands_in_two_places():
    shared = {"$ref": "#/$defs/it"}
    places = {
        name: {"$id": f"urn:{name}", "$defs": {"it": {"type": name}}, "items": shared} for name in TYPES
    }
    check_same_errors(DRAFTS[-1], {"properties": places}, {name: [{}, 1] for name in TYPES})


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


@settings(seeded, max_examples=500)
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
