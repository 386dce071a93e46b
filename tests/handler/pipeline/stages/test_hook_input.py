"""What a hook that predicts is given, by the container that its script was written for."""

import json

import cloudpickle
import numpy as np
import pytest
from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import VotingRegressor
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from mimeserve.cli.checking import report
from mimeserve.testing import Client
from tests.support.calls import BY_NAME, USERS
from tests.support.models import CSV, JSON, make_folder

KIND = "def predict_fn(x, model): return type(x).__name__\n"
IN_A_DICT = "import joblib\ndef model_fn(path): return {'model': joblib.load(path + '/model.pkl')}\n"
RIDGE = Ridge().fit(USERS.to_numpy(), [1, 2, 4])


@pytest.fixture
def around(tmp_path):
    def around(estimator, code, hook_input="auto", **files):
        make_folder(tmp_path, inference=code, config={"handler": {"hook_input": hook_input}}, **files)
        (tmp_path / "model.pkl").write_bytes(cloudpickle.dumps(estimator))
        return Client(tmp_path)

    return around


@pytest.mark.parametrize(
    ("start", "setting", "kind", "shown"),
    [
        (
            "",
            "auto",
            "HookArray",
            "a NumPy array, or a DataFrame for names or text: the model is an estimator",
        ),
        (IN_A_DICT, "auto", "HookArray", "a NumPy array: the model is an estimator"),
        ("import torch\n", "auto", "Tensor", "a tensor, or a DataFrame for names or text: that is what the"),
        ("from helpers import *\n", "auto", "Tensor", "a tensor"),
        ("def model_fn(_): return len\n", "auto", "Tensor", "a tensor: that is what the PyTorch container"),
        ("", "tensor", "Tensor", "a tensor, or a DataFrame for text: the setting hook_input says so"),
        ("import torch\n", "numpy", "HookArray", "a NumPy array"),
    ],
)
def test_the_decision(around, start, setting, kind, shown):
    client = around(RIDGE, start + KIND, setting, code__helpers_py="from torch import nn")
    assert client.post("[[1, 2]]", JSON).json() == kind
    assert f"\nhook gets  {shown}" in report(client)[0]


@pytest.mark.parametrize(
    "result",
    ["x.std()", "type(x.std()).__name__", "x.astype(int)", "x.max(axis=0)", "(x * 2)[:, 1]", "str(x.dtype)"],
)
def test_the_array_is_the_scikit_learn_containers(around, result):
    x = np.array([[1.5, 2], [3, 8]], np.float32)
    found = around(RIDGE, f"def predict_fn(x, model): return {result}").post("1.5,2\n3,8", CSV).json()
    assert found == pytest.approx(np.asarray(eval(result, {"x": x})))


@pytest.mark.parametrize(
    "argument",
    ["x", "x.numpy()", "x.detach().cpu().numpy()", "pandas.DataFrame(x.numpy(), columns=['age', 'spend'])"],
)
@pytest.mark.parametrize("start", ["import pandas\n", "import pandas, torch\n"])
def test_bare_numbers_reach_a_pipeline_that_picks_columns_by_name(around, start, argument):
    client = around(BY_NAME, f"{start}def predict_fn(x, model): return model.predict({argument})")
    rows = USERS + 0.1
    assert client.post(json.dumps(rows.to_numpy().tolist()), JSON).json() == BY_NAME.predict(rows).tolist()


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("id,spend,age\n7,1.1,20", {"age": [20], "spend": [1.1]}),
        ("born,paid\n2006,1.1", {"born": [2006], "paid": [1.1]}),
    ],
    ids=["the estimator's columns", "those that the hook computes them from"],
)
def test_names_give_a_frame(around, body, expected):
    found = around(BY_NAME, "def predict_fn(x, model): return x.to_dict('list')").post(body, CSV).json()
    assert list(found.items()) == list(expected.items())


def test_the_setting_gives_any_script_the_whole_object(around):
    client = around(RIDGE, "def predict_fn(x, model): return repr(x)", "object")
    assert client.post('{"inputs": [1]}', JSON).json() == "{'inputs': [1]}"


PREDICT = "def predict_fn(x, model): return model.predict(x)"


@pytest.mark.parametrize(
    "estimator",
    [
        Ridge(),
        TransformedTargetRegressor(Ridge(), func=np.log1p, inverse_func=np.expm1),
        VotingRegressor([("only", BY_NAME)]),
        make_pipeline(FunctionTransformer(lambda frame: frame[["age"]]), Ridge()),
    ],
    ids=lambda each: type(each).__name__,
)
@pytest.mark.parametrize("setting", ["auto", "tensor"])
def test_the_estimator_takes_whatever_its_hook_is_given(around, estimator, setting):
    estimator = clone(estimator).fit(USERS, [1, 2, 4])
    client, (expected,) = around(estimator, PREDICT, setting), estimator.predict(USERS[:1])
    for body in ("[[20, 1.5]]", '{"rows": [[20, 1.5]]}', '[{"spend": 1.5, "age": 20}]'):
        assert client.post(body, JSON).json() == [pytest.approx(expected)], body
    for body in ("[20, 1.5]", '{"spend": 1.5, "age": 20}'):
        assert client.post(body, JSON).json() == pytest.approx(expected), body


@pytest.mark.parametrize(("argument", "shape"), [("x", ()), ("[x]", (1,))])
def test_one_lone_text(around, argument, shape):
    estimator = make_pipeline(CountVectorizer(), Ridge()).fit(["good", "bad"], [1, 0])
    client = around(estimator, PREDICT.replace("(x)", f"({argument})"))
    assert (
        client.post("good", "text/plain", JSON).json() == estimator.predict(["good"]).reshape(shape).tolist()
    )


@pytest.mark.parametrize("sent", [{"rows": [[20, 1.5]]}, {"rows": [[20, 1.5]], "id": "a"}])
def test_an_object_of_the_scripts_own_with_no_envelope(around, monkeypatch, sent):
    monkeypatch.setenv("MIMESERVE_ENVELOPE", "none")
    client = around(RIDGE, PREDICT.replace("(x)", "(x['rows'])"))
    assert client.post(json.dumps(sent), JSON).json() == pytest.approx(RIDGE.predict(sent["rows"]))
