"""Random estimators answer in every format as they do on their training frame. FITTED_CASES sets how many."""

import io
import json
import os
import random

import cloudpickle
import numpy as np
import pandas as pd
import pytest
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor, VotingRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, OrdinalEncoder, StandardScaler
from xgboost import XGBRegressor

from mimeserve.testing import Client
from tests.support.models import CSV, JSON, make_folder

pytestmark = pytest.mark.filterwarnings("ignore")

ROWS = 16
DAYS = ["2024-01-31", "2023-06-02", "2024-03-04"]
# The values, the dtype, and whether some may be missing.
KINDS = {
    "integer": ([1, 2, 30, 20_000_001], "int64", False),
    "float": ([0.1, 2.0, -3.75], "float64", True),
    "boolean": ([True, False], "bool", False),
    "answer": ([True, False], object, True),
    "text": (["red", "dark, blue", "NA"], None, True),
    "digits": (["007", "7", "1.50"], object, True),
    "category": (["b", "a", "01"], "category", True),
    "level": ([30, 10, 20], "category", False),
    "date": (DAYS, "datetime64[us]", False),
}
NUMBERS, TEXTS = {"integer", "float", "boolean"}, {"text", "digits", "category"}
HOOKS = [
    None,
    "def predict_fn(data, model): return model.predict(data)",
    "import pickle\ndef model_fn(folder): return pickle.load(open(folder + '/model.pkl', 'rb'))",
]


def make_frame(rng, kinds):
    columns = {}
    for place, kind in enumerate(kinds):
        values, dtype, has_gaps = KINDS[kind]
        values = values + [rng.choice([None, np.nan])] * (has_gaps and rng.random() < 0.5)
        columns[f"{kind}_{place}"] = pd.Series(rng.sample((values * ROWS)[:ROWS], ROWS), dtype=dtype)
    return pd.DataFrame(columns)


def encoder(rng):
    ordinal = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1, encoded_missing_value=-2)
    return rng.choice([OneHotEncoder(handle_unknown="ignore", sparse_output=False), ordinal])


def imputer(rng):
    fills = [
        {"strategy": "most_frequent"},
        {"strategy": "constant", "fill_value": rng.choice(["none", None])},
    ]
    return SimpleImputer(**rng.choice(fills))


def reader(rng, kinds):
    choices = [encoder(rng), make_pipeline(imputer(rng), encoder(rng))]
    if kinds <= NUMBERS:
        choices += [make_pipeline(SimpleImputer(), StandardScaler()), "passthrough"]
    if kinds == {"date"}:
        choices += [FunctionTransformer(lambda frame: frame.apply(lambda column: column.dt.month))]
    return rng.choice(choices)


def by_column(rng, frame):
    names = rng.sample(list(frame), len(frame.columns))
    cut = rng.randint(1, len(names))
    groups = [group for group in (names[:cut], names[cut:]) if group]
    return make_column_transformer(
        *((reader(rng, {name.split("_")[0] for name in group}), group) for group in groups)
    )


def make_estimator(rng, frame):
    boosted = XGBRegressor(n_estimators=3, enable_categorical=True, n_jobs=1)
    passing = make_column_transformer(("passthrough", list(frame)[::-1])).set_output(transform="pandas")
    filling = make_column_transformer((imputer(rng), list(frame)[:1]), remainder="passthrough")
    estimator = rng.choice(
        [
            make_pipeline(by_column(rng, frame), Ridge()),
            make_pipeline(by_column(rng, frame), boosted),
            make_pipeline(imputer(rng), encoder(rng), Ridge()),
            make_pipeline(filling, encoder(rng), Ridge()),
            make_pipeline(encoder(rng), Ridge()),
            make_pipeline(passing, boosted),
            HistGradientBoostingRegressor(max_iter=2, min_samples_leaf=1),
            boosted,
            Ridge(),
        ]
    )
    other = make_pipeline(make_column_transformer((encoder(rng), [0])), Ridge())
    return rng.choice(
        [
            estimator,
            make_pipeline(estimator),
            GridSearchCV(estimator, {}, cv=2),
            TransformedTargetRegressor(estimator),
            VotingRegressor([("one", estimator), ("other", other)]),
        ]
    )


def fitted(rng):
    """scikit-learn refuses many of the combinations, so they are drawn until one fits."""
    while True:
        frame = make_frame(rng, rng.choices(list(KINDS), k=rng.randint(1, 4)))
        if all(name.startswith("date") for name in frame):  # it would fit on their count of ticks
            continue
        estimator = make_estimator(rng, frame)
        try:
            estimator.fit(frame, [rng.uniform(0, 100) for _ in range(ROWS)])
            return frame, estimator, estimator.predict(frame)
        except (ValueError, TypeError):
            continue


def bodies(rows):
    records = json.loads(rows.to_json(orient="records", date_format="iso"))
    split = {"columns": list(rows), "data": [list(record.values()) for record in records]}
    parquet = io.BytesIO()
    rows.to_parquet(parquet, index=False)
    yield rows.to_csv(index=False), CSV + "; empty_rows=keep"
    yield json.dumps(records), JSON
    yield json.dumps({name: [record[name] for record in records] for name in rows}), JSON
    yield json.dumps({"dataframe_split": split}), JSON
    yield "\n".join(map(json.dumps, records)), "application/jsonlines"
    yield parquet.getvalue(), "application/x-parquet"


@pytest.mark.parametrize("seed", range(int(os.environ.get("FITTED_CASES", "45"))))
def test_the_reply_is_the_models_own_prediction(tmp_path, seed):
    rng = random.Random(seed)
    frame, estimator, expected = fitted(rng)
    folder = make_folder(tmp_path, inference=HOOKS[seed % len(HOOKS)])
    (folder / "model.pkl").write_bytes(cloudpickle.dumps(estimator))
    names = rng.sample(list(frame), len(frame.columns))
    gappy = int(frame.isna().sum(axis=1).argmax())
    # No encoder records the dtype of a date that these read.
    hides_dates = any(
        words in estimator.__repr__(10_000) for words in ("FunctionTransformer(func", "HistGrad")
    )
    with Client(folder) as client:
        for rows in (slice(None), slice(gappy, gappy + 1)):
            for body, content_type in bodies(frame[names][rows]):
                reply = client.post(body, content_type, JSON)
                answer = reply.json()
                if reply.status == 422 and hides_dates:
                    assert "as date" in answer["message"]
                    assert any(name in answer["message"] for name in names if name.startswith("date"))
                    continue
                assert reply.status == 200, (answer, body, estimator)
                answer = answer["predictions"] if isinstance(answer, dict) else answer
                assert np.ravel(answer) == pytest.approx(expected[rows], rel=1e-6), (body, estimator)
