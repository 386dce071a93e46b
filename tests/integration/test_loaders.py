"""Folders with no inference.py, on a running TorchServe."""

import json
from pathlib import Path

import pytest
import transformers

from mimeserve.archives.packaging import package
from tests.support.artifacts import linear_folder, sst2_folder
from tests.support.models import CSV, JSON, SCORES


@pytest.mark.parametrize("loader", ["exported", "state_dict", "onnx"])
def test_linear(torchserve, tmp_path, loader):
    package(linear_folder(tmp_path / "net", loader), tmp_path / f"{loader}.mar")
    with torchserve.model(loader, tmp_path / f"{loader}.mar") as endpoint:
        assert endpoint.post("1,2,3\n4,5,6\n", CSV).json() == SCORES
        assert endpoint.post("[[1, 2]]", JSON).status == 422


def test_distilbert_answers_json(torchserve, tmp_path):
    texts = ["A lovely film", "Dull and far too long"]
    expected = transformers.pipeline("text-classification", sst2_folder())(texts)
    package(Path(sst2_folder()), tmp_path / "sst2.mar")
    with torchserve.model("sst2", tmp_path / "sst2.mar") as endpoint:
        answers = endpoint.post(json.dumps(texts), JSON).json()
        assert endpoint.post("[[1, 2]]", JSON).status == 422
    assert [each["label"] for each in answers] == ["POSITIVE", "NEGATIVE"]
    assert [each["score"] for each in answers] == pytest.approx([each["score"] for each in expected])
