"""A model of each kind that we load, with an input that is large enough to be split among threads."""

import json
import pickle

import catboost
import joblib
import lightgbm
import mlflow.lightgbm
import mlflow.sklearn
import numpy as np
import torch
import xgboost
from onnx import TensorProto
from safetensors.torch import save_model
from sklearn.cluster import KMeans
from sklearn.ensemble import HistGradientBoostingRegressor

from tests.support import sentence_models, text_models
from tests.support.artifacts import save_onnx
from tests.support.models import JSON, NPY, make_folder, npy

WIDTH = 64
_random = np.random.default_rng(0)
_ROWS = _random.normal(size=(2048, WIDTH)).astype(np.float32)
_DATA = _ROWS[:100], _ROWS[:100, :3].sum(axis=1)
_TEXTS = json.dumps({"inputs": [f"red {'the cat good ' * (n % 7)}" for n in range(64)]}).encode()
NET = f"""
    import torch

    class Net(torch.nn.Sequential):
        def __init__(self):
            super().__init__(torch.nn.Linear({WIDTH}, 512), torch.nn.GELU(), torch.nn.Linear(512, 2))
"""


def network():
    return torch.nn.Sequential(torch.nn.Linear(WIDTH, 512), torch.nn.GELU(), torch.nn.Linear(512, 2)).eval()


def _exported(path):
    sample = torch.from_numpy(_ROWS.copy())
    torch.export.save(torch.export.export(network(), (sample,)), path / "net.pt2")


def _onnx(path):
    ends = [("x", TensorProto.FLOAT, ["rows", WIDTH])], [("y", TensorProto.FLOAT, ["rows", WIDTH])]
    save_onnx(path / "net.onnx", [("MatMul", ["x", "w"], ["y"])], *ends, w=_ROWS[:WIDTH])


def _catboost(path):
    model = catboost.CatBoostRegressor(iterations=3, verbose=False, allow_writing_files=False, thread_count=1)
    model.fit(*_DATA).save_model(str(path / "model.cbm"))


def _lightgbm():
    return lightgbm.train({"verbose": -1}, lightgbm.Dataset(*_DATA), 3)


def _boosting():
    return HistGradientBoostingRegressor(max_iter=3).fit(*_DATA)


WRITERS = {
    "torchscript": lambda path: torch.jit.script(network()).save(path / "net.pt"),
    "exported": _exported,
    "module": lambda path: torch.save(network(), path / "net.pt"),
    "state_dict": lambda path: torch.save(network().state_dict(), make_folder(path, model_py=NET) / "net.pt"),
    "safetensors": lambda path: save_model(network(), make_folder(path, model_py=NET) / "net.safetensors"),
    "onnx": _onnx,
    "joblib": lambda path: joblib.dump(_boosting(), path / "model.joblib", compress=1),
    "pickle": lambda path: (path / "model.pkl").write_bytes(pickle.dumps(KMeans(3, n_init=1).fit(_DATA[0]))),
    "xgboost": lambda path: xgboost.XGBRegressor(n_estimators=3).fit(*_DATA).save_model(path / "model.ubj"),
    "lightgbm": lambda path: _lightgbm().save_model(path / "model.txt"),
    "catboost": _catboost,
    "mlflow_sklearn": lambda path: mlflow.sklearn.save_model(
        _boosting(), path, pip_requirements=[], serialization_format="cloudpickle"
    ),
    "mlflow_pyfunc": lambda path: mlflow.lightgbm.save_model(_lightgbm(), path, pip_requirements=[]),
    "huggingface": lambda path: text_models.save(path, "text-classification"),
    "sentences": lambda path: sentence_models.embedder(
        path, source=sentence_models.network(path.parent / ".network")
    ),
}


def write(root, kind):
    WRITERS[kind](make_folder(root / kind))
    return root / kind


def request_for(kind):
    """A body and its content type."""
    return (_TEXTS, JSON) if kind in ("huggingface", "sentences") else (npy(_ROWS), NPY)
