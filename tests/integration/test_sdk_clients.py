"""The SageMaker SDK's own serializers and deserializers, in every pairing, with no settings."""

import json

import pytest

from mimeserve.archives.packaging import package
from tests.support.model_builder import run_with_sdk
from tests.support.models import ROWS, SCORES, linear, make_folder

SERIALIZERS = ["CSV", "CSV of a frame", "Numpy", "JSON", "JSONLines", "Identity", "SparseMatrix", "Data"]
DESERIALIZERS = ["String", "Bytes", "CSV", "Stream", "Numpy", "NPZ", "JSON", "Pandas", "JSONLines"]


REVERSE = "def model_fn(model_dir): return lambda sent: sent[::-1]"


@pytest.fixture(scope="module")
def results(torchserve, tmp_path_factory):
    root = tmp_path_factory.mktemp("sdk")
    package(make_folder(root / "numbers", linear()), root / "sdk_numbers.mar")
    package(make_folder(root / "text", inference=REVERSE), root / "sdk_text.mar")
    with (
        torchserve.model("sdk_numbers", root / "sdk_numbers.mar") as numbers,
        torchserve.model("sdk_text", root / "sdk_text.mar") as text,
    ):
        urls = f"{numbers.url}/1.0", f"{text.url}/1.0"
        return json.loads(run_with_sdk(2, "sdk_clients.py", *urls, ROWS, cwd=root))


@pytest.mark.parametrize("serializer", [*SERIALIZERS, "TorchTensor"])
def test_with_every_deserializer(results, serializer):
    assert results[serializer] == dict.fromkeys([*DESERIALIZERS, "TorchTensor"], SCORES)


def test_the_string_serializer(results):
    assert results["String"] == "1 ,éfac"
