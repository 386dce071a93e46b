import io
import json
import subprocess
import sys
import zipfile

import numpy as np
import pytest

from mimeserve.cli.common import load
from mimeserve.handler.common.errors import LoadError
from mimeserve.handler.config.version import __version__
from mimeserve.testing import Client
from tests.support.folders import DOUBLING, LINGERING, write
from tests.support.models import make_folder

NOISY = """
import atexit, os
print("noise from print")
os.write(1, b"noise from C")
atexit.register(print, "noise at exit")
"""

ECHO = """
def model_fn(model_dir):
    return None

def transform_fn(model, body, content_type, accept, context):
    return f"{content_type} {context.get_request_header(0, 'X-Note')}", "text/plain"
"""


@pytest.fixture
def mimeserve(tmp_path):
    write(tmp_path, {"model/code/inference.py": NOISY + DOUBLING, "rows.CSV": "1,2\n"})

    def run(*arguments, stdin=b"", python_options=()):
        command = [sys.executable, *python_options, "-m", "mimeserve", *arguments]
        return subprocess.run(command, input=stdin, cwd=tmp_path, capture_output=True, timeout=120)

    return run


def test_a_torchserve_handlers_thread_does_not_keep_the_command_alive(mimeserve, tmp_path):
    write(tmp_path, {"threaded/handler.py": LINGERING})
    result = mimeserve("invoke", "threaded", "rows.CSV")
    assert (result.returncode, result.stdout) == (0, b"done")


def test_version(mimeserve):
    assert mimeserve("--version").stdout.decode() == f"mimeserve {__version__}\n"


@pytest.mark.parametrize("arguments", [["--help"], ["package", "model", "-o", "m.mar"]])
def test_torch_is_not_imported(mimeserve, arguments):
    result = mimeserve(*arguments, python_options=["-X", "importtime"])
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.decode().splitlines()}
    assert result.returncode == 0
    assert {"mimeserve", "mimeserve.cli"} <= imported
    assert "torch" not in imported


def test_package_then_invoke_writes_the_reply_alone(mimeserve, tmp_path):
    assert mimeserve("package", "model", "-o", "m.mar", "--name", "two", "--version", "3").returncode == 0
    with zipfile.ZipFile(tmp_path / "m.mar") as archive:
        model = json.loads(archive.read("MAR-INF/MANIFEST.json"))["model"]
    assert (model["modelName"], model["modelVersion"]) == ("two", "3")

    result = mimeserve("invoke", "m.mar", "rows.CSV", "--accept", "application/x-npy")
    assert result.returncode == 0, result.stderr
    reply = io.BytesIO(result.stdout)
    assert np.load(reply).tolist() == [[2, 4]]
    assert reply.read() == b""
    assert result.stderr.count(b"noise") == 3


def test_an_error_reply_is_written_and_exits_with_1(mimeserve):
    result = mimeserve("invoke", "model", "-", "--content-type", "application/json", stdin=b"[[1,")
    assert result.returncode == 1
    assert json.loads(result.stdout)["code"] == 400


def test_headers_reach_the_model_and_outrank_the_extension(mimeserve, tmp_path):
    write(tmp_path, {"echo/code/inference.py": ECHO})
    result = mimeserve("invoke", "echo", "rows.CSV", "-H", "content-type: a/b", "--header", "X-Note: c: d")
    assert result.stdout == b"a/b c: d", result.stderr


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["invoke", "broken", "rows.CSV"], 1, "no weights here"),
        (["invoke", "custom", "rows.CSV"], 1, "No module named 'absent'"),
        (["invoke", "absent", "rows.CSV"], 2, "'absent' does not exist"),
        (["invoke", "model", "rows.CSV", "-H", "oops"], 2, "expected 'Name: value', found 'oops'"),
        (["package", "rows.CSV", "-o", "m.mar"], 1, "nothing to serve in rows.CSV"),
        (["package", "model", "-o", "rows.CSV/m.mar"], 1, "rows.CSV"),
        (["serve", "model", "--server", "nginx"], 2, "'torchserve', 'sagemaker'"),
        (["serve", "rows.CSV", "--server", "torchserve", "--port", "0"], 1, "nothing to serve in rows.CSV"),
    ],
)
def test_a_mistake_gets_a_short_message(mimeserve, tmp_path, arguments, status, message):
    hooks = "def model_fn(model_dir):\n    raise ValueError('no weights here')"
    write(tmp_path, {"broken/code/inference.py": hooks, "custom/handler.py": "from absent import Handler"})
    result = mimeserve(*arguments)
    assert (result.returncode, result.stdout) == (status, b"")
    assert message in result.stderr.decode()
    assert b"Traceback" not in result.stderr


def test_a_load_error_is_left_to_the_command_and_later_ones_are_logged(tmp_path, caplog):
    handler = "from mimeserve.handler import Handler\nclass Mine(Handler): pass"
    make_folder(tmp_path, inference="def model_fn(_): raise KeyError('broken')", handler_py=handler)
    with pytest.raises(LoadError, match="broken"):
        load(tmp_path)
    assert "cannot load the model" not in caplog.text
    with pytest.raises(LoadError, match="broken"):
        Client(tmp_path)
    assert caplog.text.count("cannot load the model") == 1
