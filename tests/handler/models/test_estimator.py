import json
import pickle
from functools import partial

import cloudpickle
import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.cluster import KMeans
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from mimeserve.testing import Client
from tests.models import CSV, JSON, NPY, write

X, Y = np.array([[1.0, 2], [3, 5], [4, 1], [0, 7]]), [1.0, 2, 3, 5]
PEOPLE = pd.DataFrame({"code": ["007", "7", "007", "010"], "age": [30, 41, 52, 63]})


class CallableRidge(Ridge):
    def __call__(self, rows):
        raise AssertionError("predict is the way to call an estimator")


def served(path, estimator):
    (path / "model.pkl").write_bytes(cloudpickle.dumps(estimator))
    return Client(path)


@pytest.mark.parametrize(
    "dump",
    [joblib.dump, partial(joblib.dump, compress=3), lambda it, path: path.write_bytes(pickle.dumps(it))],
)
def test_any_pickle_under_one_suffix(tmp_path, dump):
    estimator = Ridge().fit(X, Y)
    dump(estimator, tmp_path / "model.pkl")
    client = Client(tmp_path)
    for kind in (JSON, CSV, NPY):
        assert client.post(write(X, kind), kind).json() == estimator.predict(X).tolist()
    assert client.post("[[1, 2, 3]]", JSON).json()["type"] == "input.shape"


@pytest.mark.parametrize(
    ("estimator", "rows", "method"),
    [
        (CallableRidge(), X, "predict"),
        (RandomForestRegressor(2), X, "predict"),
        (StandardScaler(), X, "transform"),
        (KMeans(2), X.astype("float32"), "predict"),
        (make_pipeline(TfidfVectorizer(), Ridge()), np.array(["good", "bad", "so good", "007"]), "predict"),
    ],
)
def test_arrays(tmp_path, estimator, rows, method):
    expected = getattr(estimator.fit(rows, Y), method)(rows).tolist()
    assert served(tmp_path, estimator).post(json.dumps(rows.tolist()), JSON).json() == expected


def encoded(encoder, columns):
    return make_pipeline(make_column_transformer((encoder, columns), remainder=StandardScaler()), Ridge())


@pytest.mark.parametrize(
    "estimator",
    [
        encoded(OneHotEncoder(handle_unknown="ignore"), ["code"]),
        encoded(make_pipeline(SimpleImputer(strategy="most_frequent"), OneHotEncoder()), [0]),
        encoded(TfidfVectorizer(), "code"),
        make_pipeline(OneHotEncoder(handle_unknown="ignore"), Ridge()),
        GridSearchCV(encoded(OneHotEncoder(handle_unknown="ignore"), ["code"]), {}, cv=2),
        HistGradientBoostingRegressor(max_iter=3, min_samples_leaf=1, categorical_features=["code"]),
    ],
)
def test_text_columns_stay_text(tmp_path, estimator):
    expected = estimator.fit(PEOPLE, Y).predict(PEOPLE).tolist()
    client, shuffled = served(tmp_path, estimator), PEOPLE[["age", "code"]]
    assert client.post(shuffled.to_csv(index=False), CSV).json() == expected
    assert client.post(shuffled.to_json(orient="records"), JSON).json() == expected


def test_a_function(tmp_path):
    assert served(tmp_path, lambda rows: rows.sum(axis=1)).post("[[1, 2], [3, 4]]", JSON).json() == [3, 7]
