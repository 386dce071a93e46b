"""A script for SageMaker's XGBoost container, with XGBoost's own answers."""

import numpy as np

from tests.support.models import make_folder
from tests.support.saved import Exchange

ROWS = np.array([[0.5, np.nan, 2], [-1, 0.25, np.nan], [1.5, -2, 0]])
CSV_ROWS, LIBSVM_ROWS = "0.5,,2\n-1,0.25,\n1.5,-2,0", "1 0:0.5 2:2\n0 0:-1 1:0.25\n0:1.5 1:-2 2:0"
MODEL_FN = """
import xgboost as xgb
def model_fn(model_dir):
    return xgb.Booster(model_file=model_dir + "/xgboost-model.json")
"""
INPUT_FN = """
import sagemaker_xgboost_container.encoder as xgb_encoders
def input_fn(body, content_type):
    return xgb_encoders.decode(body, content_type)
"""


def train(folder, names=None, **params):
    """Saves a Booster for which a missing value is not 0, and returns it."""
    import xgboost

    rows = np.random.default_rng(0).normal(size=(300, 3))
    rows[::4, 1] = rows[::5, 2] = np.nan
    target = np.nan_to_num(rows, nan=4) @ [1, 2, 3] > 3
    booster = xgboost.train({"nthread": 1, **params}, xgboost.DMatrix(rows, target, feature_names=names), 5)
    booster.save_model(folder / "xgboost-model.json")
    return booster


def predict(booster, rows=ROWS, **params):
    import xgboost

    return booster.predict(xgboost.DMatrix(rows), validate_features=False, **params)


def container_script(folder):
    expected = predict(train(make_folder(folder, inference=MODEL_FN + INPUT_FN), ["a", "b", "c"]))

    def check(reply):
        assert reply.status == 200, reply.body
        np.testing.assert_array_equal(np.array(reply.body.split(), np.float32), expected)

    bodies = {"text/csv": CSV_ROWS, "text/libsvm": LIBSVM_ROWS}
    return [Exchange(body, content_type, "text/csv", check) for content_type, body in bodies.items()]


CASES = {"xgboost_container": container_script}
