"""Published models, on both servers. `make real-models` runs these tests, and downloads the models once."""

import shutil
from contextlib import ExitStack
from functools import cache
from pathlib import Path

import pytest
import yaml
from huggingface_hub import snapshot_download

from mimeserve.archives.packaging import stage
from tests.support.servers import AsgiServer

# Configuration, vocabularies and one copy of the weights, and so no code.
_FILES = ["*.json", "*.txt", "*.model", "model.safetensors"]


@pytest.fixture(scope="session")
def download(tmp_path_factory):
    """`download("microsoft/resnet-50", task=...)` is a folder with that model, and those settings."""

    @cache
    def folder_of(name, **settings):
        folder = tmp_path_factory.mktemp("model")
        source = Path(snapshot_download(name, allow_patterns=_FILES, ignore_patterns=["onnx/*"]))
        shutil.copytree(source, folder, dirs_exist_ok=True)
        assert not list(folder.rglob("*.py"))
        if settings:
            (folder / "model-config.yaml").write_text(yaml.safe_dump({"handler": settings}))
        return folder

    yield folder_of
    for folder in tmp_path_factory.getbasetemp().glob("model[0-9]*"):  # pytest would keep gigabytes
        shutil.rmtree(folder)


@pytest.fixture(scope="module", params=["torchserve", "asgi"])
def serve(request, tmp_path_factory):
    """`serve(folder).post(...)`. A test that uses it runs once on each server."""
    with ExitStack() as stack:

        @cache
        def endpoint_of(folder):
            if request.param == "asgi":
                return stack.enter_context(AsgiServer(folder)).endpoint()
            staged = tmp_path_factory.mktemp("model")
            stage(folder, staged, name=staged.name)
            return stack.enter_context(request.getfixturevalue("torchserve").model(staged.name, staged))

        yield endpoint_of
