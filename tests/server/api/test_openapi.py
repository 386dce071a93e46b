"""The OpenAPI document describes what the model takes."""

import json

import pytest
from jsonschema import Draft202012Validator
from openapi_spec_validator import validate

JSON = "application/json"


@pytest.mark.parametrize(
    ("signature", "good", "bad"),
    [
        ("{tensor: {dtype: uint8, shape: [-1, 2]}}", [[1, 2]], [[1, 300]]),
        ("{tensors: {a: {dtype: int64, shape: [-1]}, b: {dtype: str}}}", {"a": [1], "b": ["x"]}, {"a": [1]}),
        ("{columns: {age: int64, city: {dtype: str, default: x}}}", [{"age": 3}], [{"age": "old"}]),
        ("{json: {type: array, items: {$ref: '#/$defs/n'}, $defs: {n: {type: integer}}}}", [1], ["a"]),
    ],
)
def test_openapi_agrees_with_the_server(mount, signature, good, bad):
    model = "def model_fn(model_dir):\n    return lambda data: 1\n"
    config = f"handler:\n  input: {signature}\n"
    app, client = mount(
        {"inference.py": model, "model-config.yaml": config, "example.json": json.dumps(good)}
    )
    assert app.wait()
    document = client.get("/ml/openapi.json").json()
    validate(document)
    assert document["servers"] == [{"url": "/ml"}]
    body = document["paths"]["/invocations"]["post"]["requestBody"]["content"][JSON]
    assert body["example"] == good
    schema = Draft202012Validator({**body["schema"], "components": document["components"]})
    assert [schema.is_valid(each) for each in (good, bad)] == [True, False]
    assert [client.post("/ml/invocations", json=each).status_code for each in (good, bad)] == [200, 422]
