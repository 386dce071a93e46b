"""A fitted model gets the values that it was trained on: through hooks, wrappers and declared dtypes."""

import json

import cloudpickle
import mlflow
import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction import DictVectorizer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder
from xgboost import XGBRegressor

from mimeserve.handler.common.errors import LoadError
from mimeserve.testing import Client
from tests.support.models import CSV, JSON, SCORES, check_error, linear, make_folder

pytestmark = pytest.mark.filterwarnings("ignore:X does not have valid feature names")

Y = [1.0, 20, 3, 50]
USERS = pd.DataFrame({"months": [5, 40, 7, 50], "spend": [60.1, 3, 70, 8]})
CHURN = LogisticRegression().fit(USERS, [0, 1, 0, 1])
SHADES = pd.DataFrame({"shade": pd.Categorical(["red", "blue", "green", None]), "size": 1.0})
BOOSTED = XGBRegressor(n_estimators=3, enable_categorical=True, n_jobs=1).fit(SHADES, Y)
PROBABILITIES = "def predict_fn(x, model): return model.predict_proba({})"
HANDLER = """
from mimeserve.handler import Handler

class Own(Handler):
    def inference(self, x):
        return self.model.predict_proba(x)
"""
ECHO = """
class Echo:
    def predict(self, frame):
        column = frame["shade"]
        return column.cat.codes.to_numpy() if column.dtype == "category" else column.isna().to_numpy()

def model_fn(folder):
    return Echo()
"""


@pytest.fixture
def fitted(tmp_path):
    def serve(estimator, inference=None, signature=None, hook_input="auto", **files):
        config = {"handler": {"input": signature, "hook_input": hook_input}}
        make_folder(tmp_path, inference=inference, config=config, **files)
        (tmp_path / "model.pkl").write_bytes(cloudpickle.dumps(estimator))
        return Client(tmp_path)

    return serve


def ask(client, rows):
    """The answer, which must be the same in CSV and JSON."""
    replies = client.post(rows.to_csv(index=False), CSV), client.post(rows.to_json(orient="records"), JSON)
    assert [reply.status for reply in replies] == [200, 200], [reply.body for reply in replies]
    assert replies[0].json() == replies[1].json()
    return np.array(replies[0].json())


def test_integers_beside_text_in_one_imputer(fitted):
    frame = pd.DataFrame({"grade": [1, 2, 1, 2], "shade": ["red", "red", "blue", None]})
    steps = SimpleImputer(strategy="constant", fill_value="none"), OneHotEncoder(handle_unknown="ignore")
    estimator = make_pipeline(*steps, Ridge()).fit(frame, Y)
    assert ask(fitted(estimator), frame) == pytest.approx(estimator.predict(frame))


@pytest.mark.parametrize(
    "folder",
    [
        {"inference": PROBABILITIES.format("x")},
        {"inference": PROBABILITIES.format("x.cpu().numpy()"), "hook_input": "tensor"},
        {"inference": PROBABILITIES.format("x.numpy()"), "signature": {"tensor": {"dtype": "float64"}}},
        {"handler_py": HANDLER},
    ],
)
def test_a_hook_gets_columns_in_the_order_of_training(fitted, folder):
    client, expected = fitted(CHURN, **folder), CHURN.predict_proba(USERS)
    assert ask(client, USERS[["spend", "months"]]) == pytest.approx(expected, rel=1e-12)
    assert ask(client, USERS[["spend", "months"]].astype(str)) == pytest.approx(expected, rel=1e-12)
    assert client.post("[[5, 60.1]]", JSON).json()[0] == pytest.approx(expected[0])
    check_error(client.post('[{"spend": 60, "month": 5}]', JSON), 422, "input.names", "months")


@pytest.mark.parametrize(
    ("argument", "ids", "setting"), [("x", 7, "auto"), ("x", "a", "auto"), ("x[:, 1:]", 7, "tensor")]
)
def test_other_columns_are_dropped_by_the_hook_or_for_it(fitted, argument, ids, setting):
    rows = USERS.assign(id=ids)[["id", "spend", "months"]]
    client = fitted(CHURN, PROBABILITIES.format(argument), hook_input=setting)
    assert ask(client, rows) == pytest.approx(CHURN.predict_proba(USERS))


def test_a_hook_keeps_the_toolkits_tensor(fitted):
    client = fitted(CHURN, "def predict_fn(x, model): return [str(x.dtype), x.tolist()]", hook_input="tensor")
    assert client.post("[1, 2, 3]", JSON).json() == ["torch.float32", [1, 2, 3]]
    assert client.post("b,a,c\n1,,3", CSV).json() == ["torch.float32", [[1, None, 3]]]


@pytest.mark.parametrize("signature", [None, {"columns": {"size": "float", "shade": "str"}}])
def test_a_hook_gets_categories_in_a_frame(fitted, signature):
    client = fitted(BOOSTED, "def predict_fn(x, model): return model.predict(x[list(x.columns)])", signature)
    assert ask(client, SHADES) == pytest.approx(BOOSTED.predict(SHADES))
    check_error(client.post('[{"shade": "5", "size": 1}]', JSON), 422, "model.refused", "shade")


@pytest.mark.parametrize("flavor", ["xgboost", "sklearn"])
def test_categories_in_an_mlflow_folder(tmp_path, flavor):
    options = {"serialization_format": "cloudpickle"} if flavor == "sklearn" else {}
    model = make_pipeline(BOOSTED) if flavor == "sklearn" else BOOSTED
    getattr(mlflow, flavor).save_model(model, tmp_path / "m", pip_requirements=[], **options)
    assert ask(Client(tmp_path / "m"), SHADES) == pytest.approx(BOOSTED.predict(SHADES))
    loader = "import mlflow\ndef model_fn(folder): return mlflow.pyfunc.load_model(folder + '/m')"
    client = Client(make_folder(tmp_path, inference=loader))
    assert ask(client, SHADES) == pytest.approx(BOOSTED.predict(SHADES))


