"""The migration page's commands, as typed, but for the port."""

import shlex
import shutil
import tarfile
from contextlib import contextmanager

import pytest

from tests.support.manual import ADDRESS, archive_iris, example, shell
from tests.support.servers import AsgiServer, Endpoint

PAGE = "docs/migration.md"


@contextmanager
def serving(holding, folder):
    """Run a block whose last line starts a server, and give that server's address."""
    *before, last = example(PAGE, holding).splitlines()
    shell("\n".join(before), folder)
    program, command, model, *options = shlex.split(last)
    assert (program, command) == ("mimeserve", "serve")
    with AsgiServer(folder / model, *options) as server:
        yield server.url.removeprefix("http://")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    archive = archive_iris(tmp_path_factory.mktemp("migration"))
    archive.with_name("store").mkdir()
    shutil.copy(archive, archive.with_name("store"))
    return archive.parent


def curl(address, folder):
    return shell(example(PAGE, "curl").replace(ADDRESS, address), folder)


@pytest.mark.parametrize("holding", ["serve iris.mar", "serve store"])
def test_an_archive(folder, holding):
    with serving(holding, folder) as address:
        assert curl(address, folder) == "setosa"


def test_the_readme_shows_the_same_commands():
    assert example("README.md", "serve iris.mar") == example(PAGE, "serve iris.mar") + example(PAGE, "curl")


def test_settings_beside_an_unpacked_archive(folder):
    with serving("--extract", folder) as address:
        assert curl(address, folder) == "setosa"
        (model,) = Endpoint(f"http://{address}/models/iris").get().json()
    assert (model["minWorkers"], model["batchSize"], model["maxBatchDelay"]) == (2, 8, 5)


def test_a_tarball_and_boto3(iris, tmp_path, monkeypatch, capsys):
    with tarfile.open(tmp_path / "model.tar.gz", "w:gz") as tarball:
        tarball.add(iris, ".")
    dummies = {"ACCESS_KEY_ID": "dummy", "SECRET_ACCESS_KEY": "dummy", "DEFAULT_REGION": "us-east-1"}
    for name, value in (dummies | {"EC2_METADATA_DISABLED": "true"}).items():
        monkeypatch.setenv(f"AWS_{name}", value)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with serving("serve model.tar.gz", tmp_path) as address:
        exec(example(PAGE, "boto3").replace(ADDRESS, address), {})
    assert capsys.readouterr().out == "[0]\n"
