"""Models and scripts as their own tools save them: from the folder, and from an archive on both servers."""

import pkgutil
import shutil
from functools import cache
from importlib import import_module

import pytest

from mimeserve.archives.packaging import package
from mimeserve.testing import Client
from tests.support import saved
from tests.support.servers import AsgiServer

MODULES = [import_module(f"{saved.__name__}.{each.name}") for each in pkgutil.iter_modules(saved.__path__)]
CASES = {name: build for module in MODULES for name, build in module.CASES.items()}
pytestmark = pytest.mark.parametrize("name", sorted(CASES))


def assert_answers(endpoint, exchanges):
    assert exchanges
    for body, content_type, accept, check in exchanges:
        check(endpoint.post(body, content_type, accept))


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return tmp_path_factory.mktemp("store")


@pytest.fixture(scope="module")
def packed(store, tmp_path_factory):
    """Gives a case's exchanges once its archive is in the store. The archive cannot lean on its folder."""

    @cache
    def pack(name):
        folder = tmp_path_factory.mktemp("saved")
        exchanges = CASES[name](folder)
        with Client(folder) as client:
            assert_answers(client, exchanges)
        package(folder, store / f"{name}.mar")
        shutil.move(folder, folder.with_suffix(".moved"))
        return exchanges

    return pack


@pytest.fixture(scope="module")
def server(request, store, packed):
    """One server for all the cases that were selected."""
    for item in request.session.items:
        if item.path == request.path:
            packed(item.callspec.params["name"])
    with AsgiServer(store) as running:
        yield running


def test_on_our_server(server, packed, name):
    assert_answers(server.endpoint(f"/predictions/{name}"), packed(name))


def test_on_torchserve(torchserve, store, packed, name):
    exchanges = packed(name)
    with torchserve.model(name, store / f"{name}.mar") as endpoint:
        assert_answers(endpoint, exchanges)
