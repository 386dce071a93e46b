"""A plan changes only the time. `PLAN_SEEDS=2000 pytest tests/tables/test_plans.py` tries more pipelines."""

import copy
import csv
import io
import json
import os
import pickle
from random import Random

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler

from mimeserve.cli.checking import report
from mimeserve.handler.models.plans.steps import scalers
from mimeserve.testing import Client
from tests.support.folders import write
from tests.support.pipelines import fitted_pipeline, request_rows, training_rows

JSON, CSV, NPY = "application/json", "text/csv", "application/x-npy"
ACCEPTS = [JSON, NPY, f"{JSON}; output=label+probabilities", f"{CSV}; output=score"]
SEEDS = int(os.environ.get("PLAN_SEEDS", "40"))
pytestmark = pytest.mark.filterwarnings("ignore")


def served(folder, pipeline, settings=""):
    files = {"model.pkl": pickle.dumps(pipeline), "model-config.yaml": f"handler: {{{settings}}}"}
    return Client(write(folder, files))


def declined_requests(client):
    """A list that grows whenever the plan leaves a request to the pipeline."""
    estimator, calls = client.model.info.estimator, []
    transform = estimator.plan.transform

    def watched(data):
        calls.append(data)
        matrix = transform(data)
        calls.pop()
        return matrix

    estimator.plan.transform = watched
    return calls


def body_of(random, records, has_names):
    rows = [list(record.values()) for record in records]
    if random.random() < 0.5:
        return json.dumps(records if has_names else rows), JSON
    csv.writer(text := io.StringIO()).writerows([list(records[0])] * has_names + rows)
    return text.getvalue().encode(errors="replace"), CSV


def outcome(reply):
    return reply.body if reply.status == 200 else (reply.status, reply.json()["type"])


@pytest.mark.parametrize("first", range(0, SEEDS, 20))
def test_replies_are_the_same_with_the_plan_and_without(tmp_path, first):
    planned = answered = declined = 0
    for seed in range(first, first + 20):
        pipeline, rows, is_array = fitted_pipeline(random := Random(seed))
        fast = served(tmp_path / f"fast{seed}", pipeline)
        if not fast.model.info.estimator.plan:
            continue
        plain, left = (
            served(tmp_path / f"plain{seed}", pipeline, "fast_predict: false"),
            declined_requests(fast),
        )
        assert plain.model.info.estimator.plan is None
        for _ in range(12):
            request = *body_of(random, request_rows(random, rows), not is_array), random.choice(ACCEPTS)
            reply = fast.post(*request)
            assert outcome(reply) == outcome(plain.post(*request)), (seed, request)
            answered += reply.status == 200 and not left
            declined += len(left)
            left.clear()
        planned += 1
    assert planned >= 19 and answered > 80 and declined


ROWS = training_rows(Random(0))[["wide", "plan", "gappy"]]
LABELS = [at % 2 for at in range(len(ROWS))]
RECORD = {"id": "007", "wide": 3.5, "plan": "plus", "gappy": None}


def columns(numbers=None):
    numbers = make_pipeline(SimpleImputer(), numbers or StandardScaler())
    return make_column_transformer(
        (numbers, ["wide", "gappy"]), (OneHotEncoder(sparse_output=False), ["plan"])
    )


def usual():
    return make_pipeline(columns(), LogisticRegression())


ALL_SPARSE = make_column_transformer((OneHotEncoder(), ["plan"]), sparse_threshold=1)


class OwnScaler(StandardScaler):
    def transform(self, rows):
        return -super().transform(rows)


class OwnModel(LogisticRegression):
    pass


def assert_answers_as(client, model, body=None):
    reply = client.post(json.dumps(body or RECORD), JSON, f"{JSON}; output=probabilities; keep=id").json()
    found = reply["predictions"][0] if body else reply
    row = ROWS[:1].assign(wide=3.5, plan="plus", gappy=float("nan"))
    assert list(found.values()) == ["007", *model.predict_proba(row)[0]]


@pytest.mark.parametrize(
    ("model", "settings", "way"),
    [
        (usual(), "", "fast: a plan runs its steps"),
        (GridSearchCV(usual(), {"logisticregression__C": [1, 2]}, cv=2), "", "fast: a plan"),
        (make_pipeline(columns(), make_pipeline(StandardScaler(), LogisticRegression())), "", "fast: a plan"),
        (usual(), "fast_predict: false", "by the pipeline itself: the setting fast_predict is false"),
        (make_pipeline(columns(), PCA(2), LogisticRegression()), "", "itself: the plan does not cover PCA"),
        (make_pipeline(columns(OwnScaler()), LogisticRegression()), "", "does not cover OwnScaler"),
        (make_pipeline(columns(), OwnModel()), "", "does not cover OwnModel"),
        (CalibratedClassifierCV(usual(), cv=2), "", "does not cover CalibratedClassifierCV"),
        (make_pipeline(ALL_SPARSE, SimpleImputer(), LogisticRegression()), "", "the input of SimpleImputer"),
        (
            usual().set_output(transform="pandas"),
            "",
            "ColumnTransformer gave a DataFrame, as set_output asks",
        ),
    ],
)
def test_check_says_which_way_is_used(tmp_path, model, settings, way):
    client = served(tmp_path, model.fit(ROWS, LABELS), settings)
    [line] = [each for each in report(client)[0].splitlines() if each.startswith("predicts")]
    assert way in line
    assert_answers_as(client, model)


