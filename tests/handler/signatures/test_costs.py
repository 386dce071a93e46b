"""A small request cannot make a signature or an envelope do a great deal of work."""

import copy
import json
import tracemalloc
from unittest.mock import patch

import numpy as np
import pytest

from mimeserve.handler.signatures import bulk
from tests.support.models import JSON, NPY, check_error, npy

ONE = "def model_fn(_): return lambda data: 1"
COLUMNS = {"columns": {"a": "int64", **{f"c{n}": {"dtype": "float32", "default": 0} for n in range(99)}}}
TENSORS = {
    "tensors": {
        "a": {"dtype": "int64", "shape": [-1]},
        "state": {"dtype": "float32", "shape": [-1, 99], "default": [0] * 99},
    }
}


@pytest.fixture
def signed(serve):
    return lambda signature, **more: serve(inference=ONE, config={"handler": {"input": signature, **more}})


def post_traced(client, *request):
    tracemalloc.start()
    try:
        return client.post(*request), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("signature", [COLUMNS, TENSORS])
@pytest.mark.parametrize("body", [lambda rows: {"a": [1] * rows}, lambda rows: [{"a": 1}] * rows])
@pytest.mark.parametrize(("name", "limit"), [("elements", 1000), ("decompressed_bytes", 8000)])
def test_defaults_count_towards_the_limits(signed, signature, body, name, limit):
    client = signed(signature, **{f"max_{name}": limit})
    check_error(client.post(json.dumps(body(30)), JSON), 413, f"limit.{name}")
    assert client.post(json.dumps(body(10)), JSON).json() == 1


def test_columns_are_counted_before_they_are_split(signed):
    reply, peak = post_traced(signed(COLUMNS), npy(np.zeros((1, 500_000), "u1")), NPY)
    check_error(reply, 422, "input.shape", "found 500000 without names")
    assert peak < 5_000_000


@pytest.mark.parametrize("key", ["inputs", "outputs"])
def test_v2_tensors_are_counted_before_they_are_read(serve, key):
    tensor = {"name": "x", "shape": [1], "datatype": "FP32", "data": [1]}
    body = {"inputs": [tensor], key: [tensor, *({"name": str(n)} for n in range(50_000))]}
    check_error(serve(inference=ONE).post(json.dumps(body), JSON), 413, "limit.parts")


@pytest.mark.parametrize("number", ["NaN", "Infinity", "1" + "0" * 400], ids=lambda text: text[:8])
def test_a_number_that_cannot_be_divided(signed, number):
    client = signed({"json": {"items": {"multipleOf": 0.3}}})
    check_error(client.post(f"[{number}]", JSON), 422, "input.schema", "$[0]", "multipleOf")


@pytest.mark.parametrize("keyword", ["anyOf", "oneOf"])
def test_a_choice_of_schemas_keeps_few_errors(signed, keyword):
    client = signed({"json": {keyword: [{"type": "array", "items": {"type": "string"}}, {"type": "null"}]}})
    assert client.post('["a"]', JSON).json() == 1
    reply, peak = post_traced(client, json.dumps([1] * 10_000), JSON)
    check_error(reply, 422, "input.schema")
    assert peak < 5_000_000


def test_unique_items_are_not_compared_in_pairs(signed, monkeypatch):
    draft = "https://json-schema.org/draft/2020-12/schema"
    client = signed({"json": {"$schema": draft, "uniqueItems": True, "properties": {"a": {"$ref": "#"}}}})
    monkeypatch.setattr("jsonschema._utils.equal", None)
    assert client.post('{"a": [{"b": 1}, {"b": 2}]}', JSON).json() == 1


@pytest.mark.parametrize(
    ("schema", "body", "status"),
    [
        ({"uniqueItems": True}, '[1, true, "1", [1], [true], {"a": 1}, [["a", 1]], null, 0, false]', 200),
        ({"uniqueItems": True}, '[{"a": 1, "b": [2]}, 3, {"b": [2.0], "a": 1}]', 422),
        ({"uniqueItems": True}, "[9007199254740993, 9007199254740992]", 200),
        ({"uniqueItems": True}, '"aa"', 200),
        ({"uniqueItems": False}, "[1, 1]", 200),
        ({"items": {"type": "integer"}}, "[1, 2.0]", 200),
        ({"items": {"type": "integer"}}, "[1, 2.5]", 422),
        ({"items": {"type": "number"}}, "[1, true]", 422),
        ({"items": {"type": "number", "maximum": 1}}, "[1, 2]", 422),
        ({"items": {"type": ["string", "null"]}}, '["a", null]', 200),
    ],
)
def test_keywords_keep_their_meaning(signed, schema, body, status):
    assert signed({"json": schema}).post(body, JSON).status == status


def test_a_loop_of_references_that_no_request_reaches(signed):
    schema = {"properties": {"loop": {"$ref": "#/$defs/loop"}}, "$defs": {"loop": {"$ref": "#/$defs/loop"}}}
    assert signed({"json": schema}).post("{}", JSON).json() == 1


def test_many_definitions_that_refer_to_each_other(signed):
    properties = {f"p{n}": {"$ref": f"#/$defs/T{n}"} for n in range(40)}
    definitions = {f"T{n}": {"type": "object", "properties": copy.deepcopy(properties)} for n in range(40)}
    client = signed({"json": {"$ref": "#/$defs/T0", "$defs": definitions}})
    assert client.post('{"p1": {"p2": {}}}', JSON).json() == 1
    check_error(client.post('{"p1": {"P 2": 3}}', JSON), 422, "input.schema", "$.p1.p2")


def test_a_recursive_choice_is_not_checked_once_for_each_branch(signed):
    lists = [
        {"type": "array", "items": {"$ref": "#"}, **rest} for rest in ({"uniqueItems": True}, {"maxItems": 1})
    ]
    client, depth = signed({"json": {"anyOf": [{"type": "number"}, *lists]}}), 12
    with patch.object(bulk, "_all_pass", side_effect=bulk._all_pass) as check:
        assert client.post("[" * depth + "1,2" + "]" * depth, JSON).json() == 1
    assert 0 < check.call_count <= depth**2
