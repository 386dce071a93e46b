"""Seeded pipelines of the steps that a plan covers, with all their options, and rows for them."""

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from sklearn import ensemble, linear_model, preprocessing
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline, make_pipeline
from xgboost import XGBClassifier

NUMBERS = ["wide", "small", "count", "gappy", "flat", "empty"]
TEXTS, CODES = ["plan", "city", "blank"], ["grade", "level", "flag"]
EXTREMES = [0, -0.0, -1, 1e308, -1e308, 1e39, 5e-324, 2**53 + 1, 0.1 + 0.2, float("inf"), None, None, None]
ODD_TEXTS = [
    "new",
    "",
    " basic",
    "BASIC",
    "missing_value",
    "nan",
    "é\x00",
    "\ud83d",
    "#REF!",
    None,
    None,
    None,
]
LAST_STEPS = [
    lambda: linear_model.LogisticRegression(max_iter=5),
    linear_model.Ridge,
    lambda: ensemble.RandomForestClassifier(3, random_state=0),
    lambda: ensemble.ExtraTreesRegressor(3, random_state=0),
    lambda: ensemble.HistGradientBoostingClassifier(max_iter=3, min_samples_leaf=3),
    lambda: XGBClassifier(n_estimators=3),
    lambda: LGBMClassifier(n_estimators=3, min_child_samples=3, verbose=-1),
]


def training_rows(random, count=80):
    def pick(values, weights=None):
        return random.choices(values, weights, k=count)

    return pd.DataFrame(
        {
            "wide": [random.gauss(50, 2000) for _ in range(count)],
            "plan": pick(["basic", "plus", "Île", "rare", "rarer"], [20, 20, 10, 2, 1]),
            "small": [random.random() / 1000 for _ in range(count)],
            "count": pick(range(-1, 9)),
            "city": pick(["Oslo", "Lima", "007", np.nan, "Bern"], [10, 10, 5, random.choice([1, 9]), 1]),
            "gappy": pick([1.5, 2.25, -7, 1e6, np.nan]),
            "grade": pick([1, 2, 3, 70], [10, 10, 10, 1]),
            "flat": 3.0,
            "level": pick([0.5, 2.0, np.nan]),
            "flag": pick([True, False]),
            "blank": pick(["yes", "no"]),
            "empty": np.nan,
            "note": pick(["never", "read"]),
        }
    )


def scaler(random, is_sparse=False):
    flip = [random.random() < 0.7 for _ in range(2)]
    highest = preprocessing.MaxAbsScaler()
    choices = [
        preprocessing.StandardScaler(with_mean=flip[0] and not is_sparse, with_std=flip[1]),
        preprocessing.RobustScaler(
            with_centering=flip[0] and not is_sparse,
            with_scaling=flip[1],
            quantile_range=random.choice([(25, 75), (5, 90)]),
            unit_variance=random.random() < 0.3,
        ),
        highest.set_params(clip=flip[0]) if "clip" in highest.get_params() else highest,
        preprocessing.MinMaxScaler(random.choice([(0, 1), (-3, 0.7)]), clip=flip[0]),
    ]
    return random.choice(choices[: 3 if is_sparse else 4]).set_params(copy=random.random() < 0.9)


def imputer(random, is_text):
    strategies = ["most_frequent", "constant"] + ([] if is_text else ["mean", "median", np.max])
    return SimpleImputer(
        strategy=random.choice(strategies),
        missing_values=random.choice([np.nan] * 5 + ["no" if is_text else -1]),
        fill_value=random.choice([None, "gap" if is_text else -99]),
        add_indicator=random.random() < 0.3,
        keep_empty_features=random.random() < 0.3,
    )


