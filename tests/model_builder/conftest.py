import shutil

import pytest

from tests.model_builder.artifacts import built


@pytest.fixture(params=[2, 3], ids=["sdk2", "sdk3"])
def sdk(request, tmp_path_factory):
    return built(tmp_path_factory)[request.param]


@pytest.fixture
def copy_of(tmp_path_factory, tmp_path):
    """One of SDK 2.x's artifacts, to change."""
    return lambda name: shutil.copytree(built(tmp_path_factory)[2] / name, tmp_path / name)
