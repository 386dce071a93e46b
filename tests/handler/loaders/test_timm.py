"""What can be said of a timm folder without timm. The rest is in tests/real_models."""

import json
import sys

import pytest
import torch
from safetensors.torch import save_file

from mimeserve.handler.common.errors import LoadError
from mimeserve.handler.hosts.local import LocalModel


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ({"architecture": "resnet18", "pretrained_cfg": {}}, r"install mimeserve\[timm\]"),
        ({"architecture": "resnet18", "first_conv": "conv1"}, r"install mimeserve\[timm\]"),
        ({"architecture": "my own"}, "holds only weights"),
    ],
)
def test_the_missing_extra_is_named(tmp_path, monkeypatch, config, words):
    monkeypatch.setitem(sys.modules, "timm", None)
    save_file({"weight": torch.zeros(1)}, tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(LoadError, match=words):
        LocalModel(tmp_path)


def test_an_adapter_is_not_ignored(tmp_path):
    save_file({"weight": torch.zeros(1)}, tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text(json.dumps({"architecture": "resnet18", "pretrained_cfg": {}}))
    (tmp_path / "lora").mkdir()
    (tmp_path / "lora/adapter_config.json").write_text("{}")
    with pytest.raises(LoadError, match="lora would be ignored"):
        LocalModel(tmp_path)