def test_a_plan_that_differs_in_the_last_bit_is_dropped(tmp_path, monkeypatch):
    def multiplying(self, matrix):
        matrix -= self.means
        matrix *= 1 / self.divisors

    monkeypatch.setattr(scalers.StandardScaler, "scale", multiplying)
    client = served(tmp_path, model := usual().fit(ROWS, LABELS))
    assert client.model.info.way == "by the pipeline itself: ColumnTransformer gave other values"
    assert_answers_as(client, model)


def test_a_lone_forest_is_called_directly(tmp_path):
    rows = ROWS[["wide"]]
    client = served(tmp_path, forest := RandomForestClassifier(5, n_jobs=2).fit(rows, LABELS))
    assert client.model.info.way == "fast: it is called directly"
    assert client.post(rows.to_csv(index=False), CSV).json() == forest.predict(rows).tolist()


def without_frames(client, monkeypatch):
    monkeypatch.setattr(client.model.info.estimator, "to_frame", lambda _: pytest.fail("it made a DataFrame"))
    return client


def test_a_method_that_is_replaced_on_the_pipeline_is_called(tmp_path):
    model = usual().fit(ROWS, LABELS)
    model.predict = copy.deepcopy(model).decision_function
    client = served(tmp_path, model)
    assert client.model.info.way.endswith("does not cover Pipeline, which is changed")
    assert client.post(ROWS.to_csv(index=False), CSV).json() == model.predict(ROWS).tolist()


def test_lightgbm_does_not_round_large_integers(tmp_path):
    rows = pd.DataFrame({"time": np.arange(200) + 1_700_000_000})
    model = make_pipeline(LGBMClassifier(n_estimators=5, verbose=-1)).fit(rows, np.arange(200) // 25 % 2)
    client = served(tmp_path, model, "input: {columns: {time: int64}}")
    assert client.post(rows.to_csv(index=False), CSV).json() == model.predict(rows).tolist()


@pytest.mark.parametrize(
    "settings", ["", "input: {columns: {plan: str, count: int8, wide: float64, day: 'datetime64[us]'}}"]
)
def test_passed_integers_and_unread_dates_go_by_the_plan(tmp_path, monkeypatch, settings):
    rows = training_rows(Random(0))[["plan", "count", "wide"]].assign(day=pd.Timestamp("2024-05-01"))
    first = make_column_transformer((OrdinalEncoder(), ["plan"]), ("passthrough", ["count", "wide"]))
    model = make_pipeline(first, HistGradientBoostingClassifier(categorical_features=[0])).fit(rows, LABELS)
    client = without_frames(served(tmp_path, model, settings), monkeypatch)
    reply = client.post(rows.to_parquet(), "application/vnd.apache.parquet", JSON)
    assert reply.json() == model.predict(rows).tolist()


def test_merged_requests_go_by_the_plan(tmp_path, monkeypatch):
    model = usual().fit(ROWS, LABELS)
    local = without_frames(served(tmp_path, model, "merge_batches: true"), monkeypatch).model
    bodies = [ROWS[at : at + 1].to_json(orient="records").encode() for at in range(5)]
    replies = local([local.request(body, {"Content-Type": JSON}) for body in bodies])
    assert [json.loads(each.body) for each in replies] == model.predict(ROWS[:5])[:, None].tolist()


@pytest.mark.parametrize("has_signature", [False, True])
def test_an_mlflow_folder_goes_by_the_plan(tmp_path, monkeypatch, has_signature):
    import mlflow.sklearn

    model = usual().fit(ROWS, LABELS)
    signature = mlflow.models.infer_signature(ROWS) if has_signature else None
    options = {"serialization_format": "pickle", "pip_requirements": [], "signature": signature}
    mlflow.sklearn.save_model(model, tmp_path / "model", **options)
    split = {"index": [7], "columns": list(RECORD), "data": [list(RECORD.values())]}
    assert_answers_as(
        without_frames(Client(tmp_path / "model"), monkeypatch), model, {"dataframe_split": split}
    )
