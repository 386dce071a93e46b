"""The manual's commands and clients, as typed, but for the port."""

import shutil

import pytest

from tests.support.manual import ADDRESS, example, shell


@pytest.fixture(scope="module")
def address(asgi, iris):
    return asgi(iris).endpoint().url.split("/")[2]


def test_the_three_ways_in(iris, tmp_path):
    shutil.copytree(iris, tmp_path / "model")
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
