"""Categories that are neither text nor numbers, columns that the model does not use, and absent keys."""

import json
import uuid
from datetime import time
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from tests.support.models import JSON

LINES, PARQUET = "application/jsonlines", "application/vnd.apache.parquet"
ARROW = "application/vnd.apache.arrow.stream"
CATEGORIES = {
    "cut": pd.cut([3, 30, 70], [0, 18, 65, 99]),
    "open": pd.cut([3, 30, np.nan], [-np.inf, 18.5, np.inf], right=False),
    "months": pd.period_range("2024-01", periods=3, freq="M"),
    "years": pd.period_range("2024", periods=3, freq="Y"),
    "durations": pd.to_timedelta([1, 2.5, 3], unit="D"),
    "decimals": [Decimal("1.10"), Decimal("2.00"), Decimal("0.30")],
    "tuples": [(1, "a"), (2, "b"), (2, "c")],
    "times": [time(1, 2), time(3, 4), time(5, 6)],
}


def as_parquet(table):
    parquet.write_table(table, sink := pa.BufferOutputStream())
    return bytes(sink.getvalue())


def as_arrow(table):
    with pa.ipc.new_stream(sink := pa.BufferOutputStream(), table.schema) as writer:
        writer.write_table(table)
    return bytes(sink.getvalue())


@pytest.mark.filterwarnings("ignore:.*epoch")
@pytest.mark.parametrize("kind", CATEGORIES)
def test_a_category_is_found_from_its_spelling(answers, kind):
    frame = pd.DataFrame({"band": CATEGORIES[kind], "plan": ["a", "b", "a"]})
    encoder = OneHotEncoder(sparse_output=False, handle_unknown="ignore")
    if kind == "tuples":  # which scikit-learn cannot find by itself
        encoder.set_params(categories=[frame["band"].to_numpy()])
    model = make_column_transformer((encoder, ["band"]), (OneHotEncoder(sparse_output=False), ["plan"])).fit(
        frame
    )
    served, expected = answers(model), model.transform(frame)
    served.check(frame.to_csv(index=False), expected)
    served.check(frame.astype(str).to_parquet(), expected, PARQUET)
    if kind not in ("months", "years"):  # which to_json cannot write
        served.check(frame.to_json(orient="records", lines=True), expected, LINES)
    if kind != "tuples":
        if kind in ("cut", "open"):  # pandas cannot store intervals as categories
            frame["band"] = frame["band"].astype(frame["band"].cat.categories.dtype)
        served.check(as_arrow(pa.table(frame)), expected, ARROW)
        served.check(frame.to_parquet(), expected, PARQUET)


def test_columns_of_any_type_may_go_unused(answers):
    frame = pd.DataFrame({"a": [1.0, 2.0], "b": [3.0, 5.0]})
    model = StandardScaler().fit(frame)
    columns = {
        "struct": [{"a": 1, "text": "x"}, None],
        "a": frame["a"],
        "map": pa.array([[("k", 1)], []], pa.map_(pa.string(), pa.int8())),
        "id": pa.array([uuid.UUID(int=1).bytes] * 2, pa.uuid()),
        "json": pa.array(["{}", "[1]"], pa.json_()),
        "b": frame["b"],
    }
    served = answers(model)
    for write, kind in ((as_parquet, PARQUET), (as_arrow, ARROW)):
        served.check(write(pa.table(columns)), model.transform(frame), kind)
        served.check_refused(write(pa.table(columns | {"a": columns["map"]})), "column 'a'", kind)


RECORDS = [{"age": 3, "plan": "a", "size": 1}, {"size": 2, "plan": "b"}, {"age": 9, "size": 4}, {"size": 8}]


@pytest.fixture
def imputing():
    encode = make_pipeline(SimpleImputer(strategy="most_frequent"), OneHotEncoder(sparse_output=False))
    steps = (SimpleImputer(), ["age"]), (encode, ["plan"]), (StandardScaler(), ["size"])
    return make_column_transformer(*steps).fit(pd.DataFrame(RECORDS))


def test_a_record_may_leave_out_what_may_be_missing(answers, imputing):
    served, expected = answers(imputing), imputing.transform(pd.DataFrame(RECORDS))
    served.check("\n".join(map(json.dumps, RECORDS)), expected, LINES)
    served.check(json.dumps(RECORDS * 50), np.tile(expected, (50, 1)), JSON)
    served.check(json.dumps(RECORDS[1:2] * 200), np.tile(expected[1], (200, 1)), JSON)
    for record, row in zip(RECORDS, expected, strict=True):
        served.check(json.dumps(record), row, JSON)


def test_a_misspelt_or_forgotten_column_is_refused(answers, imputing):
    served = answers(imputing)
    served.check_refused('{"aeg": 3, "plan": "a", "size": 1}', "'aeg' may be misspelt", LINES)
    served.check_refused('{"age": 3, "plan": "a"}', "missing 'size'", LINES)
    served.check_refused('{"plan": ["a"], "size": [1]}', "missing 'age'", JSON)
    served.check_refused("plan,size\na,1\n", "missing 'age'")


def test_a_kept_key_is_no_misspelling(answers, imputing):
    (row,) = answers(imputing, keep=["id"]).post('[{"id": 7, "size": 8}]', JSON).json()
    assert row["id"] == 7


@pytest.mark.parametrize("library", ["lightgbm", "catboost"])
def test_boosted_trees_record_which_columns_had_gaps(answers, library):
    module = pytest.importorskip(library)
    frame = pd.DataFrame({"whole": np.arange(90.0) % 7, "gappy": [1, 2, np.nan] * 30})
    if library == "lightgbm":
        model = module.LGBMRegressor(n_estimators=5, min_child_samples=2, n_jobs=1, verbose=-1)
    else:
        model = module.CatBoostRegressor(5, thread_count=1, verbose=False, allow_writing_files=False)
    served = answers(model.fit(frame, frame.fillna(9).sum(axis=1)))
    served.check('{"whole": 2}', model.predict(frame[2:3]), LINES)
    served.check_refused('{"gappy": 2}', "missing 'whole'", LINES)
