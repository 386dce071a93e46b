"""The manual's commands and clients, as typed, but for the port."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.folders import train_iris
from tests.test_manual import example

ADDRESS = "127.0.0.1:8080"


@pytest.fixture(scope="module")
def iris(tmp_path_factory):
    return train_iris(tmp_path_factory.mktemp("manual") / "iris")


@pytest.fixture(scope="module")
def address(asgi, iris):
    return asgi(iris).endpoint().url.split("/")[2]


def shell(commands, folder):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env = os.environ | {"PATH": path, "no_proxy": "127.0.0.1"}
    return subprocess.check_output(["sh", "-ec", commands], cwd=folder, env=env, text=True)


def test_the_three_ways_in(tmp_path):
    train_iris(tmp_path / "model")
    shell(example("README.md", "mimeserve package"), tmp_path)
    for model in ("model.mar", "model.tar.gz", "model"):
        assert shell(example("docs/packaging.md", "invoke").replace("iris", model), tmp_path) == "[0]"


@pytest.mark.parametrize(
    ("holding", "output"), [("--data-binary", "[0]"), ("dataframe_split", '{"predictions":[0]}')]
)
def test_curl(address, iris, holding, output):
    assert shell(example("docs/clients.md", holding).replace(ADDRESS, address), iris) == output


def test_the_v2_client(address, capsys):
    exec(example("docs/clients.md", "tritonclient").replace(ADDRESS, address), {})
    assert capsys.readouterr().out == "[0]\n"
