from contextlib import ExitStack, contextmanager
from functools import cache, partial
from pathlib import Path

import pytest

from mimeserve.archives.packaging import stage
from mimeserve.cli.torchserve import NO_JAVA, has_java
from tests.support.command import Command
from tests.support.servers import AsgiServer, sagemaker_container, unavailable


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
def multi_model():
    """A SageMaker container that tests share, in which each model's worker sees only its own code/."""
    with sagemaker_container(env={"SAGEMAKER_MULTI_MODEL": "true"}) as server:
        yield server
        assert "Retry worker" not in server.log


@pytest.fixture(scope="session")
def served_on(request, tmp_path_factory):
    """`with served_on("torchserve", folder) as endpoint`. The other host is "asgi"."""

    @contextmanager
    def served_on(host, source):
        if host == "asgi":
            with AsgiServer(source) as server:
                yield server.endpoint()
        else:
            staged = tmp_path_factory.mktemp("served")
            stage(source, staged, name=staged.name)
            with request.getfixturevalue("torchserve").model(staged.name, staged) as endpoint:
                yield endpoint

    return served_on


@pytest.fixture(params=["asgi", "torchserve"])
def served(request, served_on):
    """`with served(folder) as endpoint`, once on each of our two servers."""
    return partial(served_on, request.param)


@pytest.fixture
def serve(tmp_path):
    """Start `mimeserve serve` with these arguments and variables. Each run needs a `home` of its own."""
    started = []

    def start(*arguments, home=tmp_path, **env):
        started.append(Command(home, ["--port", 0, *arguments], env))
        return started[-1]

    yield start
    for command in started:
        command.process.terminate()
        command.process.wait()
