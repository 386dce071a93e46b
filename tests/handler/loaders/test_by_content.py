"""Model files under other names than the usual ones."""

import gzip
import json
import os
import pickle

import joblib
import pytest
import skops.io
import torch
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import Ridge
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from mimeserve.archives.packaging import package
from mimeserve.archives.sources import archive_stem
from mimeserve.handler.common.errors import LoadError
from mimeserve.handler.config.folder import Folder
from mimeserve.server.workers.libraries import libraries_of
from mimeserve.testing import Client
from tests.support.folders import write
from tests.support.saved.files import ROWS, answering

RIDGE = Ridge().fit(ROWS, [1, 2, 4])
NET = "import torch\nclass Net(torch.nn.Linear):\n    def __init__(self):\n        super().__init__(2, 3)\n"


def assert_serves(model, expected):
    with Client(model) as client:
        answering(expected)[0].check(client.post(json.dumps(ROWS), "application/json"))


@pytest.mark.parametrize(
    ("name", "dump"),
    [
        ("model.sav", lambda model, path: path.write_bytes(pickle.dumps(model))),
        ("model.pkl.gz", lambda model, path: path.write_bytes(gzip.compress(pickle.dumps(model)))),
        ("model.skops", skops.io.dump),
        *((f"model.joblib.{each}", joblib.dump) for each in ("gz", "z", "bz2", "xz", "lzma")),
    ],
)
def test_an_estimator(tmp_path, name, dump):
    folder = write(tmp_path / "m", {"rows.csv.gz": gzip.compress(b"1,2"), "names.sav": pickle.dumps(["a"])})
    dump(RIDGE, folder / name)
    package(folder / name, tmp_path / "m.mar")
    for model in (folder, folder / name, tmp_path / "m.mar"):
        assert_serves(model, RIDGE.predict(ROWS))
    assert archive_stem(folder / name) == "model"
    assert "sklearn.pipeline" in libraries_of(Folder.at(folder))


@pytest.mark.parametrize("is_zip", [True, False])
def test_a_checkpoint(tmp_path, is_zip):
    folder, net = write(tmp_path / "m", {"model.py": NET}), torch.nn.Linear(2, 3)
    saved = {"epoch": 3, "state_dict": net.state_dict()}
    torch.save(saved, folder / "model_best.pth.tar", _use_new_zipfile_serialization=is_zip)
    package(folder, tmp_path / "m.mar")
    assert_serves(tmp_path / "m.mar", net(torch.tensor(ROWS)).tolist())
    assert libraries_of(Folder.at(write(folder, {"model.py": ""}))) == ("torch",)


def test_a_usual_name_comes_first(tmp_path):
    torch.save(net := torch.nn.Linear(2, 3), tmp_path / "net.pth")
    torch.save(torch.nn.Linear(2, 3), tmp_path / "checkpoint.pth.tar")
    assert_serves(tmp_path, net(torch.tensor(ROWS)).tolist())


def test_a_scaler_beside_it_stops_the_load(tmp_path):
    write(tmp_path, {"model.sav": pickle.dumps(RIDGE), "scaler.sav": pickle.dumps(StandardScaler())})
    with pytest.raises(LoadError, match=r"several models .*model\.sav, scaler\.sav"):
        Client(tmp_path)


def test_skops_trusts_only_the_libraries_of_models(tmp_path):
    skops.io.dump(
        model := HistGradientBoostingRegressor(max_iter=2).fit(ROWS, [1, 2, 4]), tmp_path / "m.skops"
    )
    assert_serves(tmp_path, model.predict(ROWS))
    skops.io.dump(FunctionTransformer(os.path.basename), tmp_path / "m.skops")
    with pytest.raises(LoadError, match=r"path\.basename, which skops does not trust.*model_fn"):
        Client(tmp_path)


@pytest.mark.parametrize("use", [Client, lambda folder: package(folder, folder.with_suffix(".mar"))])
def test_no_model_lists_the_files(tmp_path, use):
    with pytest.raises(LoadError, match=r"It holds notes\.txt, runs/.*model_file"):
        use(write(tmp_path / "m", {"notes.txt": "", "runs/best.bin": ""}))
