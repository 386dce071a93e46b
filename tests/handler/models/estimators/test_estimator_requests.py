"""Empty rows, and hooks that were written for the toolkit's tensor, with fitted estimators."""

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from mimeserve.testing import Client
from tests.support.models import CSV, make_folder

FRAME = pd.DataFrame({"grade": [1, 2, 3, 1], "spend": [60.0, 5, 3, 9]})
TARGET = [1, 2, 4, 8]


def client_of(folder, model, result=None, config=None):
    make_folder(
        folder, inference=result and f"import torch\ndef predict_fn(x, model): return {result}", config=config
    )
    joblib.dump(model, folder / "model.joblib")
    return Client(folder)


def by_column(numbers):
    encoder = OneHotEncoder(handle_unknown="ignore")
    return make_pipeline(make_column_transformer((encoder, ["grade"]), (numbers, ["spend"])), Ridge())


@pytest.mark.parametrize("model", [Ridge(), by_column(StandardScaler())])
def test_an_empty_row_is_skipped_if_the_estimator_would_refuse_it(tmp_path, model):
    reply = client_of(tmp_path, model.fit(FRAME, TARGET)).post("grade,spend\n1,60\n,\n2,5\n,\n", CSV)
    assert reply.json() == pytest.approx(model.predict(FRAME[:2]))


def test_a_row_that_the_estimator_could_take_is_never_dropped(tmp_path):
    client = client_of(tmp_path, by_column(SimpleImputer()).fit(FRAME, TARGET))
    reply = client.post("grade,spend\n1,60\n,\n2,5\n", CSV)
    assert reply.status == 422 and "row 3, column 1" in reply.json()["message"]


def test_a_pipeline_that_starts_by_passing_through(tmp_path):
    frame = pd.DataFrame({"zip": ["01", "02", "01", "03"], "grade": FRAME.grade})
    model = make_pipeline("passthrough", OneHotEncoder(), Ridge()).fit(frame, TARGET)
    assert client_of(tmp_path, model).post("grade,zip\n1,01", CSV).json() == pytest.approx(
        model.predict(frame[:1])
    )


@pytest.mark.parametrize("body", ["{},{}", "a,b\n{},{}"])
def test_a_hook_gets_a_timestamp_whole(tmp_path, body):
    rows = np.array([[1, 1_700_000_001], [2, 1_700_000_020], [1, 1_700_000_033], [5, 1_700_000_047]])
    model = make_pipeline(StandardScaler(), Ridge()).fit(rows, TARGET)
    reply = client_of(tmp_path, model, "model.predict(x)").post(body.format(*rows[0]), CSV)
    assert reply.json() == pytest.approx(model.predict(rows[:1]))


def test_a_hook_with_float32_tensors_of_its_own(tmp_path):
    client = client_of(tmp_path, Ridge().fit(FRAME, TARGET), "x @ torch.tensor([1.0, 100])")
    assert client.post("spend,grade\n2,3", CSV).json() == [203]


def test_a_hook_that_makes_text_of_the_tensor(tmp_path):
    frame = pd.DataFrame({"g": ["1", "2"], "h": ["1", "2"]})
    model = make_pipeline(OneHotEncoder(), Ridge()).fit(frame, [1, 2])
    client = client_of(
        tmp_path,
        model,
        "model.predict(x.numpy().astype(int).astype(str))",
        {"handler": {"hook_input": "tensor"}},
    )
    assert client.post("1,1", CSV).json() == pytest.approx(model.predict(frame[:1]))
