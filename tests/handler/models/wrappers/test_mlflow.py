import json
import sys

import mlflow
import numpy as np
import pandas as pd
import pytest
from mlflow.models import ModelSignature, infer_signature
from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression, Ridge

from mimeserve import RequestError, encode
from mimeserve.handler.common.errors import LoadError
from mimeserve.handler.models.base import Input
from mimeserve.serializers.values.table import Table
from mimeserve.testing import Client
from tests.support.models import CSV, JSON, ROWS, SCORES, linear, make_folder, needs_torch

QUICK = {"pip_requirements": []}  # inferring them starts another process


def without_mlflow(monkeypatch):
    monkeypatch.setitem(sys.modules, "mlflow", None)


def example_reply(client):
    return client.post(*encode(client.model.service.pipeline.model.example)).json()


@pytest.mark.parametrize(
    ("as_frame", "options"),
    [
        (True, {"serialization_format": "skops"}),
        (False, {"serialization_format": "cloudpickle", "pyfunc_predict_fn": "predict_proba"}),
    ],
)
def test_sklearn_needs_no_mlflow(tmp_path, monkeypatch, as_frame, options):
    features, labels = load_iris(return_X_y=True, as_frame=as_frame)
    rows, estimator = features[::50], LogisticRegression(max_iter=500).fit(features, labels)
    mlflow.sklearn.save_model(estimator, tmp_path / "iris", input_example=rows, **options, **QUICK)
    expected = mlflow.pyfunc.load_model(tmp_path / "iris").predict(rows).tolist()
    without_mlflow(monkeypatch)
    client = Client(tmp_path)
    reply = client.post(json.dumps(np.asarray(rows).tolist()), JSON)
    np.testing.assert_allclose(reply.json(), expected, rtol=1e-12)
    assert example_reply(client) == reply.json()
    assert client.post("[[1, 2]]", JSON).status == 422
    body = pd.DataFrame(rows).to_csv(index=False)
    assert client.post(body, f"{CSV}; header=present").json() == reply.json()
    assert as_frame or client.post(body, CSV).json()["type"] == "csv.ambiguous"


@pytest.mark.parametrize("format", ["pickle", "pt2"])
def test_pytorch_needs_no_mlflow(tmp_path, monkeypatch, format):
    needs_torch("2.2", "torch.export.Dim, without which MLflow saves no module")
    rows = np.array(ROWS, "float32")
    mlflow.pytorch.save_model(linear(), tmp_path, input_example=rows, serialization_format=format, **QUICK)
    without_mlflow(monkeypatch)
    client = Client(tmp_path)
    assert client.post("1,2,3\n4,5,6\n", CSV).json() == example_reply(client) == SCORES


def save_function(path, function, signature, **options):
    mlflow.pyfunc.save_model(path, python_model=function, signature=signature, **options, **QUICK)
    return path


@pytest.fixture(scope="module")
def repeater(tmp_path_factory):
    class Repeater(mlflow.pyfunc.PythonModel):
        def predict(self, context, model_input, params):
            return (model_input["code"] * params["times"] + model_input.get("end", "")).tolist()

    example = pd.DataFrame({"code": ["x"]}), {"times": 2}
    columns = Schema([ColSpec("string", "code"), ColSpec("string", "end", required=False)])
    signature = ModelSignature(columns, params=ParamSchema([ParamSpec("times", "long", 2)]))
    return save_function(tmp_path_factory.mktemp("repeater"), Repeater(), signature, input_example=example)


def test_columns(repeater):
    client = Client(repeater)
    assert client.post("code\n007\n", CSV).json() == ["007007"]
    assert client.post('[{"end": "!", "code": "a", "extra": 1}]', JSON).json() == ["aa!"]
    assert example_reply(client) == ["xx"]
    assert client.post('[{"end": "!"}]', JSON).status == 422


def test_params(repeater):
    model, table = Client(repeater).model.service.pipeline.model, Table([np.array(["a"], object)], ["code"])
    assert model.predict(Input(table, "signature", {"times": 3})) == ["aaa"]
    for params in ({"times": 1.5}, {"times": "3"}, {"times": [3]}, {"times": True}, {"time": 3}):
        with pytest.raises(RequestError, match="time") as caught:
            model.predict(Input(table, "signature", params))
        assert (caught.value.status, caught.value.type) == (422, "input.parameters")


