"""The request and reply forms on TF Serving's REST page."""

import json

import pytest

from tests.support.models import JSON, check_error

ECHO = "def model_fn(_): return lambda data: data"
SHOW = "def model_fn(_): return repr"
ROWS = [[1, 2], [3, 4]]
BY_ROW = [{"total": 3, "twice": [2, 4]}, {"total": 7, "twice": [6, 8]}]
BY_NAME = {"total": [3, 7], "twice": [[2, 4], [6, 8]]}
HI = {"b64": "aGk="}


def post(client, **document):
    return client.post(json.dumps({"signature_name": "serving_default", **document}), JSON)


def returning(expression):
    return f"import numpy as np, pandas as pd\ndef model_fn(_): return lambda x: {expression}"


@pytest.mark.parametrize(
    ("expression", "predictions", "outputs"),
    [
        ("{'total': x.sum(1), 'twice': x * 2}", BY_ROW, BY_NAME),
        ("{'total': x.sum(1).tolist(), 'twice': (x * 2).tolist()}", BY_ROW, BY_NAME),
        ("{'total': x.sum(1)}", [3, 7], [3, 7]),
        ("x", ROWS, ROWS),
        (
            "(x[:, 0], x[:, 1])",
            [{"output-0": 1, "output-1": 2}, {"output-0": 3, "output-1": 4}],
            {"output-0": [1, 3], "output-1": [2, 4]},
        ),
        (
            "pd.DataFrame({'n': x[:, 0], 'raw': [b'hi', None]})",
            [{"n": 1, "raw": HI}, {"n": 3, "raw": None}],
            {"n": [1, 3], "raw": [HI, None]},
        ),
        ("np.array([b'hi', b'\\xff'])", [HI, {"b64": "/w=="}], [HI, {"b64": "/w=="}]),
        # These have no row for each instance, so nothing is split.
        ("{'a': [1, 2, 3], 'b': [4, 5, 6]}", *[{"a": [1, 2, 3], "b": [4, 5, 6]}] * 2),
        ("{'total': x.sum(1), 'version': 'ab'}", *[{"total": [3, 7], "version": "ab"}] * 2),
    ],
)
def test_the_reply_has_the_form_of_the_request(serve, expression, predictions, outputs):
    client = serve(inference=returning(expression))
    assert post(client, instances=ROWS).json() == {"predictions": predictions}
    assert post(client, inputs=ROWS).json() == {"outputs": outputs}


def test_instances_alone_are_mlflows(serve):
    client = serve(inference=returning("{'total': x.sum(1), 'twice': x * 2}"))
    assert client.post(json.dumps({"instances": ROWS}), JSON).json() == {"predictions": BY_NAME}
    named = client.post(json.dumps({"instances": ROWS}), f"{JSON}; envelope=tfserving")
    assert named.json() == {"predictions": BY_ROW}


def test_one_flat_row_is_not_taken_for_instances(serve):
    config = {"handler": {"input": {"tensor": {"dtype": "int64", "shape": [-1, 2]}}}}
    client = serve(inference=returning("{'a': x, 'b': x * 2}"), config=config)
    assert post(client, instances=[1, 2]).json() == {"predictions": {"a": [1, 2], "b": [2, 4]}}


def test_instances_that_cannot_fit_are_refused_before_they_are_split(serve):
    client = serve(inference=returning("{'a': x, 'b': x}"), config={"handler": {"max_reply_bytes": 100}})
    check_error(post(client, instances=[1] * 50), 413, "limit.reply_bytes", "at least 600")
    assert post(client, instances=[1] * 5).json() == {"predictions": [{"a": 1, "b": 1}] * 5}


def test_an_input_may_be_called_inputs(serve):
    client = serve(inference=ECHO, config={"handler": {"input": {"tensors": {"inputs": "int64"}}}})
    assert (
        post(client, inputs=ROWS).json() == post(client, inputs={"inputs": ROWS}).json() == {"outputs": ROWS}
    )


def test_b64_is_bytes(serve):
    client = serve(inference=SHOW)
    assert post(client, instances=[HI, {"b64": "/w"}]).json() == {"predictions": "[b'hi', b'\\xff']"}
    assert post(client, inputs={"image": [[HI]]}).json() == {"outputs": "{'image': [[b'hi']]}"}
    assert post(client, inputs=HI).json() == {"outputs": "b'hi'"}
    records = [{"image": HI, "caption": "seaside"}] * 40
    assert post(serve(inference=ECHO), instances=records).json() == {"predictions": records}
    for wrong in ("a", "a!==", "é", 3):
        reply = post(client, instances=[HI, {"b64": wrong}])
        check_error(reply, 400, "envelope.malformed", "$.instances[1].b64", "base64")


def test_a_hook_gets_the_bytes(serve):
    client = serve(inference="def model_fn(_): return 1\ndef predict_fn(data, _): return repr(data)")
    assert post(client, instances=[HI]).json() == {"predictions": "[b'hi']"}
    assert post(client, inputs={"image": [HI]}).json() == {"outputs": "{'image': [b'hi']}"}
    check_error(post(client, instances=["hi"]), 422, "input.not_a_number")


def test_b64_is_text_for_an_input_that_is_declared_so(serve):
    config = {"handler": {"input": {"columns": {"word": "str", "n": "int64"}}}}
    client = serve(inference=returning("x['word'] * x['n']"), config=config)
    assert post(client, instances=[{"word": HI, "n": 2}]).json() == {"predictions": ["hihi"]}


@pytest.mark.parametrize("rows", [2, 20])
def test_b64_is_found_beside_long_lists_of_numbers(serve, rows):
    code = "def model_fn(_): return lambda named: [str(named['tag'][-1]), len(named['x'])]"
    signature = {
        "tensors": {"x": {"dtype": "float32", "shape": [-1, 20]}, "tag": {"dtype": "str", "shape": [-1]}}
    }
    client = serve(inference=code, config={"handler": {"input": signature}})
    instances = [{"x": [0.5] * 20, "tag": HI}] * rows
    assert post(client, instances=instances).json() == {"predictions": ["hi", rows]}