@pytest.mark.parametrize(
    ("shade", "expected"),
    [
        ({"dtype": "str", "nullable": True}, [False, False, False, True]),
        ("category", [2, 0, 1, -1]),
        ({"dtype": "category", "categories": ["red", "pink", "green", "blue"]}, [0, 3, 2, -1]),
    ],
)
def test_declared_text_that_may_be_missing(serve, shade, expected):
    client = serve(inference=ECHO, config={"handler": {"input": {"columns": {"shade": shade, "size": None}}}})
    assert ask(client, SHADES).tolist() == expected


@pytest.mark.parametrize(
    "shade",
    [
        {"dtype": "int", "nullable": True},
        {"dtype": "str", "categories": ["a"]},
        {"dtype": "category", "categories": ["a", 1]},
    ],
)
def test_bad_declarations(serve, shade):
    with pytest.raises(LoadError, match=r"columns\.shade\."):
        serve(inference=ECHO, config={"handler": {"input": {"columns": {"shade": shade}}}})


@pytest.mark.parametrize(
    ("column", "function", "dtype"),
    [
        (
            pd.to_datetime(["2024-01-31", "2024-02-01"] * 2),
            lambda it: it.assign(at=it["at"].dt.month),
            "date",
        ),
        (["007", "7"] * 2, lambda it: it.assign(size=it["size"] * 2), "str"),
        (pd.Categorical(["a", "b"] * 2), lambda it: it.assign(at=it["at"].cat.codes), "category"),
    ],
)
def test_what_own_code_needs_is_named(fitted, column, function, dtype):
    frame = pd.DataFrame({"at": column, "size": 1.5})
    encoder = make_pipeline(SimpleImputer(strategy="most_frequent"), OneHotEncoder(handle_unknown="ignore"))
    estimator = make_pipeline(
        FunctionTransformer(function), make_column_transformer((encoder, ["at"])), Ridge()
    )
    estimator.fit(frame, Y)
    body = frame.to_csv(index=False)
    reply = fitted(estimator).post(body, CSV)
    assert reply.status == 422
    assert f"declare 'at' as {dtype}" in reply.json()["message"]
    client = fitted(estimator, signature={"columns": {"at": dtype, "size": None}})
    assert client.post(body, CSV).json() == pytest.approx(estimator.predict(frame))


def test_own_code_may_make_text_of_numbers(fitted):
    class AsText(TransformerMixin, BaseEstimator):
        def fit(self, rows, labels):
            return self

        def transform(self, rows):
            return rows.astype({"months": str})

    encoder = make_column_transformer((OneHotEncoder(), ["months"]))
    estimator = make_pipeline(AsText(), encoder, Ridge()).fit(USERS, Y)
    assert ask(fitted(estimator), USERS) == pytest.approx(estimator.predict(USERS))


@pytest.mark.parametrize(
    ("vectorizer", "rows", "csv"),
    [
        (TfidfVectorizer(), ["007", "good", "bad", "70"], "007\ngood\nbad\n70"),
        (DictVectorizer(), [{"a": word, "b": 1} for word in "wxyz"], "a,b\nw,1\nx,1\ny,1\nz,1"),
    ],
)
def test_a_hook_gets_documents_and_records(fitted, vectorizer, rows, csv):
    estimator = make_pipeline(vectorizer, LogisticRegression()).fit(rows, [0, 1, 0, 1])
    client, expected = fitted(estimator, PROBABILITIES.format("x")), estimator.predict_proba(rows).tolist()
    assert client.post(json.dumps(rows), JSON).json() == expected
    assert client.post(csv, CSV + "; header=present" * ("," in csv)).json() == expected


def test_digits_for_a_model_with_no_names(fitted):
    rows = np.array([["007", 1], ["7", 2], ["a", 1], ["7", 1]], dtype=object)
    estimator = make_pipeline(OneHotEncoder(handle_unknown="ignore"), Ridge()).fit(rows, Y)
    client = fitted(estimator)
    assert client.post(json.dumps(rows.tolist()), JSON).json() == pytest.approx(estimator.predict(rows))
    assert client.post("007,1", CSV).json() == pytest.approx(estimator.predict(rows[:1]))
    check_error(client.post("[[7, 1]]", JSON), 422, "input.not_text", "declare")


@pytest.mark.parametrize(
    "document",
    [
        [["1", 2, "3.0"]],
        [{"a": "1", "b": 2, "c": "3"}],
        {"a": ["1"], "b": ["2"], "c": [3]},
        {"instances": [["1", "2", "3"]]},
        {"dataframe_split": {"columns": ["a", "b", "c"], "data": [["1", "2", "3"]]}},
    ],
)
@pytest.mark.parametrize(
    "signature",
    [{"columns": dict.fromkeys("abc", "float32")}, {"tensor": {"dtype": "float32", "shape": [-1, 3]}}],
)
def test_numbers_in_quotes(serve, document, signature):
    client, body = serve(linear(), config={"handler": {"input": signature}}), json.dumps(document)
    answer = client.post(body, JSON).json()
    assert (answer["predictions"] if isinstance(answer, dict) else answer) == SCORES[:1]
    check_error(client.post(body.replace('"1"', '"4x"'), JSON), 422, "input.not_a_number", "4x")
