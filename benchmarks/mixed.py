"""A table of mixed numbers and text, and the scikit-learn pipelines that score it."""

from functools import cache
from importlib.metadata import version
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from xgboost import XGBClassifier

CSV, JSON, LINES = "text/csv", "application/json", "application/jsonlines"
PARQUET = "application/vnd.apache.parquet"
FORMATS = {"CSV": CSV, "JSON records": JSON, "JSON Lines": LINES, "Parquet": PARQUET}
ID = "customer_id"
NUMBERS = [f"amount_{index}" for index in range(8)] + [f"count_{index}" for index in range(6)]
TEXTS = {
    "plan": ["basic", "plus", "premium"],
    "region": ["north", "south", "east", "west", "Île-de-France"],
    "channel": ["web", "shop", "phone", "partner"],
    "payment": ["card", "bank transfer", "cheque"],
    "contract": ["monthly", "one year", "two years"],
    "device": [f"model {letter}" for letter in "ABCDEFGHIJKL"],
}
LOGISTIC = "logistic regression"
# Default sizes, and one thread each.
LAST_STEPS = {
    LOGISTIC: LogisticRegression(),
    "random forest": RandomForestClassifier(random_state=0),
    "histogram boosting": HistGradientBoostingClassifier(random_state=0),
    "XGBoost": XGBClassifier(n_jobs=1),
    "LightGBM": LGBMClassifier(n_jobs=1, verbose=-1),
}


def frame(rows: int, seed: int = 0, with_ids: bool = False) -> pd.DataFrame:
    """8 float, 6 integer and 6 text columns. The ids, which the model does not take, have leading zeros."""
    random = np.random.default_rng(seed)
    columns = {ID: [f"{row:07}" for row in range(rows)]} if with_ids else {}
    columns |= {name: random.normal(50, 20, rows).round(4) for name in NUMBERS[:8]}
    columns |= {name: random.integers(0, 1000, rows) for name in NUMBERS[8:]}
    columns |= {name: random.choice(words, rows) for name, words in TEXTS.items()}
    return pd.DataFrame(columns)


@cache
def pipeline(last_step: str) -> Pipeline:
    table = frame(2000, seed=1)
    risk = table["amount_0"] - table["count_0"] / 20 + 20 * (table["plan"] == "basic")
    churned = risk + np.random.default_rng(2).normal(0, 15, len(table)) > 32
    numbers = make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
    texts = make_pipeline(SimpleImputer(strategy="most_frequent"), OneHotEncoder(handle_unknown="ignore"))
    columns = ColumnTransformer([("numbers", numbers, NUMBERS), ("texts", texts, [*TEXTS])])
    return make_pipeline(columns, LAST_STEPS[last_step]).fit(table, churned.astype(int))


def answer(table: pd.DataFrame) -> pd.DataFrame:
    """What the logistic pipeline itself says of each row, after its id if it has one."""
    model = pipeline(LOGISTIC)
    found = pd.DataFrame(model.predict_proba(table), columns=model.classes_).add_prefix("probability_")
    return table.filter([ID]).assign(label=model.predict(table)).join(found)


def save_model(folder: Path, settings: str = "", last_step: str = LOGISTIC) -> Path:
    folder.mkdir(parents=True)
    joblib.dump(pipeline(last_step), folder / "model.joblib")
    if settings:
        (folder / "model-config.yaml").write_text(f"handler: {{{settings}}}")
    return folder


def versions(*others: str) -> str:
    names = ("pandas", "pyarrow", "scikit-learn", "xgboost-cpu", "lightgbm", *others)
    return f"With {', '.join(f'{name} {version(name)}' for name in names)}."


def write(table: pd.DataFrame, content_type: str) -> bytes:
    if content_type == PARQUET:
        return table.to_parquet(index=False)
    if content_type == CSV:
        return table.to_csv(index=False).encode()
    return table.to_json(orient="records", lines=content_type == LINES, force_ascii=False).encode()
