"""Finding a SavedModel, which needs no TensorFlow. `make tensorflow` tests the rest."""

import sys
import zipfile

import pytest

from mimeserve.archives.packaging import package
from mimeserve.handler.common.errors import LoadError
from mimeserve.testing import Client
from tests.support.artifacts import linear_folder
from tests.support.folders import write
from tests.support.models import CSV, SCORES

FILES = ("saved_model.pb", "variables/variables.index", "assets/words.txt")
NO_TENSORFLOW = r"tensorflow: install mimeserve\[tensorflow\]"

pytestmark = pytest.mark.parametrize("place", ["", "7/", "saved/", "saved/7/", "export/Servo/1/"])


@pytest.fixture(autouse=True)
def without_tensorflow(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow", None)


def add_saved_model(folder, place):
    return write(folder, {place + name: b"\x08\x01" for name in FILES})


def test_it_is_packaged_whole_and_names_its_extra(tmp_path, place):
    package(add_saved_model(tmp_path / "model", place), tmp_path / "model.mar")
    with zipfile.ZipFile(tmp_path / "model.mar") as archive:
        assert {place + name for name in FILES} <= set(archive.namelist())
    with pytest.raises(LoadError, match=NO_TENSORFLOW):
        Client(tmp_path / "model.mar")


def test_another_model_comes_first_unless_it_is_named(tmp_path, place):
    folder = add_saved_model(linear_folder(tmp_path / "model", "onnx"), place)
    assert Client(folder).post("1,2,3\n4,5,6\n", CSV).json() == SCORES
    with pytest.raises(LoadError, match=NO_TENSORFLOW):
        Client(write(folder, {"model-config.yaml": f"handler: {{model_file: ./{place}}}"}))
