"""What other libraries' fitted objects record of their columns, however they were saved."""

import catboost
import category_encoders
import lightgbm
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula
import xgboost
from feature_engine import encoding, imputation, selection, wrappers
from feature_engine.pipeline import Pipeline
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import ClassifierChain, MultiOutputClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from tests.support.models import JSON, make_folder

ROWS = pd.DataFrame(
    {
        "kids": ["1", "2", "3+", np.nan] * 3,
        "post code": ["007", "7", "070"] * 4,
        "rooms": np.arange(12) % 5 + 1,
        "pets": [False, True, False] * 4,
        "area": np.arange(12) + 1.5,
    }
)
FILE = ROWS.to_csv(index=False)
TARGET = np.array([3.0, 40, 7, 19, 2, 50, 11, 23, 5, 31, 13, 17])
TEXTS = ["kids", "post code"]


def by_column(step):
    return make_column_transformer((step, [*TEXTS, "area"]), remainder="passthrough")


def one_hot(*names):
    return make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), list(names)), remainder="passthrough"
    )


def filled(*steps):
    return [imputation.CategoricalImputer(), *steps]


STEPS = {
    "ordinal": [category_encoders.OrdinalEncoder()],
    "target": [category_encoders.TargetEncoder(cols=[*TEXTS, "rooms", "pets"])],
    "leave one out": [category_encoders.CatBoostEncoder(cols=[*TEXTS, "rooms", "pets"])],
    "hashing": [category_encoders.HashingEncoder(cols=[*TEXTS, "rooms", "pets"], max_process=1)],
    "summary": [category_encoders.SummaryEncoder()],
    "by column": [by_column(category_encoders.BinaryEncoder())],
    "passed on": [category_encoders.CountEncoder(cols=["kids"]), one_hot("post code")],
    "on an array": [SimpleImputer(strategy="most_frequent"), category_encoders.OrdinalEncoder(cols=[0, 1])],
    "rare": filled(encoding.RareLabelEncoder(n_categories=1), encoding.OneHotEncoder()),
    "mean": filled(imputation.MeanMedianImputer(), encoding.MeanEncoder()),
    "numbers": filled(encoding.OrdinalEncoder(variables=[*TEXTS, "rooms", "pets"], ignore_format=True)),
    "dropped": [selection.DropFeatures(["kids"]), one_hot("post code")],
    "indicator": [imputation.AddMissingIndicator(), one_hot(*TEXTS)],
    "wrapped": [wrappers.SklearnTransformerWrapper(OneHotEncoder(sparse_output=False), TEXTS)],
    "own pipeline": [by_column(Pipeline([("fill", *filled()), ("count", encoding.CountFrequencyEncoder())]))],
}


@pytest.mark.parametrize("name", STEPS)
def test_encoders_of_other_libraries(answers, name):
    model = make_pipeline(*STEPS[name], Ridge()).fit(ROWS, TARGET)
    served = answers(model)
    served.check(FILE, model.predict(ROWS))
    served.check(ROWS.to_json(orient="records"), model.predict(ROWS), JSON)


@pytest.mark.parametrize(
    "rows", [ROWS, ROWS.astype({"rooms": "category", "kids": "category"}), ROWS.to_numpy()]
)
def test_an_encoder_alone(answers, rows):
    encoder = category_encoders.OrdinalEncoder().fit(rows)
    reply = answers(encoder).post("2,007,2,False,1.5").json()
    expected = encoder.transform(rows).iloc[[1, 0, 1, 0, 0]].to_numpy().diagonal()
    assert pd.DataFrame(reply).iloc[0].tolist() == expected.tolist()


def test_hashes_of_categories_that_are_integers(answers):
    rows = ROWS.astype({"rooms": "category"})
    model = make_pipeline(category_encoders.HashingEncoder(max_process=1), Ridge()).fit(rows, TARGET)
    answers(model).check(FILE, model.predict(rows))


