"""However the weights are read, a module ends up as `load_state_dict` would leave it."""

import io
import zipfile

import pytest
import torch
from safetensors.torch import load_model, save_model
from torch import nn

from mimeserve.handler.loaders import checkpoints
from mimeserve.handler.loaders.weights import fill
from mimeserve.testing import Client
from tests.support.artifacts import NET
from tests.support.models import JSON, SCORES, linear, make_folder


def pair():
    return nn.Sequential(nn.Linear(40, 40), nn.Linear(40, 40))


def tied():
    module = pair()
    module[1].weight = module[0].weight
    return module


def with_view():
    module = pair()
    module.register_buffer("row", module[0].weight.detach()[3], persistent=False)
    return module


def convolution():
    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4))


def channels_last():
    return convolution().to(memory_format=torch.channels_last)


class Doubling(nn.Linear):
    def __init__(self):
        super().__init__(40, 40)

    def _load_from_state_dict(self, weights, *arguments):
        self.register_buffer("kept", weights["bias"], persistent=False)
        weights["weight"].mul_(2)
        super()._load_from_state_dict(weights, *arguments)


def hooked():
    def negate(module, _):
        module[0].weight.data.neg_()

    module = pair()
    module.register_load_state_dict_post_hook(negate)
    return module


def described(module):
    """Each tensor's value and layout, and which tensors are in the same memory."""
    named = [*module.named_parameters(remove_duplicate=False), *module.named_buffers()]
    places = [tensor.untyped_storage().data_ptr() for _, tensor in named]
    return [
        (name, type(each), each.dtype, each.stride(), each.requires_grad, each.tolist(), places.index(place))
        for (name, each), place in zip(named, places, strict=True)
    ]


@pytest.mark.parametrize("is_mapped", [True, False])
@pytest.mark.parametrize(
    ("saved", "served"),
    [
        (pair, pair),
        (lambda: pair().half(), pair),
        (tied, tied),
        (tied, pair),
        (pair, tied),
        (pair, with_view),
        (pair, hooked),
        (convolution, channels_last),
        (channels_last, convolution),
        (Doubling, Doubling),
        (lambda: nn.Linear(3, 2), lambda: nn.LazyLinear(2)),
        (lambda: nn.LSTM(3, 4), lambda: nn.LSTM(3, 4)),
        (pair, lambda: torch.jit.script(pair())),
        (lambda: nn.Embedding(0, 3), lambda: nn.Embedding(0, 3)),
    ],
)
def test_the_result_is_that_of_load_state_dict(tmp_path, monkeypatch, saved, served, is_mapped):
    monkeypatch.setattr("mimeserve.handler.loaders.mapped._PART_BYTES", 5000)
    torch.save(saved().state_dict(), file := tmp_path / "net.pt")
    expected, module = served(), served()
    expected.load_state_dict(torch.load(file))
    fill(module, torch.load(str(file), mmap=is_mapped), is_mapped, module.load_state_dict)
    file.write_bytes(bytes(file.stat().st_size))
    assert described(module) == described(expected)


def test_tied_weights_in_safetensors(tmp_path):
    code = "import torch\ndef tied():\n net = torch.nn.Sequential(*[torch.nn.Linear(40, 40) for _ in 'ab'])\n"
    code += " net[1].weight = net[0].weight\n return net"
    make_folder(tmp_path, nets_py=code, config={"handler": {"model_class": "nets:tied"}})
    save_model(tied(), tmp_path / "net.safetensors")
    load_model(expected := tied(), tmp_path / "net.safetensors")
    with Client(tmp_path) as client:
        assert described(client.model.service.pipeline.model.native) == described(expected)


def test_a_tensor_for_the_constructor_outlives_the_file(tmp_path):
    code = """
        import torch

        class Net(torch.nn.Linear):
            def __init__(self, shift):
                super().__init__(3, 2, bias=False)
                self.shift = shift

            def forward(self, rows):
                return super().forward(rows) + self.shift
    """
    checkpoint = {"state_dict": linear().state_dict(), "hparams": {"shift": torch.ones(2)}}
    torch.save(checkpoint, file := make_folder(tmp_path, model_py=code) / "net.pt")
    assert checkpoints.read(file).is_mapped
    with Client(tmp_path) as client:
        file.write_bytes(bytes(file.stat().st_size))
        assert client.post("[[1, 2, 3]]", JSON).json() == [[322, 7]]


@pytest.mark.parametrize("how", ["old format", "compressed"])
def test_a_file_that_cannot_be_mapped(tmp_path, how):
    file, content = make_folder(tmp_path, model_py=NET) / "net.pt", io.BytesIO()
    if how == "old format":
        torch.save(linear().state_dict(), file, _use_new_zipfile_serialization=False)
    else:
        torch.save(linear().state_dict(), content)
        with zipfile.ZipFile(content) as old, zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as new:
            for name in old.namelist():
                new.writestr(name, old.read(name))
    with Client(tmp_path) as client:
        assert client.post("[[1, 2, 3]]", JSON).json() == SCORES[:1]
