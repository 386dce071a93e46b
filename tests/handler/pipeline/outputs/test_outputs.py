"""The settings and Accept parameters output and keep. Each library's own methods are the reference."""

import io
import json
import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import IsolationForest, RandomForestClassifier
from sklearn.feature_extraction import DictVectorizer
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC, LinearSVC

from mimeserve import RequestError, sagemaker
from mimeserve.cli.checking import report
from mimeserve.handler.common.errors import LoadError
from mimeserve.handler.config.settings import Settings
from mimeserve.server.api.openapi import document
from mimeserve.testing import Client
from tests.support.models import CSV, JSON, NPY, make_folder, read_settings

LINES, PARQUET, ARROW = (
    "application/jsonlines",
    "application/x-parquet",
    "application/vnd.apache.arrow.stream",
)
RANDOM = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "age": np.where(RANDOM.random(60) < 0.2, np.nan, RANDOM.integers(18, 80, 60)),
        "zip": RANDOM.choice(["00501", "02134", "94016"], 60),
        "plan": RANDOM.choice(["free", "pro"], 60),
    }
)
LABELS = RANDOM.choice(["leaves", "pauses", "stays"], 60)
SENT = FRAME.head(8).assign(id=[f"00{row}" for row in range(8)], day="2024-01-05")
X, Y = RANDOM.normal(size=(60, 2)), RANDOM.integers(0, 2, 60)
NAMED = pd.DataFrame(X, columns=["a", "b"])
ALL = "output=label+probabilities+score+probability"

WRITERS = {
    CSV: lambda frame: frame.to_csv(index=False),
    JSON: lambda frame: frame.to_json(orient="records"),
    LINES: lambda frame: frame.to_json(orient="records", lines=True),
    PARQUET: lambda frame: frame.to_parquet(),
    ARROW: lambda frame: as_stream(pa.Table.from_pandas(frame)),
}
READERS = {
    CSV: lambda body: pd.read_csv(io.BytesIO(body), dtype={"id": str, "zip": str}),
    JSON: lambda body: pd.DataFrame(json.loads(body)),
    LINES: lambda body: pd.DataFrame(map(json.loads, body.splitlines())),
    PARQUET: lambda body: pd.read_parquet(io.BytesIO(body)),
    ARROW: lambda body: pa.ipc.open_stream(body).read_pandas(),
    NPY: lambda body: pd.DataFrame(np.load(io.BytesIO(body))),
    "application/x-npz": lambda body: pd.DataFrame(dict(np.load(io.BytesIO(body)))),
}


