"""XGBoost, LightGBM and CatBoost with no code. The reference is each library's own prediction."""

import pickle
import sys
from functools import cache
from itertools import product

import catboost
import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.datasets import dump_svmlight_file
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler

from mimeserve.archives.packaging import package
from mimeserve.handler.common.errors import LoadError
from mimeserve.testing import Client
from tests.support.models import make_folder

random = np.random.default_rng(0)
ROWS = pd.DataFrame(
    {
        "my age": np.where(random.random(400) < 0.1, np.nan, random.normal(size=400).round(3)),
        "zip": random.choice(["007", "7", "070"], 400),
        "plan": random.choice([1, 2, 30], 400),
        "since": random.choice(["2024-01-31", "2025-06-01"], 400),
    }
)
TARGET = (
    ROWS["my age"].fillna(2) + 2 * (ROWS.zip == "007") + (ROWS.plan == 2) - (ROWS.since > "2025")
).values
TWO, THREE = (TARGET > 1).astype(int), np.digitize(TARGET, [0, 1.5])
CATEGORIES = ["zip", "plan", "since"]
BODIES = {
    "text/csv": lambda rows: rows.to_csv(index=False),
    "application/json": lambda rows: rows.to_json(orient="records"),
    "application/jsonlines": lambda rows: rows.to_json(orient="records", lines=True),
    "application/x-parquet": lambda rows: rows.to_parquet(),
}
XGB = {"n_estimators": 5, "n_jobs": 1, "enable_categorical": True}
LGB = {"n_estimators": 5, "n_jobs": 1, "verbose": -1, "min_data_per_group": 5}
CAT = {"iterations": 5, "thread_count": 1, "verbose": 0, "allow_writing_files": False}
MARGIN = {
    "xgboost": {"output_margin": True},
    "lightgbm": {"raw_score": True},
    "catboost": {"prediction_type": "RawFormulaVal"},
}


def typed(library, rows):
    return rows if library == "catboost" else rows.astype(dict.fromkeys(CATEGORIES, "category"))


def classifier(library):
    return {
        "xgboost": lambda: xgboost.XGBClassifier(**XGB),
        "lightgbm": lambda: lightgbm.LGBMClassifier(**LGB),
        "catboost": lambda: catboost.CatBoostClassifier(cat_features=CATEGORIES, **CAT),
    }[library]()


@cache
def fitted(library, classes):
    return classifier(library).fit(typed(library, ROWS), TWO if classes == 2 else THREE)


def request_rows(library):
    rows = ROWS[:30].copy()
    if library != "xgboost":
        rows.loc[0, "zip"], rows.loc[1, "plan"] = "0007", 4
    if library != "catboost":
        rows.loc[2, "zip"] = None
    return rows


def save(model, path):
    if path.suffix == ".pkl":
        path.write_bytes(pickle.dumps(model))
    else:
        model.save_model(str(path))
    return path.parent


def answer(client, body, content_type, accept=None):
    reply = client.post(body, content_type, accept)
    assert reply.status == 200, reply.body
    return reply.json()


def same(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-7)
    assert np.shape(found) == np.shape(expected)


def check_results(client, library, reference, rows):
    frame = typed(library, rows)
    accept = "application/json; output=label+probabilities+score"
    for content_type, write in BODIES.items():
        found = pd.DataFrame(answer(client, write(rows[rows.columns[::-1]]), content_type, accept))
        same(found["label"], reference.predict(frame).ravel())
        same(found.filter(like="probability_"), reference.predict_proba(frame))
        same(found.filter(like="score").squeeze(axis=1), reference.predict(frame, **MARGIN[library]))


SAVED = [
    ("xgboost", "m.json", False, 2),
    ("xgboost", "m.bst", False, 3),
    ("xgboost", "xgboost-model", True, 2),
    ("xgboost", "m.pkl", True, 3),
    ("lightgbm", "model.txt", True, 2),
    ("lightgbm", "m.pkl", True, 3),
    ("lightgbm", "m.pkl", False, 3),
    ("catboost", "m.cbm", False, 3),
    ("catboost", "m.pkl", False, 2),
]


@pytest.mark.filterwarnings("ignore:.*UBJSON")
@pytest.mark.parametrize(("library", "name", "is_bare", "classes"), SAVED)
def test_answers_are_the_librarys(tmp_path, library, name, is_bare, classes):
    wrapper, rows = fitted(library, classes), request_rows(library)
    model = (wrapper.get_booster() if library == "xgboost" else wrapper.booster_) if is_bare else wrapper
    make_folder(tmp_path, config_json="{}", notes_txt="tree\n", requirements_txt="")
    client, frame = Client(save(model, tmp_path / name)), typed(library, rows)
    if is_bare and library == "xgboost":
        frame = xgboost.DMatrix(frame, enable_categorical=True)
    for content_type, write in BODIES.items():
        same(answer(client, write(rows), content_type), model.predict(frame))
    same(answer(client, rows.to_csv(index=False, header=False), "text/csv"), model.predict(frame))
    check_results(client, library, wrapper, rows)


