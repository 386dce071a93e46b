"""Generated CSV files, and pipelines that were fitted on what pandas reads from them."""

import csv
import io
import random

import catboost
import category_encoders
import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from click.testing import CliRunner
from feature_engine.encoding import MeanEncoder
from feature_engine.imputation import CategoricalImputer, MeanMedianImputer
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, OrdinalEncoder
from sklearn.tree import DecisionTreeRegressor

from mimeserve.cli import main

pytestmark = pytest.mark.filterwarnings("ignore")
ROWS = 14
# Each column gets all of its cells, and then more of them at random.
CELLS = {
    "price": ["1.5", "20", "-0.25", "1e3"],
    "gaps": ["1.5", "", "NA", "7", "null"],
    "count": ["1", "2", "30"],
    "rooms": ["1", "2", "", "N/A"],
    "padded": [" 1", "2 ", " 3.5 "],
    "lane": ["gravel", "NA", "None", "paved", ""],
    "almost": ["none", "na", "NULL", "Nan", "x"],
    "job": [" clerk", " pilot", "pilot", "cook "],
    "kids": ["1", "2", "3+"],
    "post": ["007", "070", "7", "A1"],
    "quoted": ["a, b", 'say "x"', "1,234", "c"],
    "flag": ["True", "False"],
    "said": ["true", "false", "maybe"],
    "band": ["(0, 18]", "(18, 65]"],
}


def generated(rng):
    kinds = rng.sample(sorted(CELLS), rng.randint(3, 5))
    columns = [
        rng.sample(cells := CELLS[each] + rng.choices(CELLS[each], k=ROWS - len(CELLS[each])), len(cells))
        for each in kinds
    ]
    names = [kinds[0] if place == 1 and rng.random() < 0.2 else each for place, each in enumerate(kinds)]
    has_index = rng.random() < 0.3
    columns.insert(0, list(map(str, range(ROWS) if has_index else rng.choices(range(99), k=ROWS))))
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        [["" if has_index else "n", *names], *zip(*columns, strict=True)]
    )
    return text.getvalue()


def texts_of(frame):
    return [name for name in frame if frame[name].dtype.kind not in "biuf"]


def by_columns(encoder):
    def fit(frame, target):
        texts = texts_of(frame)
        columns = make_column_transformer(
            (make_pipeline(SimpleImputer(strategy="constant", fill_value="unknown"), encoder), texts),
            (SimpleImputer(), [name for name in frame if name not in texts]),
        )
        return make_pipeline(columns, Ridge()).fit(frame, target), frame

    return fit


def with_category_encoders(frame, target):
    return make_pipeline(category_encoders.TargetEncoder(), SimpleImputer(), Ridge()).fit(
        frame, target
    ), frame


def with_feature_engine(frame, target):
    encoding = [CategoricalImputer(), MeanEncoder()] if texts_of(frame) else []
    return make_pipeline(MeanMedianImputer(), *encoding, Ridge()).fit(frame, target), frame


def boosted(model):
    def fit(frame, target):
        frame = frame.astype(dict.fromkeys(texts_of(frame), "category"))
        return model.fit(frame, target), frame

    return fit


def with_catboost(frame, target):
    texts = [name for name in texts_of(frame) if frame[name].notna().all()]
    frame = frame.drop(columns=[name for name in texts_of(frame) if name not in texts])
    options = {
        "iterations": 20,
        "depth": 3,
        "one_hot_max_size": 9,
        "verbose": 0,
        "allow_writing_files": False,
    }
    return catboost.CatBoostRegressor(cat_features=texts, thread_count=1, **options).fit(frame, target), frame


FITTERS = {
    "one-hot": by_columns(OneHotEncoder(handle_unknown="ignore")),
    "ordinal": by_columns(OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)),
    "category_encoders": with_category_encoders,
    "feature_engine": with_feature_engine,
    "xgboost": boosted(xgboost.XGBRegressor(n_estimators=9, enable_categorical=True, n_jobs=1)),
    "lightgbm": boosted(
        lightgbm.LGBMRegressor(
            n_estimators=9, min_child_samples=1, min_data_per_group=1, cat_smooth=0, verbose=-1, n_jobs=1
        )
    ),
    "catboost": with_catboost,
}


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("kind", FITTERS)
def test_a_fitted_pipeline_gets_its_training_file(answers, kind, seed):
    rng = random.Random(f"{kind} {seed}")
    body = generated(rng)
    model, frame = FITTERS[kind](pd.read_csv(io.StringIO(body)), [rng.random() for _ in range(ROWS)])
    served, expected = answers(model), model.predict(frame)
    served.check(body, expected)
    served.check(frame.to_json(orient="records", lines=True), expected, "application/jsonlines")


@pytest.mark.parametrize("seed", range(8))
def test_a_step_that_cannot_be_seen_into_passes_after_the_command(answers, tmp_path, seed):
    rng = random.Random(seed)
    (file := tmp_path / "train.csv").write_text(body := generated(rng))
    frame = pd.read_csv(file)
    # Any change in a cell's value or type makes an unknown category.
    spell = FunctionTransformer(
        lambda rows: np.array([[repr(cell) for cell in rows[name].tolist()] for name in rows]).T
    )
    final = rng.choice([Ridge(), DecisionTreeRegressor(random_state=0)])
    model = make_pipeline(spell, OneHotEncoder(handle_unknown="ignore"), final)
    model.fit(frame, [rng.random() for _ in range(ROWS)])
    folder = answers(model).folder
    result = CliRunner().invoke(main, ["signature", str(folder), str(file)], catch_exceptions=False)
    assert result.exit_code == 0, (body, result.output)
    answers(folder).check(body, model.predict(frame))
