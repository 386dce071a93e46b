"""Scripts for SageMaker's XGBoost container, against XGBoost's own answers."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
import xgboost

from mimeserve.cli.checking import report
from mimeserve.testing import Client
from tests.support.models import CSV, JSON, make_folder
from tests.support.saved.xgb import CSV_ROWS, INPUT_FN, LIBSVM_ROWS, MODEL_FN, ROWS, predict, train

NAMES, LIBSVM = ["a", "b", "c"], "text/libsvm"
PREDICT_FN = "def predict_fn(data, model): return model.predict(data, validate_features=False)\n"
OUTPUT_FN = "import json\ndef output_fn(scores, accept): return json.dumps(scores.tolist())\n"
TRANSFORM_FN = """
from sagemaker_xgboost_container import encoder
def transform_fn(model, body, content_type, accept):
    return model.predict(encoder.decode(body, content_type), validate_features=False).tolist(), accept
"""
CLASSIFIER = """
def model_fn(model_dir):
    model = xgb.XGBClassifier()
    model.load_model(model_dir + "/xgboost-model.json")
    return model
"""
BODIES = [
    *((CSV_ROWS.replace(",", mark), CSV, ROWS) for mark in ",;\t|"),
    ("1.5 -2 0", CSV, ROWS[2:]),
    (CSV_ROWS + "\n", "text/csv; charset=utf-8", ROWS),
    ("0.5,,2", CSV, ROWS[:1]),
    ("-1,0.25,", CSV, ROWS[1:2]),
    (",,\n0,1,2", CSV, [[np.nan] * 3, [0, 1, 2]]),
    ("0,1,2\n,,", "text/csv; empty_rows=keep", [[0, 1, 2], [np.nan] * 3]),
    ("0,1,2\n1,1,1", CSV, [[0, 1, 2], [1, 1, 1]]),
    (LIBSVM_ROWS, LIBSVM, ROWS),
    ("1 1:0.25", "text/x-libsvm", [[np.nan, 0.25, np.nan]]),
    ("1 1:0.5 3:2", "text/libsvm; first_index=1", ROWS[:1]),
]


@pytest.fixture
def serve(tmp_path):
    def serve(script, names=None, settings=None, **files):
        make_folder(tmp_path, inference=script, config={"handler": settings or {}}, **files)
        booster = train(tmp_path, names, objective="binary:logistic")
        return Client(tmp_path), booster

    return serve


def same(reply, expected):
    assert reply.status == 200, reply.body
    np.testing.assert_array_equal(np.array(reply.json(), np.float32), expected, strict=False)
    assert np.shape(reply.json()) == np.shape(expected)


@pytest.mark.parametrize("names", [None, NAMES])
@pytest.mark.parametrize(
    "hooks", [*map("".join, product(["", INPUT_FN], ["", PREDICT_FN], ["", OUTPUT_FN])), TRANSFORM_FN]
)
def test_every_mix_of_hooks(serve, hooks, names):
    client, booster = serve(MODEL_FN + hooks, names)
    for body, content_type, rows in BODIES:
        same(client.post(body, content_type, JSON), predict(booster, np.array(rows)))


@pytest.mark.parametrize(
    ("script", "gets"),
    [
        ("def predict_fn(x, model): return model.predict(x)", "a DMatrix"),
        ("def predict_fn(x: xgb.DMatrix, model): return model.predict(x)[: x.num_row()]", "a DMatrix"),
        ("def predict_fn(x, m):\n assert isinstance(x, xgb.DMatrix)\n return m.predict(x)", "a DMatrix"),
        ("def predict_fn(x, m): return m.inplace_predict(x.get_data())", "a DMatrix"),
        ("from helpers import given as predict_fn", "a DMatrix"),
        (
            PREDICT_FN
            + "def train(): data = xgb.DMatrix([])\nif __name__ == '__main__': data = xgb.DMatrix([])",
            "a DMatrix",
        ),
        (
            "load = model_fn\ndef model_fn(path): return {'folds': [load(path), load(path)]}\n"
            "def predict_fn(x, model): return sum(each.predict(x) for each in model['folds']) / 2",
            "a DMatrix",
        ),
        ("def predict_fn(x, m): return m.predict(xgb.DMatrix(x), validate_features=False)", "a NumPy array"),
        ("def predict_fn(x, model): return model.inplace_predict(x)", "a NumPy array"),
        ("import helpers\ndef predict_fn(x, model): return model.predict(helpers.own(x))", "a NumPy array"),
        (CLASSIFIER + "def predict_fn(x, m): return m.predict_proba(x)[:, 1] + 0 * m.predict(x)", "a NumPy"),
    ],
)
def test_what_predict_fn_gets(serve, script, gets):
    helpers = """
        from xgboost import DMatrix as Matrix
        def given(x, model): return model.predict(x)
        def own(x): return Matrix(x, feature_names=["a", "b", "c"])
        """
    client, booster = serve(MODEL_FN + script, NAMES, code__helpers_py=helpers)
    assert f"\nhook gets  {gets}" in report(client)[0]
    same(client.post(CSV_ROWS, CSV), predict(booster))
    same(client.post(LIBSVM_ROWS, LIBSVM), predict(booster))


HOLDING = "load = model_fn\ndef model_fn(path): return {}\n"
OWN = "def own(x): return xgb.DMatrix(x)\n"


@pytest.mark.parametrize(
    "script",
    [
        "def get_data(x): return x\ndef predict_fn(x, m): return m.predict(xgb.DMatrix(get_data(x)))",
        CLASSIFIER.replace("xgb.XGBClassifier", "Mine")
        + "class Mine(xgb.XGBClassifier): pass\n"
        + "def predict_fn(x, m): return m.predict(x, output_margin=True)",
        OWN + HOLDING.format("[load(path), own]") + "def predict_fn(x, m): return m[0].predict(m[1](x))",
        OWN + "def predict_fn(x, m):\n x = globals()['own'](x)\n return m.predict(x)",
        OWN + "def predict_fn(x, m):\n if hasattr(x, 'shape'): x = own(x)\n return m.predict(x)",
        OWN + "def predict_fn(x, m):\n if len(x): return m.predict(own(x))\n return m.predict(x)",
        OWN + "def predict_fn(x, m): return m.predict(own(x)) if len(x) else m.predict(x)",
        "def predict_fn(x, m):\n try: return m.predict(x)\n except TypeError: return m.inplace_predict(x)",
    ],
)
def test_a_predict_fn_that_works_with_an_array_gets_one(serve, script):
    client, booster = serve(MODEL_FN + script)
    assert "hook gets  a NumPy array" in report(client)[0]
    same(client.post(CSV_ROWS, CSV), predict(booster, output_margin="Mine" in script))


@pytest.mark.parametrize(
    "script",
    [
        HOLDING.format("load(path), 1") + "def predict_fn(x, m):\n b, _ = m\n return b.predict(data=x)",
        "class Own:\n def __init__(s, b): s.b = b\n def predict(s, x): return s.b.predict(x)\n"
        + HOLDING.format("Own(load(path))")
        + PREDICT_FN.replace(", validate_features=False", ""),
        HOLDING.format("{'a': load(path)}")
        + "def predict_fn(x, m):\n for _, b in m.items(): y = b.predict(x)\n return y",
        "def predict_fn(x, m):\n try: return m.predict(x)\n except Exception as e: raise ValueError(e)",
    ],
)
def test_the_input_is_followed_to_the_booster(serve, script):
    client, booster = serve(MODEL_FN + script)
    same(client.post(CSV_ROWS, CSV), predict(booster))


def test_the_setting_overrules(serve):
    script = CLASSIFIER + "def predict_fn(x, model): return model.get_booster().predict(x)"
    client, booster = serve(MODEL_FN + script, NAMES, {"hook_input": "dmatrix"})
    same(client.post(CSV_ROWS, CSV), predict(booster))


def test_other_requests_become_a_dmatrix_or_are_refused(serve):
    client, booster = serve("def predict_fn(x, model): return model.predict(x, pred_contribs=True)", NAMES)
    expected = predict(booster, ROWS[2:], pred_contribs=True)
    same(client.post("c,a,b\n0,1.5,-2", CSV), expected)
    same(client.post('[{"c": 0, "a": 1.5, "b": -2}]', JSON), expected)
    same(client.post("[[1.5, -2, 0]]", JSON), expected)
    for body in ("[[1, 2]]", "[[1, 2, 3, 4]]", "[[[1, 2, 3]]]", '"text"', '{"x": [[1]]}', '[{"x": 1}]'):
        assert client.post(body, JSON).status == 422, body


@pytest.mark.parametrize("wrap", ["xgb.DMatrix", ""])
@pytest.mark.parametrize("loader", ["", CLASSIFIER])
def test_columns_go_by_position_unless_their_names_contradict_it(serve, loader, wrap):
    reader = f"import io, pandas\ndef input_fn(body, _): return {wrap}(pandas.read_csv(io.StringIO(body)))"
    client, booster = serve(MODEL_FN + loader + reader, NAMES)
    for header in ("a,b,c", "0,1,2"):
        same(
            client.post(f"{header}\n{CSV_ROWS}", CSV), predict(booster) > 0.5 if loader else predict(booster)
        )
    assert client.post(f"c,b,a\n{CSV_ROWS}", CSV).status == 422
    if wrap:
        assert b"rows of 3 columns, found 2" in client.post("a,b\n1,", CSV).body
    else:
        assert [client.post(f"{each}\n{CSV_ROWS}", CSV).status for each in ("C,B,A", "2,1,0")] == [422] * 2


def test_a_dmatrix_keeps_its_margins(serve):
    reader = "def input_fn(body, _): return xgb.DMatrix([[1, 2, 3]], base_margin=[-2])"
    client, booster = serve(MODEL_FN + reader)
    same(client.post("x", CSV), booster.predict(xgboost.DMatrix([[1, 2, 3]], base_margin=[-2])))


@pytest.mark.parametrize(("given", "taken"), [("{}, 'id'", "x[0]"), ("dict(rows={}, id=1)", "x['rows']")])
def test_a_dmatrix_among_other_things_gets_a_line_for_each_row(serve, given, taken):
    script = f"""
