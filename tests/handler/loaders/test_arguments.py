"""A checkpoint's weights go into the module that was trained, or the load stops."""

import json
from argparse import Namespace

import pytest
import torch
from sklearn.preprocessing import StandardScaler

from mimeserve.handler.common.errors import LoadError
from mimeserve.testing import Client
from tests.support.models import JSON, ROWS, linear, make_folder

NET = """
    import torch

    class Net(torch.nn.Module):
        def __init__(self, activation="relu"):
            super().__init__()
            self.weight, self.activation = torch.nn.Parameter(torch.zeros(2, 3)), getattr(torch, activation)

        def forward(self, rows):
            return self.activation(rows @ self.weight.T / 500)
"""
TANH = {"activation": "tanh"}


def saved(folder, rest, **files):
    make_folder(folder, model_py=NET, **files)
    torch.save({"state_dict": linear().state_dict(), **rest}, folder / "model.pt")
    return folder


def check_answers(folder, activation, rows=ROWS):
    reply = Client(folder).post(json.dumps(ROWS), JSON)
    expected = activation(linear()(torch.tensor(rows, dtype=torch.float32)) / 500)
    torch.testing.assert_close(torch.tensor(reply.json()), expected)


@pytest.mark.parametrize(
    ("rest", "files"),
    [
        ({"hyper_parameters": TANH}, {}),
        ({"hyper_parameters": {**TANH, "lr": 0.1}, "hparams_name": "kwargs", "epoch": 3}, {}),
        ({"hparams": Namespace(**TANH)}, {}),
        ({}, {"hparams_yaml": "activation: tanh"}),
    ],
)
def test_the_class_gets_the_recorded_arguments(tmp_path, rest, files):
    check_answers(saved(tmp_path, rest, **files), torch.tanh)


@pytest.mark.parametrize(
    "rest",
    [
        {
            "epoch": 3,
            "loss": torch.ones(()),
            "optimizer": torch.optim.Adam(linear().parameters()).state_dict(),
        },
        {"hyper_parameters": {"learning_rate": 0.1, "batch_size": 8}},
        {"config": {"activation": "relu", "dataset": "prices"}},
    ],
)
def test_a_record_of_training_leaves_the_defaults(tmp_path, rest):
    check_answers(saved(tmp_path, rest, metrics_json='{"loss": 0.5}'), torch.relu)


@pytest.mark.parametrize(
    ("rest", "files", "message"),
    [
        ({"config": {"model": TANH}}, {}, "activation='tanh'.*'relu'.*model_fn"),
        ({}, {"config_json": json.dumps(TANH)}, "config.json records activation='tanh'"),
        ({"hyper_parameters": {"act": "tanh"}}, {}, "records act, which Net does not take"),
    ],
)
def test_a_record_that_the_class_cannot_be_given_stops_the_load(tmp_path, rest, files, message):
    with pytest.raises(LoadError, match=message):
        Client(saved(tmp_path, rest, **files))


SCALER = StandardScaler().fit(ROWS)


@pytest.mark.parametrize("held", [SCALER, {"x": SCALER}, [("scale", SCALER)]], ids=["bare", "dict", "steps"])
def test_a_fitted_scaler_stops_the_load_until_a_hook_predicts(tmp_path, held):
    with pytest.raises(LoadError, match=r"holds scaler beside the model.*predict_fn"):
        Client(saved(tmp_path, {"scaler": held}))
    hook = f"""
        import torch

        def predict_fn(rows, model):
            rows = (torch.as_tensor(rows) - torch.tensor({SCALER.mean_.tolist()})) / {SCALER.scale_[0]}
            return model(rows.float()).detach()
    """
    check_answers(make_folder(tmp_path, inference=hook), torch.relu, SCALER.transform(ROWS))
