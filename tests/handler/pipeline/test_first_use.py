"""A first request imports nothing, and a load imports nothing large that its model never uses."""

import pickle
import subprocess
import sys

import joblib
import pandas
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from mimeserve.serializers.values.texts import LEAST_ROWS
from tests.support import pictures
from tests.support.artifacts import linear_folder
from tests.support.models import CSV, JSON, NPY, ROWS, linear, make_folder, write

PROGRAM = """
import pickle, sys
from mimeserve.handler.hosts.local import LocalModel

requests, model = pickle.load(sys.stdin.buffer), LocalModel(sys.argv[1])
loaded = set(sys.modules)
for body, content_type, accept in requests:
    (reply,) = model([model.request(body, {"Content-Type": content_type, "Accept": accept})])
    assert reply.status == 200, reply.body
assert loaded == set(sys.modules), sorted(set(sys.modules) - loaded)
print(*sorted(loaded & {"torch", "pandas", "pyarrow", "PIL"}))
"""
HOOKS = """
def model_fn(_):
    return 2

def predict_fn(data, model):
    print("called")
    return data * model
"""
COLUMNS = {"handler": {"input": {"columns": dict.fromkeys("abc", "float32")}}}
ARRAYS = [(write(ROWS, each), each, each) for each in (JSON, CSV, NPY)]
TABLES = [
    request
    for rows in (1, LEAST_ROWS + 1)
    for request in (
        (b"a,b,c\n" + b"1,2,3\n" * rows, CSV, NPY),
        (b"[%s]" % b",".join([b'{"a":1,"b":2,"c":3}'] * rows), JSON, CSV),
    )
]


def large_packages(folder, requests):
    """Those that the load has imported, in a fresh process whose requests then import nothing."""
    command = [sys.executable, "-c", PROGRAM, folder]
    done = subprocess.run(command, input=pickle.dumps(requests), capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.decode().split()


@pytest.mark.parametrize(("kind", "packages"), [("auto", ["torch"]), ("numpy", [])])
def test_a_hook_with_no_example_is_not_called_at_load(tmp_path, kind, packages):
    make_folder(tmp_path, inference=HOOKS, config={"handler": {"hook_input": kind}})
    assert large_packages(tmp_path, ARRAYS) == ["called"] * len(ARRAYS) + packages


def test_a_function_of_columns(tmp_path):
    script = "def model_fn(_):\n    return lambda frame: frame"
    make_folder(tmp_path, inference=script, config=COLUMNS, example_json="[[1, 2, 3]]")
    assert large_packages(tmp_path, ARRAYS + TABLES) == ["pandas", "pyarrow"]


def test_a_torch_model_of_columns_needs_no_table_library(tmp_path):
    assert large_packages(make_folder(tmp_path, linear(), config=COLUMNS), ARRAYS + TABLES) == ["torch"]


def test_an_onnx_model_needs_no_large_package(tmp_path):
    assert large_packages(linear_folder(tmp_path, "onnx"), ARRAYS + TABLES) == []


def test_a_model_of_pictures(tmp_path):
    make_folder(tmp_path, pictures.classifier(), config={"handler": {"image": {"resize": [8, 8]}}})
    requests = [(pictures.picture(format=each), f"image/{each}", JSON) for each in ("jpeg", "png", "webp")]
    assert large_packages(tmp_path, requests) == ["PIL", "torch"]


@pytest.mark.parametrize("script", [None, "def predict_fn(data, model):\n    return model.predict(data)"])
def test_an_estimator(tmp_path, script):
    steps = make_column_transformer((StandardScaler(), ["a", "b"]), (OneHotEncoder(), ["c"]))
    frame = pandas.DataFrame({"a": [1, 2], "b": [2, 1], "c": [3, 4]})
    model = make_pipeline(steps, LinearRegression()).fit(frame, [0, 1])
    joblib.dump(model, make_folder(tmp_path, inference=script) / "model.joblib")
    assert large_packages(tmp_path, TABLES) == ["pandas", "pyarrow"]
