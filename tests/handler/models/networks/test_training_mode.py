"""A graph that was fixed in training mode stops the load. The same layers in inference mode do not."""

import json

import pytest
import torch
from torch import nn

from mimeserve.handler.common.errors import LoadError
from mimeserve.testing import Client
from tests.support.models import JSON, ROWS, needs_torch

pytestmark = pytest.mark.filterwarnings("ignore")  # the exporters have much to say about training mode
X = torch.tensor(ROWS, dtype=torch.float32)


def export(module, folder):
    needs_torch("2.2", "a way to save an exported program")
    torch.export.save(torch.export.export(module, (X,)), folder / "model.pt2")


def trace(module, folder):
    torch.jit.trace(module, X, check_trace=False).save(folder / "model.pt")


def to_onnx(module, folder):
    options = {"dynamo": False} if torch.__version__ >= "2.5" else {}
    mode = torch.onnx.TrainingMode.PRESERVE
    torch.onnx.export(
        module, (X,), folder / "model.onnx", training=mode, do_constant_folding=False, **options
    )


def script(module, folder):
    torch.jit.script(module).save(folder / "model.pt")


class OneLayer(nn.LSTM):
    def forward(self, x):
        return super().forward(x)[0]


def network(*layers):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(3, 4), *layers, nn.Linear(4, 2))


@pytest.mark.parametrize("save", [export, trace, to_onnx])
@pytest.mark.parametrize(("layer", "name"), [(nn.Dropout(), "dropout"), (nn.BatchNorm1d(4), "batch_?norm")])
def test_training_mode_stops_the_load(tmp_path, save, layer, name):
    save(network(layer).train(), tmp_path)
    with pytest.raises(LoadError, match=rf"(?i){name}.*training mode.*model\.eval\(\)"):
        Client(tmp_path)


@pytest.mark.parametrize(
    ("save", "layers", "is_training"),
    [
        *((save, [nn.Dropout(), nn.BatchNorm1d(4)], False) for save in (export, trace, to_onnx)),
        *((save, [nn.BatchNorm1d(4, track_running_stats=False)], False) for save in (export, trace, to_onnx)),
        *((save, [nn.Dropout(0.0), nn.LayerNorm(4)], True) for save in (export, trace, to_onnx)),
        (trace, [OneLayer(4, 4, dropout=0.2)], True),
        (script, [nn.Dropout(), nn.BatchNorm1d(4)], True),  # a script keeps both modes
    ],
)
def test_a_graph_that_answers_as_in_inference_mode_is_served(tmp_path, save, layers, is_training):
    module = network(*layers).train(is_training)
    save(module, tmp_path)
    reply = Client(tmp_path).post(json.dumps(ROWS), JSON)
    torch.testing.assert_close(torch.tensor(reply.json()), module.eval()(X))