def encoder(random):
    rare = random.choice([{}, {}, {"min_frequency": 6}, {"min_frequency": 0.3}, {"max_categories": 3}])
    if random.random() < 0.35:
        unknown = random.choice([None, -1, np.nan])
        return preprocessing.OrdinalEncoder(
            handle_unknown="error" if unknown is None else "use_encoded_value",
            unknown_value=unknown,
            encoded_missing_value=random.choice([np.nan, -2]),
            dtype=random.choice([np.float64, np.float64, np.float32, np.int64]),
            **rare,
        )
    return preprocessing.OneHotEncoder(
        handle_unknown=random.choice(["error", "ignore", "ignore", "infrequent_if_exist", "warn"]),
        drop=random.choice([None, None, "first", "if_binary"]),
        sparse_output=random.random() < 0.7,
        dtype=random.choice([np.float64, np.float64, np.float32, np.int8, bool]),
        **rare,
    )


def columns_step(random, names, by_name):
    parts = []
    for number in range(random.randint(1, 4)):
        group = random.choice([NUMBERS, NUMBERS, TEXTS, TEXTS, CODES, TEXTS + CODES])
        if not (known := [name for name in group if name in names]):
            continue
        chosen = random.sample(known, random.randint(1, len(known)))
        steps = [imputer(random, is_text=group[0] == "plan")] if random.random() < 0.6 else []
        if group is NUMBERS:
            steps += [scaler(random) for _ in range(random.choice([0, 1, 1, 2]))]
        else:
            steps += [encoder(random), *([scaler(random, is_sparse=True)] if random.random() < 0.2 else [])]
        step = make_pipeline(*steps) if len(steps) > 1 else steps[0] if steps else "passthrough"
        ways = [[names.index(name) for name in chosen], [name in chosen for name in names]]
        parts.append((f"part{number}", step, random.choice(ways + [chosen] * 3 * by_name)))
    parts += random.choice([[], [], [("none", scaler(random), [])], [("gone", "drop", [0])]])
    parts += random.choice([[], [], [], [("first", scaler(random), slice(0, 1))]])
    return ColumnTransformer(
        parts,
        remainder=random.choice(["drop", "drop", "passthrough", scaler(random)]),
        sparse_threshold=random.choice([0, 0.3, 1]),
        transformer_weights=random.choice([None, None, None, {"part0": 0.3}]),
    )


def fitted_pipeline(random):
    """A pipeline that scikit-learn can fit and run, and the rows that it was fitted on."""
    while True:
        rows = training_rows(random)
        kind = random.choice(["frame"] * 6 + ["numbers", "array", "float32", "objects"])
        if kind in ("numbers", "array", "float32"):
            rows = rows[[name for name in rows if name in NUMBERS + CODES[:2] and random.random() < 0.8]]
        rows = rows.astype("float32") if kind == "float32" else rows
        names, is_array = list(rows), kind in ("array", "objects")
        steps = [columns_step(random, names, by_name=not is_array)]
        if kind != "frame" and random.random() < 0.5:
            steps = [imputer(random, is_text=kind == "objects")]
        steps += random.choice([[], [], ["passthrough"], [scaler(random, random.random() < 0.5)]])
        pipeline = Pipeline(
            [(f"step{at}", each) for at, each in enumerate([*steps, random.choice(LAST_STEPS)()])]
        )
        data = rows.to_numpy() if is_array else rows
        try:
            pipeline.fit(data.copy(), [at % random.choice([2, 2, 3]) for at in range(len(rows))])
            pipeline.predict(data.copy())
        except (ValueError, TypeError, IndexError):  # these options do not go together
            continue
        return pipeline, rows, is_array


def request_rows(random, rows):
    """Records like those of training. Some have missing, unknown or extreme values."""
    chosen = rows.iloc[random.choices(range(len(rows)), k=random.choice([1, 1, 1, 2, 7, 130]))]
    records = chosen.astype(object).where(chosen.notna(), None).to_dict("records")
    for _ in range(random.choice([0, 1, 1, 3])):
        name = random.choice(list(rows))
        random.choice(records)[name] = random.choice(ODD_TEXTS if name in [*TEXTS, "note"] else EXTREMES)
    return records
