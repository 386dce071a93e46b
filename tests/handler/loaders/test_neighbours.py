"""A folder is served by its model, and never by a part of it."""

import json
import pickle

import joblib
import lightgbm
import numpy as np
import pytest
import xgboost
from sklearn.linear_model import Ridge
from sklearn.preprocessing import LabelEncoder, StandardScaler

from mimeserve.handler.common.errors import LoadError
from mimeserve.testing import Client
from tests.support.folders import write
from tests.support.models import JSON, make_folder

X = np.random.default_rng(0).normal(5, 3, (60, 3))
Y = X @ [1, 2, 3]
SCALER = StandardScaler().fit(X)
NAMES = ["model.json", "model.ubj", "model.txt", "model.sav", "model.gz", "trained/model.json"]
NOTES = {"metrics.json": '{"rmse": 0.5}', "config.json": '{"depth": 3}', "labels.txt": "a\nb\n"}
PAPERS = {"README.md": "# Prices", "LICENSE": "MIT", "requirements.txt": "", "params.yaml": "depth: 3"}


def save(path):
    path.parent.mkdir(exist_ok=True)
    if path.suffix in (".json", ".ubj"):
        (model := xgboost.XGBRegressor(n_estimators=3).fit(X, Y)).save_model(path)
    elif path.suffix == ".txt":
        (model := lightgbm.train({"verbose": -1}, lightgbm.Dataset(X, Y), 3)).save_model(path)
    elif path.suffix == ".sav":
        path.write_bytes(pickle.dumps(model := Ridge().fit(X, Y)))
    else:
        joblib.dump(model := Ridge().fit(X, Y), path)
    return model


def check_answers(folder, method):
    reply = Client(folder).post(json.dumps(X[:4].tolist()), JSON)
    np.testing.assert_allclose(reply.json(), method(X[:4]), rtol=1e-6)


@pytest.mark.parametrize(
    ("scaler", "name"),
    [
        *(("scaler.pkl", name) for name in NAMES),
        ("scaler.sav", "model.pkl"),
        ("steps/scaler.gz", "model.json"),
    ],
)
def test_a_scaler_beside_a_model_stops_the_load(tmp_path, scaler, name):
    model = save(tmp_path / name)
    (tmp_path / scaler).parent.mkdir(exist_ok=True)
    joblib.dump(SCALER, tmp_path / scaler)
    with pytest.raises(LoadError, match=f"{name}.*Pipeline.*model_file") as refusal:
        Client(tmp_path)
    assert scaler in str(refusal.value)
    check_answers(make_folder(tmp_path, config={"handler": {"model_file": name}}), model.predict)


@pytest.mark.parametrize("name", ["model.json", "model.txt", "model.pkl"])
def test_a_model_is_served_beside_its_data(tmp_path, name):
    model = save(write(tmp_path, NOTES | PAPERS) / name)
    joblib.dump(LabelEncoder().fit(["a", "b"]), tmp_path / "encoder.sav")
    joblib.dump({"columns": ["a", "b", "c"], "means": X.mean(0)}, tmp_path / "columns.dat")
    np.save(tmp_path / "classes.npy", [1, 2])
    check_answers(tmp_path, model.predict)


@pytest.mark.parametrize("files", [{}, PAPERS, NOTES], ids=["alone", "papers", "notes"])
def test_a_lone_transformer_is_served(tmp_path, files):
    joblib.dump(SCALER, write(tmp_path, files) / "scaler.pkl")
    check_answers(tmp_path, SCALER.transform)


@pytest.mark.parametrize(
    ("name", "content"),
    [("model.json", '{"coef": [1, 2, 3]}'), ("weights.txt", "1 2 3"), ("forest.bin", b"\0\1")],
)
def test_a_transformer_is_not_served_beside_a_model_that_no_loader_reads(tmp_path, name, content):
    joblib.dump(SCALER, write(tmp_path, {name: content}) / "scaler.pkl")
    with pytest.raises(LoadError, match=name):
        Client(tmp_path)


@pytest.mark.parametrize("keras_name", [b"keras_version", b"model_config", b"layer_names", b"vars"])
def test_an_hdf5_file_is_a_second_model_only_if_keras_wrote_it(tmp_path, keras_name):
    model = save(tmp_path / "model.pkl")
    hdf5 = b"\x89HDF\r\n\x1a\n\0\0%s\0"
    check_answers(write(tmp_path, {"train.h5": hdf5 % b"features"}), model.predict)
    with pytest.raises(LoadError, match=r"several models.*net\.h5"):
        Client(write(tmp_path, {"net.h5": hdf5 % keras_name}))
