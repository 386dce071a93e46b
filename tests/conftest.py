"""Fixtures that several folders use. They import late, so that the variables below are set first."""

import os
import shutil
import subprocess
import sys

import pytest

# No test may reach AWS or report usage. Servers that the tests start inherit these too.
os.environ.update(
    AWS_ACCESS_KEY_ID="testing",
    AWS_SECRET_ACCESS_KEY="testing",
    AWS_SESSION_TOKEN="testing",
    AWS_DEFAULT_REGION="us-east-1",
    AWS_EC2_METADATA_DISABLED="true",
    DO_NOT_TRACK="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    MLFLOW_DISABLE_TELEMETRY="true",
)

# Test processes run side by side, and their models are tiny, so thread pools only get in each other's way.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# A test's Java lives for seconds, too few to repay its optimizing compiler.
os.environ.setdefault("JAVA_TOOL_OPTIONS", "-XX:TieredStopAtLevel=1")


def pytest_configure(config):
    config.addinivalue_line("markers", "server: drives a real server (everything in tests/integration)")


class _InProcessWorkers:
    def __init__(self, count, threads, load):
        self.load = load

    def start(self):
        self.scorer = self.load()
        return self.scorer.needs()

    def map(self, method, tasks):
        return (method(self.scorer, task) for task in tasks)

    def finish(self):
        pass

    kill = finish


@pytest.fixture
def batch_in_process(monkeypatch):
    """`mimeserve batch` scores in this process, which saves starting a worker."""
    monkeypatch.setattr("mimeserve.batch.job.Workers", _InProcessWorkers)


@pytest.fixture(scope="session")
def sdk_artifacts(tmp_path_factory):
    """The folder of ModelBuilder artifacts that each major version of the SageMaker SDK wrote."""
    from tests.support.model_builder import built

    return built(tmp_path_factory)


@pytest.fixture(params=[2, 3], ids=["sdk2", "sdk3"])
def sdk(request, sdk_artifacts):
    return sdk_artifacts[request.param]


@pytest.fixture
def copy_of(sdk_artifacts, tmp_path):
    """One of SDK 2.x's artifacts, to change."""
    return lambda name: shutil.copytree(sdk_artifacts[2] / name, tmp_path / name)


@pytest.fixture(scope="session")
def iris(tmp_path_factory):
    """The folder that the example's own script writes. A test that changes it takes a copy."""
    from tests.support.folders import RECIPE

    folder = tmp_path_factory.mktemp("example") / "iris"
    subprocess.run([sys.executable, RECIPE / "examples/iris/train.py", folder], check=True)
    return folder


@pytest.fixture(scope="session")
def torchserve():
    """The server that tests share. Each registers its own models and unregisters them."""
    from tests.support.servers import Server

    with Server() as server:
        yield server
