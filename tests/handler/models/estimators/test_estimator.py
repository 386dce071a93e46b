import json
import pickle
import sys
from functools import partial

import cloudpickle
import joblib
import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn.cluster import KMeans
from sklearn.compose import make_column_transformer
from sklearn.decomposition import NMF
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor
from sklearn.feature_extraction import DictVectorizer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, PowerTransformer, StandardScaler

from mimeserve.handler.common.errors import LoadError
from mimeserve.testing import Client
from tests.support.models import CSV, JSON, NPY, check_error, write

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


FRAME = pd.DataFrame(X, columns=["a", "b"])
TEXTS = ["good", "bad", "so good", ""]


def with_columns(path, **columns):
    text = json.dumps({"handler": {"input": {"columns": columns}}})
    (path / "model-config.yaml").write_text(text)
    return path


def test_documents_in_a_table(tmp_path):
    estimator = make_pipeline(TfidfVectorizer(), Ridge()).fit(TEXTS, Y)
    check_error(served(tmp_path, estimator).post('["good", null]', JSON), 422, "input.dtype", "missing")
    client = Client(with_columns(tmp_path, text="str"))
    assert client.post(json.dumps({"text": TEXTS}), JSON).json() == estimator.predict(TEXTS).tolist()
    client = Client(with_columns(tmp_path, text="str", title="str"))
    check_error(client.post('[{"text": "a", "title": "b"}]', JSON), 422, "input.shape", "one column")


@pytest.mark.parametrize(
    ("encoder", "columns", "gap"),
    [
        (OneHotEncoder(handle_unknown="ignore"), ["code"], np.nan),
        (OneHotEncoder(handle_unknown="ignore"), ["code"], None),
        (OneHotEncoder(handle_unknown="ignore"), ["code"], ""),
        (make_pipeline(SimpleImputer(strategy="most_frequent"), OneHotEncoder()), ["code"], np.nan),
        (TfidfVectorizer(), "code", ""),
    ],
)
def test_missing_text_is_as_in_training(tmp_path, encoder, columns, gap):
    people = PEOPLE.assign(code=pd.Series(["aa", "bb", "aa", gap], dtype=object))
    estimator = encoded(encoder, columns).fit(people, Y)
    client, expected = served(tmp_path, estimator), estimator.predict(people)
    for start in (0, 3):
        rows = people[start:]
        for body, kind in ((rows.to_csv(index=False), CSV), (rows.to_json(orient="records"), JSON)):
            assert client.post(body, kind).json() == pytest.approx(expected[start:])


@pytest.mark.parametrize("as_booster", [False, True])
def test_xgboost_categories(tmp_path, as_booster):
    frame = FRAME.assign(a=1.0, b=pd.Categorical([30, 10, 10, 30]), c=pd.Categorical(["z", "y", None, "007"]))
    estimator = xgboost.XGBRegressor(n_estimators=5, enable_categorical=True, n_jobs=1).fit(frame, Y)
    client = served(tmp_path, estimator.get_booster() if as_booster else estimator)
    expected = estimator.predict(frame)
    assert len(set(expected)) == 4
    assert client.post(frame[["c", "b", "a"]].to_csv(index=False), CSV).json() == pytest.approx(expected)
    for row in range(4):
        reply = client.post(frame[row : row + 1].to_json(orient="records"), JSON)
        assert reply.json() == pytest.approx([expected[row]])
    check_error(client.post('[{"a": null, "b": 10, "c": "new"}]', JSON), 422, "model.refused", "new")


def test_garbled_xgboost_categories_stop_the_load(tmp_path):
    frame = pd.DataFrame({"c": pd.Categorical(["aé", "b", "c", "d"])})
    with pytest.raises(LoadError, match="not ASCII"):
        served(tmp_path, xgboost.XGBRegressor(n_estimators=1, enable_categorical=True).fit(frame, Y))


def test_nmf_fitted_on_float32(tmp_path):
    rows = X.astype("float32")
    estimator = NMF(1).fit(rows)
    reply = served(tmp_path, estimator).post(write(X, JSON), JSON)
    np.testing.assert_array_equal(np.float32(reply.json()), estimator.transform(rows))


def test_records_stay_records(tmp_path):
    records = [{"a": 1}, {"c": "x"}, {"a": 2, "c": "y"}, {"a": 3}]
    estimator = make_pipeline(DictVectorizer(), Ridge()).fit(records, Y)
    client, expected = served(tmp_path, estimator), estimator.predict(records).tolist()
    assert client.post(json.dumps(records), JSON).json() == expected
    assert client.post("c,a\ny,2\n", CSV + "; header=present").json() == expected[2:3]
    assert client.post("[[1, 2]]", JSON).status == 422


@pytest.mark.parametrize("has_pandas", [True, False])
def test_columns_take_the_order_of_training(tmp_path, monkeypatch, has_pandas):
    estimator = Ridge().fit(FRAME, Y)
    client = served(with_columns(tmp_path, b="float64", a="float64"), estimator)
    expected = estimator.predict(FRAME[:1])
    if not has_pandas:
        for module in ("estimators.estimator", "base"):
            monkeypatch.setattr(
                sys.modules[f"mimeserve.handler.models.{module}"], "is_installed", lambda _: False
            )
    assert client.post("[[2, 1]]", JSON).json() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("estimator", "status"),
    [(PowerTransformer("box-cox").fit(X + 1), 422), (NMF(1).fit(X), 422), (StandardScaler(), 500)],
)
def test_whose_fault_a_value_error_is(tmp_path, estimator, status):
    assert served(tmp_path, estimator).post("[[-1, 2]]", JSON).status == status