LIGHTGBM = {"n_estimators": 3, "n_jobs": 1, "verbose": -1, "min_child_samples": 1, "min_data_in_bin": 1}
CATEGORIES = ROWS.astype(dict.fromkeys([*TEXTS, "rooms"], "category"))


@pytest.mark.parametrize("saved", ["pickle", "text", "model_fn"])
def test_a_lightgbm_booster_is_the_same_however_it_was_saved(answers, tmp_path, saved):
    rows = pd.DataFrame({"plan": pd.Categorical([1, 2, 3] * 20), "age": 30})
    booster = lightgbm.LGBMRegressor(**LIGHTGBM).fit(rows, [10, 20, 30] * 20).booster_
    script = "import lightgbm\ndef model_fn(folder): return lightgbm.Booster(model_file=f'{folder}/m.txt')"
    folder = make_folder(tmp_path / "saved", inference=script if saved == "model_fn" else None)
    booster.save_model(folder / "m.txt")
    served = answers(booster if saved == "pickle" else folder)
    served.check("1,30\n2,30\n3,30\n", booster.predict(rows[:3]), head=0)
    served.check_refused("salary,years\n1,30\n", "'plan'")
    served.check_refused('{"plan": 1, "years": 30}\n', "'age'", "application/jsonlines")


@pytest.mark.parametrize("has_signature", [False, True])
@pytest.mark.parametrize("kind", ["lightgbm", "lightgbm booster", "xgboost", "xgboost booster", "catboost"])
def test_boosters_in_mlflow(answers, tmp_path, monkeypatch, kind, has_signature):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    import mlflow

    library, _, is_bare = kind.partition(" ")
    if library == "lightgbm":
        rows, plain, model = CATEGORIES, ROWS, lightgbm.LGBMRegressor(**LIGHTGBM)
    elif library == "xgboost":
        rows = plain = ROWS[["rooms", "area"]]
        model = xgboost.XGBRegressor(n_estimators=3, n_jobs=1)
    else:
        rows = plain = ROWS.drop(columns="kids")
        options = {"thread_count": 1, "verbose": 0, "allow_writing_files": False}
        model = catboost.CatBoostRegressor(iterations=5, cat_features=["post code"], **options)
    expected = model.fit(rows, TARGET).predict(rows)
    if is_bare:
        model = model.booster_ if library == "lightgbm" else model.get_booster()
    signature = mlflow.models.infer_signature(plain) if has_signature else None
    options = {"serialization_format": "cloudpickle"} if library == "lightgbm" else {}
    getattr(mlflow, library).save_model(
        model, tmp_path / "m", signature=signature, pip_requirements=[], **options
    )
    served = answers(tmp_path / "m")
    served.check(plain.iloc[:4, ::-1].to_csv(index=False), expected[:4])
    served.check(plain.iloc[:, ::-1].to_json(orient="records"), expected, JSON)


def saved_results(results, folder, remove_data):
    results.save(str(make_folder(folder) / "model.pickle"), remove_data=remove_data)
    return folder


@pytest.mark.parametrize(("kind", "remove_data"), [(sm.OLS, False), (sm.GLM, True), (sm.Logit, True)])
def test_statsmodels_takes_columns_by_name(answers, tmp_path, kind, remove_data):
    rows = sm.add_constant(ROWS[["rooms", "area"]])
    results = kind(1.0 * (TARGET > 15), rows).fit()
    assert list(results.params.index) == list(rows)  # once read, the names outlast remove_data
    expected, served = results.predict(rows), answers(saved_results(results, tmp_path / "m", remove_data))
    served.check(rows.iloc[:, ::-1].to_csv(index=False), expected)
    served.check(rows.iloc[:, ::-1].to_json(orient="records"), expected, JSON)
    served.check_refused("rooms,area\n1,2\n", "'const'")


