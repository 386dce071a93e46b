"""A V2 output holds what its name says."""

import json

import joblib
import numpy as np
import pytest
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from mimeserve.testing import Client
from tests.support.models import JSON, make_folder

X, Y = load_iris(return_X_y=True)
ROWS = X[::50]


def ask(folder, model, names, **settings):
    joblib.dump(model.fit(X, Y), make_folder(folder, config={"handler": settings}) / "model.joblib")
    tensor = {"name": "x", "shape": ROWS.shape, "datatype": "FP64", "data": ROWS.ravel().tolist()}
    body = {"inputs": [tensor], "outputs": [{"name": name} for name in names]}
    return Client(folder).post(json.dumps(body), JSON)


@pytest.mark.parametrize(
    "settings", [{}, {"output": "probabilities"}, {"output": ["label", "probabilities"]}], ids=str
)
@pytest.mark.parametrize(
    "names",
    [
        ["predict_proba"],
        ["decision_function"],
        ["predict"],
        ["predict_proba", "predict", "decision_function"],
    ],
    ids="+".join,
)
def test_an_output_is_the_result_of_its_method(tmp_path, names, settings):
    model = make_pipeline(StandardScaler(), LogisticRegression())
    reply = ask(tmp_path, model, names, **settings)
    assert reply.status == 200, reply.body
    for name, output in zip(names, reply.json()["outputs"], strict=True):
        assert output["name"] == name
        np.testing.assert_allclose(np.reshape(output["data"], output["shape"]), getattr(model, name)(ROWS))


@pytest.mark.parametrize(
    ("model", "names"),
    [
        (Ridge(), ["price"]),
        (Ridge(), ["predict_proba"]),
        (RidgeClassifier(), ["predict_proba"]),
        (RidgeClassifier(), ["decision_function", "price"]),
        (StandardScaler(), ["predict"]),
    ],
)
def test_an_output_that_the_model_lacks_is_refused(tmp_path, model, names):
    reply = ask(tmp_path, model, names)
    assert reply.status == 422
    assert reply.json()["type"] == "envelope.unknown_output"
    assert reply.json()["error"].endswith(f"found {names[-1]!r}")
