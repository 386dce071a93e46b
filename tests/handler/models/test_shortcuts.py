"""A shortcut returns the estimator's own bits, or None, and always None for what the estimator refuses."""

import pickle

import numpy as np
import pytest
from lightgbm import LGBMClassifier, LGBMRegressor, early_stopping
from scipy import sparse
from sklearn import ensemble, linear_model, tree
from sklearn.base import clone
from xgboost import XGBClassifier, XGBRegressor, XGBRFClassifier, XGBRFRegressor

from mimeserve.handler.models.plans.shortcuts import shortcuts_for

pytestmark = pytest.mark.filterwarnings("ignore")

WIDTH = 5
X = np.random.default_rng(0).normal(size=(90, WIDTH)).round(1)
X[X < -1] = 0
SCORE = X[:, 0] + X[:, 1] * X[:, 2] + np.random.default_rng(1).normal(size=len(X))
TARGETS = {
    "two": (SCORE > 0).astype(int),
    "three": np.digitize(SCORE, [0, 1]),
    "words": np.array(["no", "yes"], object)[(SCORE > 0).astype(int)],
    "names": np.array(["b", "a", "cc"])[np.digitize(SCORE, [0, 1])],
    "flags": SCORE > 0,
    "labels": (X[:, :3] > 0).astype(int),
    "amount": np.exp(SCORE / 3),
    "column": SCORE[:, None],
    "amounts": X[:, :2] * SCORE[:, None],
}
EXTREMES = [np.nan, np.nan, np.inf, -np.inf, 1e300, -3.5e38, 3.4e38, 1e30, 5e-324, -0.0, 2.0**53, 0.05, 0.25]
CLASSES, AMOUNTS = "two three words names flags", "amount column amounts"
FEW = {"n_estimators": 11, "random_state": 0}
LIGHT = {**FEW, "verbose": -1, "min_child_samples": 3, "n_jobs": 1}
XGB = {**FEW, "n_jobs": 1}
HISTOGRAM = {"max_iter": 11, "min_samples_leaf": 3}

COVERED = [
    (tree.DecisionTreeClassifier(max_depth=4), CLASSES),
    (tree.DecisionTreeRegressor(), AMOUNTS),
    (tree.DecisionTreeRegressor(criterion="absolute_error"), "amount"),
    (tree.ExtraTreeClassifier(splitter="best"), "three"),
    (tree.ExtraTreeRegressor(), "amount"),
    (ensemble.RandomForestClassifier(**FEW, max_depth=3, class_weight="balanced"), CLASSES),
    (ensemble.RandomForestClassifier(**FEW, monotonic_cst=[1, 0, 0, 0, 0]), "two"),
    (ensemble.RandomForestRegressor(**FEW), AMOUNTS),
    (ensemble.ExtraTreesClassifier(**FEW, min_samples_leaf=4), "names"),
    (ensemble.ExtraTreesRegressor(n_estimators=1), "amount"),
    (ensemble.GradientBoostingClassifier(**FEW), "words three"),
    (ensemble.GradientBoostingClassifier(**FEW, loss="exponential", init="zero"), "two"),
    (ensemble.GradientBoostingRegressor(**FEW, loss="huber"), "amount"),
    (ensemble.HistGradientBoostingClassifier(**HISTOGRAM), CLASSES),
    (ensemble.HistGradientBoostingClassifier(max_iter=1), "two"),
    (ensemble.HistGradientBoostingClassifier(early_stopping=True, n_iter_no_change=2), "three"),
    (ensemble.HistGradientBoostingRegressor(**HISTOGRAM), "amount"),
    (ensemble.HistGradientBoostingRegressor(**HISTOGRAM, loss="poisson"), "amount"),
    (linear_model.LogisticRegression(), CLASSES),
    (linear_model.LogisticRegression(solver="liblinear", fit_intercept=False), "two"),
    (linear_model.LinearRegression(), AMOUNTS),
    (linear_model.Ridge(fit_intercept=False), AMOUNTS),
    (linear_model.RidgeCV(), AMOUNTS),
    (linear_model.Lasso(0.01), AMOUNTS),
    (linear_model.ElasticNet(0.01), "amount"),
    (linear_model.LassoCV(cv=2), "amount"),
    (linear_model.ElasticNetCV(cv=2), "amount"),
    (XGBClassifier(**XGB), "two three flags labels"),
    (XGBClassifier(**XGB, missing=0, booster="dart", rate_drop=0.3), "two"),
    (XGBClassifier(**XGB, early_stopping_rounds=2), "two three"),
    (XGBRegressor(**XGB), AMOUNTS),
    (XGBRegressor(**XGB, objective="count:poisson", missing=0.5), "amount"),
    (XGBRFClassifier(**XGB), "three"),
    (XGBRFRegressor(**XGB), "amount"),
    (LGBMClassifier(**LIGHT), CLASSES),
    (LGBMClassifier(**LIGHT, boosting_type="dart", zero_as_missing=True, num_threads=1), "two"),
    (LGBMClassifier(**LIGHT, objective="multiclassova"), "three"),
    (LGBMClassifier(**LIGHT, objective="multiclass", num_class=2), "two"),
    (LGBMRegressor(**LIGHT, objective="poisson"), "amount"),
    (LGBMRegressor(**LIGHT, linear_tree=True), "amount"),
]


def fitted(model, target, dtype=np.float64):
    model, rows, y = clone(model), X.astype(dtype), TARGETS[target]
    if isinstance(model, ensemble.HistGradientBoostingClassifier):
        rows[::4, 0] = np.nan
    if getattr(model, "early_stopping_rounds", None):
        return model.fit(rows, y, eval_set=[(rows[::-1], y)], verbose=False)
    return model.fit(rows, y)