def as_stream(table):
    with pa.ipc.new_stream(sink := io.BytesIO(), table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue()


def client_of(path, model, inference=None, **settings):
    make_folder(path, None, inference, {"handler": settings})
    (path / "model.pkl").write_bytes(pickle.dumps(model))
    return Client(path)


def ask(client, body, parameters="", content_type=JSON):
    reply = client.post(
        body if content_type != JSON else json.dumps(body), content_type, f"{JSON};{parameters}"
    )
    assert reply.status == 200, reply.body
    return reply.json()


def expected(model, data):
    probabilities, labels = model.predict_proba(data), model.predict(data)
    columns = {"label": labels}
    columns |= {f"probability_{name}": probabilities[:, at] for at, name in enumerate(model.classes_)}
    scores = model.decision_function(data)
    names = ["score"] if scores.ndim == 1 else [f"score_{name}" for name in model.classes_]
    columns |= dict(zip(names, scores.reshape(len(labels), -1).T, strict=True))
    columns["probability"] = [
        row[list(model.classes_).index(each)] for row, each in zip(probabilities, labels, strict=True)
    ]
    return pd.DataFrame(columns)


def assert_same(found, wanted):
    pd.testing.assert_frame_equal(pd.DataFrame(found), wanted, check_dtype=False, rtol=1e-9)


@pytest.fixture(scope="module")
def churn():
    steps = make_column_transformer((SimpleImputer(), ["age"]), (OneHotEncoder(), ["zip", "plan"]))
    return make_pipeline(steps, LogisticRegression(max_iter=500)).fit(FRAME, LABELS)


@pytest.fixture(scope="module")
def client(churn, tmp_path_factory):
    return client_of(tmp_path_factory.mktemp("churn"), churn, merge_batches=True)


@pytest.mark.parametrize("content_type", WRITERS)
def test_every_format_in_and_out(client, churn, content_type):
    wanted = pd.concat([SENT[["id", "zip", "day"]], expected(churn, SENT)], axis=1)
    for accept, read in READERS.items():
        reply = client.post(WRITERS[content_type](SENT), content_type, f"{accept}; {ALL}; keep=id+zip+day")
        assert reply.status == 200, reply.body
        assert_same(read(reply.body), wanted)


def test_settings_and_parameters_replace_each_other(tmp_path, churn, client):
    configured, body = client_of(tmp_path, churn, output=["probability"], keep=["id"]), WRITERS[CSV](SENT)
    assert list(ask(configured, body, "", CSV)[0]) == ["id", "probability"]
    assert list(ask(configured, body, "output=label", CSV)[0]) == ["id", "label"]
    assert list(ask(configured, body, "keep=", CSV)[0]) == ["probability"]
    assert (
        ask(configured, body, "keep=;output=", CSV) == ask(client, body, "", CSV) == list(churn.predict(SENT))
    )
    assert read_settings({}, {"MIMESERVE_OUTPUT": "label+score", "MIMESERVE_KEEP": "a, b"}) == Settings(
        output=("label", "score"), keep=("a", "b")
    )


@pytest.mark.parametrize("times", [1, 100])
def test_csv_cells_come_back_as_spelled_though_the_model_takes_numbers(client, times):
    body = f"id,age,zip,plan\n{2**63 - 1},1.10,00501,pro\n,007,00501,pro\n"
    body += '"1,5",,00501,pro\n5/1/24,NA,00501,pro\n'
    body += body.partition("\n")[2] * times
    reply = client.post(body, CSV, f"{CSV};keep=id+age").body.decode()
    assert [line.rpartition(",")[0] for line in reply.splitlines()] == [
        line.removesuffix(",00501,pro").removesuffix(",zip,plan") for line in body.splitlines()
    ]


@pytest.mark.parametrize("form", ["records", "lines", "columns", "split", "instances"])
@pytest.mark.parametrize(
    "ids",
    [
        [2**63 - 1, None, 1],
        ["", None, "007"],
        [1, 2.5, True],
        [2**64, 1, 2],
        ["2024-01-05", "2024-01-06 10:00:00", None],
    ],
)
@pytest.mark.parametrize("times", [1, 60])  # long bodies have readers of their own
def test_json_cells_keep_their_types(client, form, ids, times):
    ids = ids * times
    columns = {
        "id": ids,
        "age": [30, 1.5, None] * times,
        "zip": ["00501"] * len(ids),
        "plan": ["pro"] * len(ids),
    }
    records = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    split = {"dataframe_split": {"columns": list(columns), "data": [list(each.values()) for each in records]}}
    if form == "lines":
        reply = ask(client, "\n".join(map(json.dumps, records)), "keep=id+age", LINES)
    else:
        bodies = {"records": records, "columns": columns, "split": split, "instances": {"instances": records}}
        reply = ask(client, bodies[form], "keep=id+age")
    rows = reply["predictions"] if isinstance(reply, dict) else reply
    assert repr([(row["id"], row["age"]) for row in rows]) == repr(
        list(zip(ids, columns["age"], strict=True))
    )


@pytest.mark.parametrize("content_type", [ARROW, PARQUET])
def test_arrow_columns_keep_their_types(client, content_type):
    kept = {
        "id": pa.array([2**63 - 1, None]),
        "age": pa.array([30, None], pa.int8()),
        "at": pa.array([0, 1], pa.timestamp("ms", "Europe/Paris")),
        "day": pa.array([1, None], pa.date32()),
        "note": pa.array(["", None]),
        "kind": pa.array(["x", "x"]).dictionary_encode(),
    }
    table = pa.table({**kept, "zip": ["00501"] * 2, "plan": ["pro"] * 2})
    pq.write_table(table, file := io.BytesIO())
    reply = client.post(
        as_stream(table) if content_type == ARROW else file.getvalue(),
        content_type,
        f"{PARQUET};keep={'+'.join(kept)}",
    )
    assert pq.read_table(io.BytesIO(reply.body)).select(list(kept)).equals(pa.table(kept))


def test_an_index_can_be_kept(client):
    rows = ask(client, SENT.set_index("id").to_parquet(), "keep=id", PARQUET)
    assert [row["id"] for row in rows] == list(SENT["id"])


def test_one_flat_row(client, churn):
    record = json.loads(SENT.to_json(orient="records"))[0]
    assert ask(client, record, "keep=id") == {"id": "000", "label": churn.predict(SENT)[0]}
    reply = client.post(json.dumps(record), JSON, f"{CSV};keep=id;output=label")
    assert reply.body.decode() == f"id,label\n000,{churn.predict(SENT)[0]}\n"


def test_v2(client, churn):
    inputs = [
        {"name": name, "shape": [8], "datatype": "FP64" if name == "age" else "BYTES", "data": list(column)}
        for name, column in SENT.items()
    ]
    outputs = ask(client, {"inputs": inputs}, f"{ALL};keep=id")["outputs"]
    wanted = pd.concat([SENT[["id"]], expected(churn, SENT)], axis=1)
    assert_same({each["name"]: each["data"] for each in outputs}, wanted)


def test_cortex(client, churn):
    reply = ask(client, {"samples": json.loads(SENT.to_json(orient="records"))}, "keep=id;output=label")
    assert_same(reply["predictions"], SENT[["id"]].assign(label=churn.predict(SENT)))


def test_a_csv_reply_has_a_header_unless_the_request_was_csv_without_one(
    client, tmp_path, churn, monkeypatch
):
    def lines(client, body, more=""):
        return client.post(body, CSV, f"{CSV};output=label{more}").body.count(b"\n")

    headed, bare = FRAME.head(2).to_csv(index=False), FRAME.head(2).to_csv(index=False, header=False)
    assert [lines(client, headed), lines(client, headed, ";header=absent")] == [3, 2]
    assert [lines(client, bare), lines(client, bare, ";header=present")] == [2, 3]
    monkeypatch.setenv("SAGEMAKER_BATCH", "true")
    assert lines(client_of(tmp_path, churn), headed) == 2


def test_each_request_of_a_merged_batch_gets_its_own(client):
    accepts = [
        JSON,
        f"{JSON};{ALL}",
        f"{CSV};keep=id",
        f"{JSON};output=label;keep=id",
        f"{JSON};output=x",
    ] * 3
    sent = [
        (WRITERS[JSON](SENT[at % 8 : at % 8 + 1]).encode(), {"Content-Type": JSON, "Accept": each})
        for at, each in enumerate(accepts)
    ]
    model = client.model
    together = model([model.request(*each) for each in sent])
    for each, response in zip(sent, together, strict=True):
        (alone,) = model([model.request(*each)])
        assert response.status == alone.status
        if ALL in each[1]["Accept"]:
            assert_same(json.loads(response.body), pd.DataFrame(json.loads(alone.body)))
        else:
            assert response.body == alone.body


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(
    "model",
    [
        SVC(probability=True, random_state=0),
        FixedThresholdClassifier(LogisticRegression(), threshold=0.35, response_method="predict_proba"),
    ],
)
def test_the_label_is_the_models_own_where_that_is_not_the_likeliest(tmp_path, model):
    model.fit(X, Y)
    assert (model.predict(X) != model.predict_proba(X).argmax(axis=1)).any()
    assert_same(ask(client_of(tmp_path, model), X.tolist(), ALL), expected(model, X))


def test_rows_are_transformed_once_and_a_forest_runs_once(tmp_path, monkeypatch):
    pipeline = make_pipeline(StandardScaler(), RandomForestClassifier(4, random_state=0))
    model = GridSearchCV(pipeline, {"standardscaler__with_std": [True]}, cv=2).fit(X, Y)
    labels, client, calls = model.predict(X), client_of(tmp_path, model, fast_predict=False), []
    for kind, name in [(StandardScaler, "transform"), (RandomForestClassifier, "predict_proba")]:
        own = getattr(kind, name)
        monkeypatch.setattr(kind, name, lambda *given, own=own, name=name: calls.append(name) or own(*given))
    rows = ask(client, X.tolist(), "output=label+probabilities+probability")
    assert ([row["label"] for row in rows], calls) == (list(labels), ["transform", "predict_proba"])


def test_scores_that_are_not_of_a_class(tmp_path):
    pairs, outliers = (
        SVC(decision_function_shape="ovo").fit(X, LABELS),
        IsolationForest(n_estimators=3).fit(X),
    )
    names = ["score_leaves_vs_pauses", "score_leaves_vs_stays", "score_pauses_vs_stays"]
    rows = ask(client_of(tmp_path / "a", pairs), X.tolist(), "output=score")
    assert_same(rows, pd.DataFrame(pairs.decision_function(X), columns=names))
    rows = ask(client_of(tmp_path / "b", outliers), X.tolist(), "output=label+score")
    assert_same(rows, pd.DataFrame({"label": outliers.predict(X), "score": outliers.decision_function(X)}))


@pytest.mark.parametrize("data", [X, NAMED], ids=["unnamed", "named"])
@pytest.mark.parametrize("hook", [None, "def predict_fn(data, model):\n    return model.predict(data)"])
@pytest.mark.filterwarnings("ignore:X does not have valid")
def test_keep_on_a_regressor(tmp_path, data, hook):
    model = LinearRegression().fit(data, Y)
    client, sent = (
        client_of(tmp_path, model, hook),
        pd.DataFrame({"id": ["007", "x"], "a": [1.5, 2], "b": [3, 4]}),
    )
    wanted = pytest.approx(model.predict(sent[["a", "b"]].to_numpy()))
    for content_type, write in WRITERS.items():
        for body, keep in [(sent, "id"), (sent[["a", "b"]], "b")]:
            rows = pd.DataFrame(ask(client, write(body), f"keep={keep}", content_type + ";"))
            assert list(rows["prediction"]) == wanted
            assert list(map(str, rows[keep])) == list(map(str, sent[keep]))


def test_models_of_text_and_of_records(tmp_path):
    texts = make_pipeline(CountVectorizer(), LogisticRegression()).fit(["good one", "bad one"], ["y", "n"])
    rows = ask(client_of(tmp_path / "a", texts), "id,text\n01,good\n02,bad\n", "keep=id", CSV)
    assert rows == [{"id": "01", "label": "y"}, {"id": "02", "label": "n"}]
    records = NAMED.to_dict("records")
    model = make_pipeline(DictVectorizer(), LogisticRegression()).fit(records, Y)
    rows = ask(client_of(tmp_path / "b", model), NAMED.to_csv(index=False), "keep=a;output=score", CSV)
    assert [row["score"] for row in rows] == pytest.approx(model.decision_function(records))


@pytest.mark.parametrize("source", ["model_fn", "input_fn", "mlflow"])
def test_other_ways_to_an_estimator(tmp_path, churn, source):
    hooks = {
        "model_fn": "import joblib\ndef model_fn(path):\n    return joblib.load(path + '/model.pkl')",
        "input_fn": "import json, pandas\ndef input_fn(it, _):\n return pandas.DataFrame(json.loads(it))",
    }
    if source == "mlflow":
        make_folder(tmp_path)
        (tmp_path / "MLmodel").write_text("flavors: {sklearn: {pickled_model: model.pkl}}")
    client, records = client_of(tmp_path, churn, hooks.get(source)), json.loads(WRITERS[JSON](SENT))
    assert_same(ask(client, records, ALL), expected(churn, SENT))
    if source == "mlflow":
        split = json.loads(SENT.to_json(orient="split"))
        rows = ask(client, {"dataframe_split": split}, f"{ALL};keep=id")["predictions"]
        assert_same(rows, pd.concat([SENT[["id"]], expected(churn, SENT)], axis=1))


@pytest.mark.parametrize(
    ("parameters", "body", "status", "words"),
    [
        ("output=labels", "a,b\n1,2", 400, "found 'labels'"),
        ("output=label,score", "a,b\n1,2", 400, "with + between"),
        ("output=probabilities", "a,b\n1,2", 406, "no predict_proba"),
        ("output=label+label", "a,b\n1,2", 406, "two columns named 'label'"),
        ("output=label;keep=label", "label,a,b\n0,1,2", 406, "two columns named 'label'"),
        ("keep=id", "a,b\n1,2", 422, "missing 'id'"),
        ("keep=a", "1,2", 422, "has no names"),
        ("keep=id", "id,id,a,b\n0,0,1,2", 422, "'id' once"),
    ],
)
def test_refusals_come_before_the_model_runs(tmp_path, monkeypatch, parameters, body, status, words):
    client = client_of(tmp_path, LinearSVC().fit(NAMED, Y))
    monkeypatch.setattr(LinearSVC, "decision_function", lambda *_: pytest.fail("it ran"))
    reply = client.post(body, CSV, f"{JSON};{parameters}")
    assert (reply.status, words in reply.json()["message"]) == (status, True), reply.body


def test_a_record_without_the_kept_column_is_named(client):
    records = json.loads(WRITERS[JSON](SENT))
    del records[2]["id"]
    reply = client.post(json.dumps(records), JSON, f"{JSON};keep=id")
    assert (reply.status, reply.json()["location"]) == (422, {"path": "$[2]"})


def test_a_prediction_with_another_row_count(tmp_path):
    client = client_of(
        tmp_path, LinearRegression().fit(NAMED, Y), "def predict_fn(data, model):\n    return [1]"
    )
    reply = client.post("id,a,b\nx,1,2\ny,1,2\n", CSV, f"{JSON};keep=id")
    assert (reply.status, reply.json()["message"]) == (
        406,
        "the request has 2 rows, and the prediction has 1",
    )


@pytest.mark.parametrize(
    ("settings", "hook", "words"),
    [
        ({"output": ["labels"]}, None, "expected a list of label, probabilities"),
        ({"output": ["label"]}, None, "not known to be a classifier"),
        ({"keep": ["id", "ID"]}, None, "two columns"),
        ({"keep": ["id"]}, "def input_fn(body, kind): ...", "reads the body"),
        ({"keep": ["id"]}, "def transform_fn(model, body, kind, accept): ...", "transform_fn decides"),
    ],
)
def test_load_errors(tmp_path, settings, hook, words):
    with pytest.raises(LoadError, match=words):
        client_of(tmp_path, LinearRegression().fit(X, Y), hook, **settings)


def test_a_handler_keeps_its_own_keys():
    own = {"handler": {"output": "results", "keep": 5, "logits": [1]}}
    assert read_settings(own, {}, has_handler=True) == Settings()
    assert read_settings({"handler": {"keep": ["a"]}}, {}, is_stock=True) == Settings()


@pytest.mark.parametrize("data", [X, NAMED], ids=["unnamed", "named"])
def test_check_and_openapi_agree(tmp_path, data):
    from jsonschema import validate

    client = client_of(
        tmp_path, LogisticRegression().fit(data, Y), output=["label", "probabilities"], keep=["id"]
    )
    text, has_passed = report(client)
    assert has_passed, text
    assert "reply      id, label, probabilities" in text
    assert "present" in text
    assert "\ncsv " in text
    described = document(client.model.info)
    operation = described["paths"]["/invocations"]["post"]
    example = operation["requestBody"]["content"][JSON]["example"]
    validate(example, described["components"]["schemas"]["Input"])
    schema = operation["responses"]["200"]["content"][JSON]["schema"]
    assert schema["anyOf"][1]["required"] == ["id", "label"]
    validate(ask(client, example), schema)


def test_our_output_fn_alone_refuses_what_it_cannot_give(tmp_path, monkeypatch):
    monkeypatch.setenv("SM_MODEL_DIR", str(make_folder(tmp_path, config={"handler": {"keep": ["id"]}})))
    for accept in (JSON, f"{JSON}; keep=; output=label"):
        with pytest.raises(RequestError, match="import transform_fn"):
            sagemaker.output_fn([1], accept)
    assert sagemaker.output_fn([1], f"{JSON}; keep=")[0] == b"[1]"
    hooks = """
    from mimeserve import sagemaker
    def model_fn(_): return lambda rows: [1]
    def output_fn(table, accept): return sagemaker.output_fn(table, accept)
    """
    reply = Client(make_folder(tmp_path, inference=hooks)).post("id,a\n007,1", CSV, JSON)
    assert b"007" in reply.body