def test_statsmodels_may_lose_its_names(answers, tmp_path):
    rows = ROWS[["rooms", "area"]]
    results = sm.OLS(TARGET, rows).fit()
    expected, folder = results.predict(rows[:1]), saved_results(results, tmp_path / "m", remove_data=True)
    answers(folder).check_refused("area,rooms\n1.5,1\n", "remove_data")
    answers(folder).check("1,1.5\n", expected, head=0)
    answers(folder, input={"columns": dict.fromkeys(rows, "float64")}).check("area,rooms\n1.5,1\n", expected)


def test_statsmodels_fitted_on_an_array(answers):
    results = sm.OLS(TARGET, rows := ROWS[["rooms", "area"]].to_numpy()).fit()
    answers(results).check("1,1.5\n2,2.5\n", results.predict(rows[:2]), head=0)


@pytest.mark.parametrize("engine", ["patsy", "formulaic"])
@pytest.mark.parametrize(
    ("kind", "formula", "remove_data"),
    [
        (sm.OLS, "y ~ kids + Q('post code') + np.log(area)", False),
        (sm.GLM, "y ~ C(rooms) + pets + center(area)", True),
        (sm.Logit, "y ~ pets + I(rooms ** 2)", True),
    ],
)
def test_statsmodels_formulas(answers, tmp_path, monkeypatch, engine, kind, formula, remove_data):
    monkeypatch.setattr(statsmodels.formula.options, "formula_engine", engine)
    results = kind.from_formula(formula, ROWS.assign(y=1.0 * (TARGET > 12))).fit()
    expected, folder = results.predict(ROWS), saved_results(results, tmp_path / "m", remove_data)
    monkeypatch.setattr(statsmodels.formula.options, "formula_engine", "patsy")  # as in a new process
    served = answers(folder)
    served.check(FILE, expected)
    if "kids" in formula:
        served.check_refused("kids,post code,area\n9,007,1\n", "'9'")


def outputs(served, rows, names):
    body = rows.to_csv(index=False)
    found = pd.DataFrame(served.post(body, accept=f"{JSON}; output={names}").json())
    pd.testing.assert_frame_equal(pd.DataFrame(served.batch(body, "text/csv", "--chunk-rows", 5)), found)
    return found


@pytest.mark.parametrize("model", [RandomForestClassifier(3), MultiOutputClassifier(LogisticRegression())])
def test_probabilities_of_several_targets(answers, model):
    rows, targets = ROWS[["rooms", "area"]], np.c_[np.where(TARGET > 15, "yes", "no"), list("abc") * 4]
    served = answers(model.fit(rows, targets), output=["label", "probabilities", "probability"])
    found, shares = outputs(served, rows, "label+probabilities+probability"), model.predict_proba(rows)
    assert found[["label_0", "label_1"]].to_numpy().tolist() == model.predict(rows).tolist()
    names = [f"probability_{each}" for each in ("0_no", "0_yes", "1_a", "1_b", "1_c")]
    np.testing.assert_allclose(found[names], np.hstack(shares))
    np.testing.assert_allclose(found["probability_of_label_1"], shares[1].max(axis=1))
    assert served.post("1,2", accept=f"{JSON}; top_k=2").status_code == 406


@pytest.mark.filterwarnings("ignore:Stochastic Optimizer")
@pytest.mark.parametrize(
    "model",
    [
        OneVsRestClassifier(LogisticRegression()),
        ClassifierChain(LogisticRegression(), order=[2, 0, 1]),
        MLPClassifier(3, max_iter=5),
        xgboost.XGBClassifier(n_estimators=2, n_jobs=1),
    ],
)
def test_probabilities_of_several_labels(answers, model):
    rows, targets = ROWS[["rooms", "area"]], 1 * np.c_[TARGET > 15, ROWS.rooms > 2, ROWS.area > 5]
    served = answers(model.fit(rows, targets), output=["label", "probabilities"])
    found = outputs(served, rows, "label+probabilities")
    assert list(found) == [f"{name}_{place}" for name in ("label", "probability") for place in range(3)]
    np.testing.assert_allclose(found, np.c_[model.predict(rows), model.predict_proba(rows)], rtol=1e-6)