def test_params_in_a_v2_request(repeater):
    client, tensor = Client(repeater), {"name": "code", "shape": [1], "datatype": "BYTES", "data": ["a"]}

    def ask(**parameters):
        return client.post(json.dumps({"inputs": [tensor], "parameters": parameters}), JSON).json()

    assert ask(times=3, content_type="pd")["outputs"][0]["data"] == ["aaa"]
    assert ask(content_type="pd")["outputs"][0]["data"] == ["aa"]
    assert ask(times="3")["type"] == "input.parameters"


def test_from_a_model_fn(repeater, tmp_path):
    hook = f"import mlflow\ndef model_fn(_): return mlflow.pyfunc.load_model({str(repeater)!r})"
    assert Client(make_folder(tmp_path, inference=hook)).post("code\n007\n", CSV).json() == ["007007"]


def test_pyfunc_names_the_extra(repeater, monkeypatch):
    without_mlflow(monkeypatch)
    with pytest.raises(LoadError, match=r"install mimeserve\[mlflow\]"):
        Client(repeater)


@pytest.mark.parametrize(
    ("sample", "body", "bad"),
    [
        (["a", "b"], ["a", "b"], [[1, 2]]),
        ({"a": np.ones((1, 2)), "b": np.ones(1, "int32")}, {"b": [1], "a": [[1, 1]]}, {"a": [[1, 1]]}),
        (pd.DataFrame({"tags": [["a", "b"]]}), [{"tags": ["a", "b"]}], [{"tags": [1]}]),
    ],
)
def test_other_schemas(tmp_path, sample, body, bad):
    save_function(tmp_path, lambda model_input: repr(model_input), infer_signature(sample))
    client = Client(tmp_path)
    assert client.post(json.dumps(body), JSON).json() == mlflow.pyfunc.load_model(tmp_path).predict(sample)
    assert client.post(json.dumps(bad), JSON).status == 422


def test_an_unnamed_tensor_takes_the_estimators_names(tmp_path):
    frame = pd.DataFrame({"a": [1.0, 3, 4], "b": [2.0, 5, 1]})
    estimator, signature = Ridge().fit(frame, [1, 2, 3]), infer_signature(frame.to_numpy())
    mlflow.sklearn.save_model(
        estimator, tmp_path / "m", signature=signature, serialization_format="cloudpickle", **QUICK
    )
    client, expected = Client(tmp_path), pytest.approx(estimator.predict(frame[:1]))
    assert client.post("b,a\n2,1\n", CSV).json() == expected
    assert client.post("[[1, 2]]", JSON).json() == expected


@pytest.mark.parametrize("has_signature", [True, False])
@pytest.mark.parametrize("flavor", ["sklearn", "xgboost", "pyfunc of sklearn"])
def test_probabilities_and_kept_columns(tmp_path, flavor, has_signature):
    from xgboost import XGBClassifier

    frame, labels = load_iris(return_X_y=True, as_frame=True)
    model = XGBClassifier(n_estimators=2) if flavor == "xgboost" else LogisticRegression(max_iter=500)
    signature = infer_signature(frame) if has_signature else None
    options = {} if flavor == "xgboost" else {"serialization_format": "cloudpickle"}
    getattr(mlflow, flavor.split()[-1]).save_model(
        model.fit(frame, labels), tmp_path / "m", signature=signature, pip_requirements=[], **options
    )
    if flavor.startswith("pyfunc"):
        hook = "import mlflow\ndef model_fn(path):\n    return mlflow.pyfunc.load_model(path + '/m')"
        make_folder(tmp_path, inference=hook)
    sent, client = frame[::50].assign(id=["007", "08", "9"]), Client(tmp_path)
    accept = f"{JSON}; keep=id; output=label+probability"
    wanted = [
        {"id": key, "label": label, "probability": pytest.approx(row[label])}
        for key, label, row in zip(
            sent["id"], model.predict(frame[::50]), model.predict_proba(frame[::50]), strict=True
        )
    ]
    assert client.post(sent.to_csv(index=False), CSV, accept).json() == wanted
    body = json.dumps({"dataframe_split": sent.to_dict("split")})
    assert client.post(body, JSON, accept).json() == {"predictions": wanted}