def unsorted_with_duplicates(rows):
    halves = sparse.csr_matrix(np.hstack([rows, rows]) / 2)
    return sparse.csr_matrix((halves.data, halves.indices % WIDTH, halves.indptr), rows.shape)


def with_long_indices(rows):
    matrix = sparse.csr_matrix(rows)
    matrix.indices, matrix.indptr = matrix.indices.astype(np.int64), matrix.indptr.astype(np.int64)
    return matrix


LAYOUTS = [
    np.array,
    np.asfortranarray,
    lambda rows: rows.repeat(2, axis=1)[::-1, ::2],
    lambda rows: np.frombuffer(rows.tobytes()).reshape(rows.shape),
    *(lambda rows, dtype=dtype: rows.astype(dtype) for dtype in ("f4", "i8", "i4", "f2", "?", "O", ">f8")),
    sparse.csr_matrix,
    sparse.csr_array,
    lambda rows: sparse.csr_matrix(rows, dtype=np.float32),
    unsorted_with_duplicates,
    with_long_indices,
]


def matrices(random):
    for layout in LAYOUTS:
        for extremes in (0, 1, 2):
            rows = random.normal(size=(random.choice([1, 1, 2, 17]), WIDTH)).round(random.choice([1, 2, 17]))
            rows[rows < -1] = 0
            rows.flat[random.choice(rows.size, extremes)] = random.choice(EXTREMES, extremes)
            yield layout(rows)
    yield from (np.full((1, WIDTH), np.nan), sparse.csr_matrix((1, WIDTH)))
    yield from (X[:0], X[:2, 1:], np.ones((2, WIDTH + 1)), X[0])


def contents(matrix):
    parts = [matrix.data, matrix.indices, matrix.indptr] if sparse.issparse(matrix) else [matrix]
    return [
        (part.dtype, part.shape, part.tolist() if part.dtype == object else part.tobytes()) for part in parts
    ]


@pytest.mark.parametrize(
    ("seed", "model", "target"),
    [
        pytest.param(seed, model, target, id=f"{seed}-{type(model).__name__}-{target}")
        for seed, (model, target) in enumerate(
            (model, each) for model, all_ in COVERED for each in all_.split()
        )
    ],
)
def test_a_shortcut_gives_the_same_bits_or_none(seed, model, target):
    model = pickle.loads(pickle.dumps(fitted(model, target, np.float32 if seed % 3 == 0 else np.float64)))
    shortcuts = shortcuts_for(model)
    assert set(shortcuts) == {
        name for name in ("predict", "predict_proba", "decision_function") if hasattr(model, name)
    } - ({"decision_function"} if isinstance(model, LGBMClassifier) else set())
    for method, shortcut in shortcuts.items():
        assert contents(shortcut(X)) == contents(getattr(model, method)(X))
        for matrix in matrices(np.random.default_rng(seed)):
            before = contents(matrix)
            found = shortcut(matrix)
            assert contents(matrix) == before
            if found is not None:
                assert contents(found) == contents(getattr(model, method)(matrix))


def test_lightgbm_stops_at_its_best_iteration():
    y = TARGETS["amount"]
    model = LGBMRegressor(**LIGHT).fit(
        X, y, eval_set=[(X[::-1], y)], callbacks=[early_stopping(2, verbose=False)]
    )
    assert model.best_iteration_ < model.n_estimators
    assert contents(shortcuts_for(model)["predict"](X)) == contents(model.predict(X))


def test_a_forest_with_threads_is_summed_in_tree_order():
    model = fitted(ensemble.RandomForestRegressor(**FEW, n_jobs=2), "amount")
    found = shortcuts_for(model)["predict"](X)
    assert contents(found) == contents(model.set_params(n_jobs=1).predict(X))


@pytest.mark.parametrize(
    ("model", "target"),
    [
        (type("Ridge", (linear_model.Ridge,), {"__module__": __name__})(), "amount"),
        (linear_model.SGDClassifier(), "two"),
        (ensemble.RandomForestClassifier(**FEW), "labels"),
        (ensemble.GradientBoostingRegressor(**FEW, init=linear_model.Ridge()), "amount"),
        (XGBClassifier(**XGB, objective="multi:softmax"), "three"),
        (XGBRegressor(**XGB, booster="gblinear"), "amount"),
        (LGBMClassifier(**LIGHT, pred_early_stop=True), "two"),
        (LGBMClassifier(**LIGHT, objective=lambda y, found: (found - y, np.ones_like(found))), "two"),
    ],
)
def test_other_classes_and_options_have_none(model, target):
    assert shortcuts_for(fitted(model, target)) == {}


def test_a_changed_estimator_has_none():
    forest, ridge = (
        fitted(ensemble.RandomForestRegressor(**FEW), "amount"),
        fitted(linear_model.Ridge(), "amount"),
    )
    forest.estimators_[3].predict = ridge.predict = lambda rows, **_: np.zeros(len(rows))
    sparsified = fitted(linear_model.LogisticRegression(), "two").sparsify()
    for model in (forest, ridge, sparsified, linear_model.Ridge(), "passthrough", None):
        assert shortcuts_for(model) == {}


def test_an_estimator_that_encodes_categories_has_none():
    """Which estimators can do so depends on scikit-learn's version."""
    models = {type(model) for model, _ in COVERED if "categorical_features" in model.get_params()}
    assert models
    for kind in models:
        assert shortcuts_for(kind(categorical_features=[0]).fit(np.eye(2), [0, 1])) == {}