@pytest.mark.parametrize("library", MARGIN)
def test_as_the_last_step(tmp_path, library):
    scale = make_column_transformer(
        (StandardScaler(), ["my age"]), remainder="passthrough", verbose_feature_names_out=False
    )
    model = make_pipeline(scale.set_output(transform="pandas"), classifier(library))
    model.fit(typed(library, ROWS), TWO)
    check_results(Client(save(model, tmp_path / "m.pkl")), library, model, request_rows(library))


@pytest.mark.parametrize("library", MARGIN)
def test_behind_an_encoder_of_dates(tmp_path, library):
    rows = ROWS.assign(since=pd.to_datetime(ROWS.since))
    encode = make_column_transformer((OrdinalEncoder(), CATEGORIES), remainder="passthrough")
    last = catboost.CatBoostClassifier(**CAT) if library == "catboost" else classifier(library)
    model = make_pipeline(encode, last).fit(rows, TWO)
    client = Client(save(model, tmp_path / "m.pkl"))
    same(answer(client, rows.to_parquet(), "application/x-parquet"), model.predict(rows))
    for content_type, write in BODIES.items():
        same(answer(client, write(ROWS), content_type), model.predict(rows))


def test_lightgbm_categories_that_fit_two_columns_must_be_declared(tmp_path):
    frame = pd.DataFrame({"n": TWO, "size": pd.Categorical(10 * THREE, ordered=True)})
    booster = lightgbm.LGBMRegressor(**LGB).fit(frame, TARGET).booster_
    for name in ("m.txt", "m.pkl"):
        with pytest.raises(LoadError, match="ordered categories"):
            Client(save(booster, tmp_path / name))
    columns = {"n": "int64", "size": "category"}
    make_folder(tmp_path, config={"handler": {"model_file": "m.txt", "input": {"columns": columns}}})
    same(answer(Client(tmp_path), frame.to_csv(index=False), "text/csv"), booster.predict(frame))


def test_catboost_refuses_a_null_category_unless_it_is_imputed(tmp_path):
    rows = ROWS[:3].copy()
    rows.loc[1, "zip"] = np.nan
    body = rows.to_json(orient="records")
    reply = Client(save(fitted("catboost", 2), tmp_path / "m.pkl")).post(body, "application/json")
    assert (reply.status, reply.json()["location"]) == (422, {"path": "$[1].zip"})
    fill = make_column_transformer(
        (SimpleImputer(strategy="most_frequent"), ["zip"]),
        remainder="passthrough",
        verbose_feature_names_out=False,
    )
    model = make_pipeline(fill.set_output(transform="pandas"), classifier("catboost")).fit(ROWS, TWO)
    same(answer(Client(save(model, tmp_path / "m.pkl")), body, "application/json"), model.predict(rows))


def test_xgboost_refuses_an_unknown_category(tmp_path):
    client = Client(save(fitted("xgboost", 2), tmp_path / "m.ubj"))
    reply = client.post("my age,zip,plan,since\n1,0007,1,2024-01-31", "text/csv")
    assert reply.status == 422
    assert "'0007'" in reply.json()["message"]


def test_lightgbm_finds_ordered_and_accented_categories(tmp_path):
    sizes = pd.CategoricalDtype(["petit", "médian", "grand"], ordered=True)
    frame = typed("lightgbm", ROWS).assign(since=pd.Categorical.from_codes(THREE, dtype=sizes))
    booster = lightgbm.LGBMRegressor(**LGB).fit(frame, TARGET).booster_
    client = Client(save(booster, tmp_path / "model.txt"))
    same(answer(client, frame.to_csv(index=False), "text/csv"), booster.predict(frame))


NUMBERS = pd.DataFrame(random.normal(size=(200, 3)).round(3), columns=["a", "b", "c"])


def test_catboost_needs_the_names_of_the_columns_that_it_reads(tmp_path):
    rows = ROWS.assign(same=1.0, word="x")[["same", "word", *ROWS]]
    model = catboost.CatBoostRegressor(cat_features=["word", *CATEGORIES], **CAT).fit(rows, TARGET)
    client = Client(save(model, tmp_path / "m.pkl"))
    for content_type, write in BODIES.items():
        same(answer(client, write(ROWS), content_type), model.predict(rows))
        assert client.post(write(rows.drop(columns="zip")), content_type).status == 422
        assert client.post(write(rows.add_prefix("x")), content_type).status in (400, 422)
    assert client.post(ROWS.dropna().to_json(orient="values"), "application/json").status == 422


