from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path

import pytest

from mimeserve.archives.packaging import stage
from mimeserve.cli.torchserve import NO_JAVA, has_java
from tests.support.servers import AsgiServer, Server, unavailable


@pytest.hookimpl(tryfirst=True)  # before -m selects
def pytest_collection_modifyitems(items):
    for item in items:
        if Path(__file__).parent in item.path.parents:
            item.add_marker(pytest.mark.server)


@pytest.fixture(scope="session", autouse=True)
def java():
    if not has_java():
        unavailable(NO_JAVA)


@pytest.fixture(scope="session")
def asgi():
    """`asgi(model)` is an ASGI server that lasts for the session: `asgi(model).endpoint().post(...)`."""
    with ExitStack() as stack:
        yield cache(lambda model: stack.enter_context(AsgiServer(model)))


@pytest.fixture(scope="session")
def torchserve(java):
    """The server that tests share. Each registers its own models and unregisters them."""
    with Server() as server:
        yield server


@pytest.fixture(params=["asgi", "torchserve"])
def served(request, tmp_path):
    """`with served(folder) as endpoint`, once on each of our two servers."""

    @contextmanager
    def served(source):
        if request.param == "asgi":
            with AsgiServer(source) as server:
                yield server.endpoint()
        else:
            stage(source, tmp_path / "staged", name="served")
            with request.getfixturevalue("torchserve").model("served", tmp_path / "staged") as endpoint:
                yield endpoint

    return served
