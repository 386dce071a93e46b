"""`mimeserve signature`. tests/tables/test_generated.py has it on generated files."""

import signal

import cloudpickle
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.multioutput import MultiOutputClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder
from xgboost import XGBRegressor

from mimeserve.cli import main
from mimeserve.cli.checking import report
from mimeserve.testing import Client
from tests.support.models import CSV, linear, make_folder

pytestmark = pytest.mark.filterwarnings("ignore")
FILE = "name,kids,area,price\nAda,1,5.5,10\nBo,3+,,20\nCy,2,7,35\nDi,NA,8,15\n"


def spelled(*names):
    """A step of the user's own, which gives any other value or type another answer."""
    return FunctionTransformer(
        lambda rows: np.array([list(map(repr, rows[name].tolist())) for name in names]).T
    )


def fitted(frame, *names, final=None):
    steps = spelled(*names), OneHotEncoder(handle_unknown="ignore"), final or Ridge()
    return make_pipeline(*steps).fit(frame, np.arange(len(frame)))


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs a command on the folder `model`, and gives its status and what it has printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    (tmp_path / "train.csv").write_text(FILE)

    def run(model, *arguments, command="signature", **files):
        folder = make_folder(tmp_path / "model", **files)
        if model is not None:
            (folder / "model.pkl").write_bytes(cloudpickle.dumps(model))
        result = CliRunner().invoke(main, [command, "model", *arguments], catch_exceptions=False)
        return result.exit_code, result.output

    return run


def columns():
    return Client("model").model.info.folder.config()["handler"]["input"]["columns"]


def test_it_declares_only_what_the_model_takes_and_stores_no_row(run, tmp_path):
    model = fitted(pd.read_csv("train.csv"), "kids", "area", final=LogisticRegression())
    config = "# mine\nhandler:\n  keep: [name]\n  input: {columns: {area: {default: 7}}}\n"
    status, text = run(model, "train.csv", **{"model-config_yaml": config})
    assert (status, "'name', 'price'" in text, "4 rows together" in text) == (0, True, True), text
    assert columns() == {
        "kids": {"dtype": "str", "missing": "pandas"},
        "area": {"dtype": "float64", "default": 7},
    }
    written = (tmp_path / "model/model-config.yaml").read_text()
    assert (written.startswith("# mine\n"), "Ada" in written, "3+" in written) == (True, False, False)
    assert Client("model").post("name,kids,area\nCy,2,7", CSV).json() == [{"name": "Cy", "label": 2}]


@pytest.mark.parametrize(
    ("text", "options", "flags"),
    [
        (
            "a;b\n1,5;x\n?;NA\n2;?\n",
            {"sep": ";", "decimal": ",", "na_values": ["?"]},
            "--sep ; --decimal , --na-values ?",
        ),
        (
            "a,b\n007,NA\n7,\n",
            {"dtype": {"a": str}, "keep_default_na": False},
            "--dtype a=str --no-keep-default-na",
        ),
        (
            "1, x\n2, ?\n",
            {"names": ["a", "b"], "skipinitialspace": True, "na_values": "?"},
            "--names a,b --skipinitialspace --na-values ?",
        ),
        (
            'a,b\n"1,234",é\n5,x\n',
            {"thousands": ",", "encoding": "latin-1"},
            "--thousands , --encoding latin-1",
        ),
        ("a,b\n01/02/2024,x\n03/04/2024,y\n", {"parse_dates": ["a"]}, "--parse-dates a"),
        (
            "a,b\n01/02/2024,x\n,y\n",
            {"parse_dates": ["a"], "dayfirst": True},
            "--parse-dates a --date-format %d/%m/%Y",
        ),
        (
            "a,b\n2024-01-01 00:30-05:00,x\n2024-01-02 07:00-05:00,y\n",
            {"parse_dates": ["a"]},
            "--parse-dates a --zone -05:00",
        ),
        ("a, b\n1, x\n2, y\n", {"skipinitialspace": True}, "--skipinitialspace"),
        ("a,b\nx,1\ny,2\nTotal,3\n", {}, ""),
        ("a,b\nTrue,y\n,x\nFalse,x\n", {"dtype": {"b": "category"}}, "--dtype b=category"),
    ],
)
def test_the_options_of_read_csv(run, tmp_path, text, options, flags):
    (tmp_path / "train.csv").write_text(text, options.get("encoding", "utf-8"))
    frame = pd.read_csv("train.csv", **options)
    model = fitted(frame, "a", "b")
    status, said = run(model, "train.csv", *flags.split())
    assert status == 0, said
    assert Client("model").post(frame.to_parquet(), "application/x-parquet").json() == pytest.approx(
        model.predict(frame)
    )


@pytest.mark.parametrize("name", ["train.parquet", "train.jsonl", "train.csv.gz"])
def test_a_file_that_is_read_in_parts(run, monkeypatch, name):
    monkeypatch.setattr("mimeserve.signature.reading._ROWS", 2)
    frame = pd.DataFrame({"kids": ["a", "b", "3+", None, "c"], "rooms": [1, 2, 3, None, 5], "n": range(5)})
    if name.endswith("parquet"):
        frame["n"] = pd.date_range("2024-03-09", periods=5, tz="America/New_York")
        frame.to_parquet(name)
    elif name.endswith("jsonl"):
        frame.to_json(name, orient="records", lines=True)
    else:
        frame.assign(kids=["1", "2", "3+", None, "4"], rooms=frame.rooms.astype("Int64")).to_csv(
            name, index=False
        )
        frame = pd.read_csv(name)
    status, text = run(fitted(frame, *frame), name)
    assert (status, "5 rows together" in text) == (0, True), text
    assert (columns()["kids"]["dtype"], columns()["rooms"]) == ("str", "float64")