@pytest.mark.parametrize("training", [NUMBERS, NUMBERS.to_numpy()], ids=["names", "none"])
def test_catboost_drops_a_surplus_column_only_if_it_is_declared(tmp_path, training):
    model, body = catboost.CatBoostRegressor(**CAT).fit(training, NUMBERS.a), "1,2,3,4"
    assert Client(save(model, tmp_path / "m.pkl")).post(body, "text/csv").json()["type"] == "input.shape"
    make_folder(tmp_path, config={"handler": {"input": {"tensor": {"dtype": "float64", "shape": [-1, 4]}}}})
    same(answer(Client(tmp_path), body, "text/csv"), model.predict([[1, 2, 3, 4]]))


@pytest.mark.parametrize("one_hot_max_size", [0, 2])
@pytest.mark.parametrize("dtype", [bool, str])
def test_catboost_knows_a_boolean_category_in_any_format(tmp_path, dtype, one_hot_max_size):
    rows = NUMBERS.assign(a=NUMBERS.a > 0)
    training = rows.astype({"a": dtype})
    model = catboost.CatBoostRegressor(cat_features=["a"], one_hot_max_size=one_hot_max_size, **CAT)
    client = Client(save(model.fit(training, NUMBERS.a), tmp_path / "m.cbm"))
    for (content_type, write), count in product(BODIES.items(), (5, 200)):
        same(answer(client, write(rows[:count]), content_type), model.predict(training[:count]))


@pytest.mark.parametrize(("policy", "one_hot_max_size"), [("Depthwise", 2), ("Lossguide", 0)])
@pytest.mark.parametrize("spell", [bool, str, lambda x: str(x).lower(), lambda x: str(x).upper()])
def test_catboost_knows_a_boolean_that_only_some_branches_read(tmp_path, spell, policy, one_hot_max_size):
    rows = NUMBERS.assign(c=NUMBERS.c > 0)
    training, target = rows.assign(c=rows.c.map(spell)), (rows.a > 0.5) * (20 + 10.0 * rows.c)
    options = {"grow_policy": policy, "one_hot_max_size": one_hot_max_size, "depth": 2, "learning_rate": 1}
    model = catboost.CatBoostRegressor(cat_features=["c"], random_strength=0, **options, **CAT)
    model.fit(training, target)
    assert model.get_feature_importance()[2] > 0
    client = Client(save(model, tmp_path / "m.cbm"))
    for content_type, write in BODIES.items():
        same(answer(client, write(rows), content_type), model.predict(training))


@pytest.mark.parametrize("hook", [None, "def predict_fn(data, model): return model.predict(data)"])
@pytest.mark.parametrize("library", ["xgboost", "lightgbm", "sklearn"])
def test_categories_that_had_spaces_around_them_in_training(tmp_path, library, hook):
    make_folder(tmp_path, inference=hook)
    rows = NUMBERS.assign(a=pd.Categorical.from_codes(THREE[:200], [" low", "mid", " high "]))
    encode = make_column_transformer((OneHotEncoder(handle_unknown="ignore"), ["a"]))
    model = make_pipeline(encode, RandomForestRegressor(2)) if library == "sklearn" else classifier(library)
    client = Client(save(model.fit(rows, THREE[:200]), tmp_path / "m.pkl"))
    for (content_type, write), count in product(BODIES.items(), (5, 200)):
        same(answer(client, write(rows[:count]), content_type), model.predict(rows[:count]))


def test_catboost_files_answer_as_their_class(tmp_path):
    rows = ROWS[:20].to_numpy()
    model = catboost.CatBoostRegressor(loss_function="Poisson", cat_features=[1, 2, 3], **CAT)
    client = Client(save(model.fit(ROWS.to_numpy(), THREE), tmp_path / "m.cbm"))
    same(answer(client, ROWS[:20].to_csv(index=False, header=False), "text/csv"), model.predict(rows))
    same(answer(client, ROWS[:20].to_json(orient="records"), "application/json"), model.predict(rows))


def test_only_a_wrapper_stops_at_the_best_iteration(tmp_path):
    model = xgboost.XGBRegressor(n_estimators=50, early_stopping_rounds=3, n_jobs=1)
    model.fit(NUMBERS, NUMBERS.a, eval_set=[(NUMBERS, NUMBERS.a / 2)], verbose=False)
    best, whole = model.predict(NUMBERS), model.get_booster().predict(xgboost.DMatrix(NUMBERS))
    assert not np.allclose(best, whole)
    for saved, expected in ((model, best), (model.get_booster(), whole)):
        client = Client(save(saved, tmp_path / "m.json"))
        same(answer(client, NUMBERS.to_csv(index=False), "text/csv"), expected)