from sagemaker_xgboost_container.encoder import csv_to_dmatrix
def input_fn(body, _): return {given.format("csv_to_dmatrix(body)")}
def predict_fn(x, model): return model.predict({taken})
"""
    client, booster = serve(MODEL_FN + script)
    lines = client.post(CSV_ROWS, CSV, CSV).body.splitlines()
    np.testing.assert_array_equal(np.array(lines, np.float32), predict(booster))


def test_categories_reach_the_dmatrix(tmp_path):
    frame = pd.DataFrame({"size": np.arange(30.0) % 2, "kind": pd.Categorical(["x", "y", "z"] * 10)})
    matrix = xgboost.DMatrix(frame, frame.kind.cat.codes, enable_categorical=True)
    booster = xgboost.train({"nthread": 1}, matrix, 3)
    booster.save_model(tmp_path / "xgboost-model.json")
    client = Client(make_folder(tmp_path, inference="def predict_fn(x, model): return model.predict(x)"))
    for has_header in (True, False):
        same(
            client.post(frame[1:3].to_csv(index=False, header=has_header), CSV), booster.predict(matrix)[1:3]
        )


def test_the_containers_package(serve):
    script = """
from sagemaker_xgboost_container import distributed, encoder
from sagemaker_xgboost_container.constants.xgb_content_types import X_LIBSVM
from sagemaker_xgboost_container.data_utils import get_dmatrix
def output_fn(scores, accept):
    return encoder.json_to_jsonlines({"a": [X_LIBSVM, 1]}) if len(scores) == 1 else get_dmatrix("a", "csv")
"""
    client, _ = serve(MODEL_FN + INPUT_FN + script)
    assert client.post("1,2,3", CSV).body == b'"text/x-libsvm"\n1\n'
    assert b"get_dmatrix exists only in SageMaker's" in client.post(CSV_ROWS, CSV).body
    assert [client.post("1,x,3", kind).status for kind in (CSV, LIBSVM, JSON)] == [400, 400, 415]
