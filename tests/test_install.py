"""What a user installs works outside the checkout."""

import shutil
import subprocess
import sys
import threading
import zipfile
from pathlib import Path

import pytest

from mimeserve.cli.torchserve import NO_JAVA, has_java
from tests.support.folders import DOUBLING, ROOT, environment_without, source_modules, write
from tests.support.servers import Endpoint, unavailable


def run(*command, cwd):
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built by way of an sdist, from a copy, so that no earlier build's files can slip in."""
    tree = tmp_path_factory.mktemp("wheel") / "tree"
    leftovers = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build", "dist")
    shutil.copytree(ROOT, tree, symlinks=True, ignore=leftovers)
    run(sys.executable, "-m", "build", "--no-isolation", tree, cwd=tree.parent)
    return next(tree.glob("dist/*.whl"))


@pytest.fixture
def git_url():
    if not (ROOT / ".git").exists():
        unavailable("this tree is not a git checkout")
    return f"git+{ROOT.as_uri()}"


def test_the_wheel_holds_the_tree_and_nothing_else(wheel):
    with zipfile.ZipFile(wheel) as archive:
        names = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert names == {*source_modules(), "mimeserve/py.typed"}


@pytest.mark.server
@pytest.mark.parametrize("origin", ["wheel", "git_url"])
def test_an_installed_copy_serves_a_model(request, origin, tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)  # it could put the checkout ahead of the copy
    if not has_java():
        unavailable(NO_JAVA)
    python = environment_without(tmp_path / "env", "mimeserve")
    requirement = request.getfixturevalue(origin)
    run(python, "-m", "pip", "install", "--no-index", "--no-build-isolation", requirement, cwd=tmp_path)
    location = run(python, "-c", "import mimeserve; print(mimeserve.__file__)", cwd=tmp_path)
    assert Path(location).is_relative_to(tmp_path / "env")

    write(tmp_path, {"model/code/inference.py": DOUBLING})
    command = [python.with_name("mimeserve"), "serve", "model", "--server", "torchserve", "--port", "0"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as server:
        watchdog = threading.Timer(180, server.terminate)
        watchdog.start()
        try:
            ready = next((line for line in server.stdout if line.startswith("ready")), None)
            assert ready, "the server ended before it was ready"
            reply = Endpoint(ready.split()[-1] + "/invocations").post("1,2", "text/csv", "application/json")
        finally:
            watchdog.cancel()
            server.terminate()
            server.communicate(timeout=60)
    assert (reply.status, reply.json()) == (200, [[2, 4]])
    assert server.returncode == 0