@pytest.mark.parametrize("params", [{"objective": "multi:softmax"}, {"booster": "gblinear"}])
def test_other_kinds_of_xgboost(tmp_path, params):
    model = xgboost.XGBClassifier(n_estimators=3, n_jobs=1, **params).fit(NUMBERS, THREE[:200])
    client = Client(save(model.get_booster(), tmp_path / "m.ubj"))
    found = answer(client, NUMBERS.to_csv(index=False), "text/csv", "application/json; output=probabilities")
    same(pd.DataFrame(found), model.predict_proba(NUMBERS))


def test_which_file_is_the_model(tmp_path):
    booster, folder = fitted("xgboost", 2).get_booster(), tmp_path / "model"
    make_folder(folder, params_json=booster.save_config(), example_json='{"learner": 1}')
    with pytest.raises(LoadError, match="nothing to serve"):
        package(folder, tmp_path / "m.mar")
    package(save(booster, folder / "trees.json"), tmp_path / "m.mar")
    assert Client(tmp_path / "m.mar").model.info.loader == "xgboost"
    with pytest.raises(LoadError, match=r"several models .* trees\.json, trees\.ubj"):
        Client(save(booster, folder / "trees.ubj"))
    with pytest.raises(LoadError, match=r"several models .* m\.pkl, trees\.json"):
        Client(save(fitted("lightgbm", 2), folder / "m.pkl"))
    assert Client(save(fitted("xgboost", 2), folder / "m.pkl")).model.info.loader == "pickled"


def test_sagemakers_pickled_model(tmp_path):
    model = fitted("xgboost", 2)
    (tmp_path / "xgboost-model").write_bytes(pickle.dumps(model.get_booster()))
    expected = model.predict_proba(typed("xgboost", ROWS))[:, 1]
    same(answer(Client(tmp_path), ROWS.to_csv(index=False), "text/csv"), expected)


@pytest.mark.parametrize(
    ("library", "name"), [("xgboost", "m.ubj"), ("lightgbm", "m.txt"), ("catboost", "m.cbm")]
)
def test_failed_loads_say_why(tmp_path, monkeypatch, library, name):
    model, path = fitted(library, 2), tmp_path / name
    save(getattr(model, "booster_", model), path)
    path.write_bytes(path.read_bytes()[:900])
    with pytest.raises(LoadError, match=name if library == "catboost" else f"{name} is cut short"):
        Client(tmp_path)
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(LoadError, match=rf"install mimeserve\[{library}\]"):
        Client(tmp_path)


@pytest.mark.parametrize(
    "model",
    [
        xgboost.XGBRegressor(n_estimators=3, n_jobs=1),
        lightgbm.LGBMRegressor(**LGB),
        catboost.CatBoostRegressor(**CAT),
        RandomForestRegressor(2),
        HistGradientBoostingRegressor(max_iter=2),
    ],
    ids=lambda model: type(model).__name__,
)
def test_libsvm(tmp_path, model):
    cells = NUMBERS.where(NUMBERS > -0.3, 0).to_numpy()
    rows = sparse.hstack([sparse.csr_matrix(cells), sparse.csr_matrix((200, 97))], format="csr")
    is_dense = isinstance(model, HistGradientBoostingRegressor)
    data = rows.toarray() if is_dense else rows
    model.fit(data, np.where(cells[:, 0] == 0, 5, cells[:, 0]))
    make_folder(tmp_path, config={"handler": {"max_decompressed_bytes": 10**6 if is_dense else 10**4}})
    client = Client(save(model, tmp_path / "m.pkl"))
    for first in (0, 1):
        dump_svmlight_file(
            rows, TWO[:200], str(tmp_path / "rows"), zero_based=not first, query_id=THREE[:200]
        )
        body = (tmp_path / "rows").read_bytes()
        same(answer(client, body, f"text/x-libsvm; first_index={first}"), model.predict(data))
    same(
        answer(client, "1:0.5", "text/libsvm"),
        model.predict(np.eye(1, 100, 1) / 2 if is_dense else sparse.csr_matrix(np.eye(1, 100, 1) / 2)),
    )
    reply = client.post("1 0:1\n1 100:1", "text/libsvm").json()
    assert (reply["type"], reply["location"]) == ("libsvm.bad_index", {"line": 2})
    assert "first_index" in reply["message"]
