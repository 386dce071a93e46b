"""An entry that a sparse NPZ leaves out means what it means to the model's library."""

import io

import joblib
import numpy as np
import pytest
from scipy import sparse
from sklearn.ensemble import VotingRegressor
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler
from xgboost import XGBRegressor

from mimeserve.testing import Client
from tests.support.models import check_error, make_folder

NPZ = "application/x-npz"
DENSE = np.random.default_rng(0).integers(-2, 3, (80, 3)).astype(np.float32)
X, Y = sparse.csr_matrix(DENSE), DENSE.sum(axis=1) + 20 * (DENSE[:, 0] == 0)
HOOKS = """
    import joblib

    def model_fn(folder):
        return {"trees": joblib.load(f"{folder}/model.joblib")}

    def predict_fn(rows, model):
        return model["trees"].predict(rows)
"""


def npz(matrix):
    sparse.save_npz(buffer := io.BytesIO(), matrix)
    return buffer.getvalue()


def trees():
    return XGBRegressor(n_estimators=5)


@pytest.mark.parametrize(
    ("model", "file", "hooks"),
    [
        (trees(), "model.json", None),
        (trees(), "model.joblib", None),
        (trees(), "model.joblib", HOOKS),
        (make_pipeline(MaxAbsScaler(), trees()), "model.joblib", None),
        (VotingRegressor([("trees", trees()), ("line", Ridge())]), "model.joblib", None),
    ],
    ids=["own format", "pickled", "hooks", "pipeline", "ensemble"],
)
def test_absent_entries_are_missing_to_xgboost(tmp_path, model, file, hooks):
    expected, path = model.fit(X, Y).predict(X), make_folder(tmp_path, inference=hooks) / file
    assert not np.allclose(expected, model.predict(DENSE))
    model.save_model(path) if file == "model.json" else joblib.dump(model, path)
    with Client(tmp_path) as client:
        for layout in ("csr", "csc", "coo"):
            reply = client.post(npz(X.asformat(layout)), NPZ)
            assert reply.status == 200, reply.body
            np.testing.assert_allclose(reply.json(), expected, rtol=1e-5)


def test_a_stored_zero_is_not_missing_and_the_width_must_fit(tmp_path):
    (model := trees().fit(X, Y)).save_model(tmp_path / "model.json")
    rows, client = sparse.csr_matrix(([0.0], ([0], [0])), shape=(2, 3)), Client(tmp_path)
    stored, absent = model.predict([[0, np.nan, np.nan], [np.nan] * 3])
    assert stored != absent
    np.testing.assert_allclose(client.post(npz(rows), NPZ).json(), [stored, absent], rtol=1e-6)
    check_error(client.post(npz(X[:, :2]), NPZ), 422, "input.shape")