def test_an_answer_that_depends_on_other_rows_fails_the_proof(run):
    frame = pd.read_csv("train.csv")[["price"]]
    model = make_pipeline(FunctionTransformer(lambda rows: rows - rows.mean()), Ridge()).fit(
        frame, [1, 2, 3, 4]
    )
    status, text = run(model, "train.csv")
    own, alone = model.predict(frame)[0], model.predict(frame[:1])[0]
    assert status == 1
    assert f"row 1, sent alone as CSV: prediction is {alone}, and the model's own is {own}" in text


def test_a_difference_names_the_column_of_the_input(run, monkeypatch):
    monkeypatch.setattr("mimeserve.signature.columns.Column.declaration", lambda _: "float64")
    status, text = run(fitted(pd.read_csv("train.csv"), "price"), "train.csv")
    assert (status, "In the column 'price', pandas reads 10, and mimeserve gives the model 10.0" in text) == (
        1,
        True,
    ), text


def test_a_hook_that_computes_the_estimators_columns(run):
    hook = "def predict_fn(rows, model): return model.predict((rows.price * 2).to_frame('double'))"
    model = Ridge().fit(pd.DataFrame({"double": [1, 2]}), [1, 2])
    assert (run(model, "train.csv", inference=hook)[0], columns()) == (0, {"price": "int64"})


@pytest.mark.parametrize(
    ("model", "arguments", "files", "words"),
    [
        (Ridge().fit([[1], [2]], [1, 2]), [], {}, "Leave out the target with --drop"),
        (Ridge().fit(pd.DataFrame({"age": [1, 2]}), [1, 2]), [], {}, "the file has no column 'age'"),
        (Ridge().fit(pd.DataFrame({"name": [1, 2]}), [1, 2]), [], {}, "pandas cannot read"),
        (len, ["--drop", "nme"], {}, "the file has no column 'nme'"),
        (len, [], {"inference": "def input_fn(body, kind): pass"}, "own code reads the request"),
        (None, [], {"module": linear()}, "expected a model that takes a DataFrame"),
    ],
)
def test_what_is_refused_changes_nothing(run, tmp_path, model, arguments, files, words):
    status, text = run(model, "train.csv", *arguments, **files)
    assert (status, words in text, (tmp_path / "model/model-config.yaml").exists()) == (1, True, False), text


def test_check_and_package_point_to_the_command(run):
    steps = make_column_transformer((OneHotEncoder(), ["name"]), (spelled("kids"), ["kids"]))
    frame = pd.read_csv("train.csv")
    model = make_pipeline(steps, OneHotEncoder(), Ridge()).fit(frame, frame.price)
    for text in (run(model, "-o", "m.mar", command="package")[1], report(Client("model"))[0]):
        assert ("type of the columns 'kids', so" in text, "mimeserve signature" in text) == (True, True), text
    assert run(model, "train.csv")[0] == 0
    assert (
        "mimeserve signature"
        not in run(model, "-o", "m.mar", command="package")[1] + report(Client("model"))[0]
    )


def test_it_proves_a_classifier_of_several_targets(run):
    frame = pd.read_csv("train.csv")
    steps = spelled("kids"), OneHotEncoder(), MultiOutputClassifier(LogisticRegression())
    status, text = run(make_pipeline(*steps).fit(frame, [[0, 1], [1, 2], [0, 3], [1, 1]]), "train.csv")
    assert status == 0, text


def test_an_offset_is_not_taken_for_a_zone(run, tmp_path):
    frame = pd.DataFrame({"at": pd.date_range("2024-01-01", periods=3, freq="5h", tz="America/New_York")})
    frame.to_csv("train.csv", index=False)
    model = make_pipeline(FunctionTransformer(lambda rows: rows["at"].dt.hour.to_frame()), Ridge(0))
    status, text = run(model.fit(frame, [0, 5, 10]), "train.csv", "--parse-dates", "at")
    assert (status, "add --zone" in text) == (1, True)
    assert run(model, "train.csv", "--parse-dates", "at", "--zone", "America/New_York")[0] == 0
    assert Client("model").post("at\n2024-07-01 05:00:00-04:00", CSV).json() == [pytest.approx(5)]


def test_dates_as_to_json_writes_them(run):
    frame = pd.DataFrame({"t": pd.date_range("2024-03-09", periods=3, unit="ms")})
    frame.to_json("train.jsonl", orient="records", lines=True)
    status, text = run(fitted(frame, "t"), "train.jsonl", "--parse-dates", "t")
    assert (status, columns()["t"]["format"]) == (0, "epoch_ms"), text


def test_a_booster_with_integers_for_categories(run):
    frame = pd.DataFrame({"c": pd.Categorical([1, 2, 3] * 9)})
    frame.to_csv("train.csv", index=False)
    model = XGBRegressor(n_estimators=3, enable_categorical=True, n_jobs=1).fit(frame, frame.c.astype(int))
    status, text = run(model.get_booster(), "train.csv")
    assert status == 0, text
