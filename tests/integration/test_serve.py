"""`mimeserve serve`, run as a user runs it."""

import json
import os
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from mimeserve.archives.packaging import package
from mimeserve.cli import serving
from mimeserve.cli.ports import reserve_port
from mimeserve.cli.serving import sagemaker_properties
from mimeserve.handler.common.errors import LoadError
from mimeserve.machine.processors import core_count
from mimeserve.server.config import ServerConfig
from tests.support.folders import RECIPE
from tests.support.servers import Endpoint

DOUBLER = """
import pathlib, time

def model_fn(model_dir, context):
    time.sleep(1)
    pathlib.Path({loaded!r}).touch()
    return context.system_properties["batch_size"]

def predict_fn(data, batch_size):
    return {{"doubled": (data * 2).tolist(), "batch_size": batch_size}}
"""
TORCHSERVE = ("--server", "torchserve")


@pytest.fixture
def model(tmp_path):
    folder = tmp_path / "a model"
    (folder / "code").mkdir(parents=True)
    (folder / "code/inference.py").write_text(DOUBLER.format(loaded=str(tmp_path / "loaded")))
    return folder


def threads_of_workers(command):
    return [int(each.environ()["OMP_NUM_THREADS"]) for each in command.alive("model_service_worker")]


def test_torchserve_until_ctrl_c(serve, model, tmp_path):
    (model / "rows.csv").write_text("1,2\n3,4\n")
    (model / "model-config.yaml").write_text("minWorkers: 1\nmaxWorkers: 1\nhandler: {example: rows.csv}\n")
    before = sorted(model.rglob("*"))
    command = serve(model, *TORCHSERVE, "--workers", 2, "--threads", 3)
    url = command.ready()

    assert (tmp_path / "loaded").exists()
    assert threads_of_workers(command) == [3, 3]
    assert command.curl() == {"doubled": [[2, 4], [6, 8]], "batch_size": 1}
    assert Endpoint(f"{url}/ping").get().status == 200
    [java] = command.alive("ModelServer")
    listening = [each.laddr.ip for each in java.net_connections() if each.status == psutil.CONN_LISTEN]
    assert [address.removeprefix("::ffff:") for address in listening] == ["127.0.0.1"] * 5

    command.process.send_signal(signal.SIGINT)
    assert command.finish() == 0
    assert sorted(model.rglob("*")) == before


def test_sagemaker_until_sigterm(serve, model, tmp_path):
    (model / "example.json").write_text("[[1, 2]]\n")
    package(model, tmp_path / "model.tar.gz")
    settings = {"SAGEMAKER_TS_BATCH_SIZE": "4", "SAGEMAKER_TS_MIN_WORKERS": "2"}
    settings["SAGEMAKER_MAX_PAYLOAD_IN_MB"] = "8"
    settings["OMP_NUM_THREADS"] = ""
    command = serve(tmp_path / "model.tar.gz", "--server", "sagemaker", **settings)
    # Both the request and its reply are past TorchServe's own limit.
    large = Endpoint(f"{command.ready()}/invocations").post(str([1000] * 1_100_000), "application/json")
    assert large.json()["doubled"] == [2000] * 1_100_000

    assert command.curl() == {"doubled": [[2, 4]], "batch_size": 4}
    assert threads_of_workers(command) == [max(core_count() // 2, 1)] * 2

    command.process.terminate()
    assert command.finish() == 0


def test_a_server_that_dies_is_reported(serve, model):
    command = serve(model, *TORCHSERVE)
    command.ready()
    assert command.curl() == {"status": "Healthy"}  # there is no example to send

    command.alive("ModelServer")[0].kill()
    assert command.finish() == 1
    assert "torchserve stopped unexpectedly" in command.stderr.read_text()


def test_ctrl_c_while_the_model_loads(serve, model):
    command = serve(model, *TORCHSERVE)
    command.until(lambda: command.alive("model_service_worker"))
    command.process.send_signal(signal.SIGINT)
    assert command.finish() == 0
    assert "ready on" not in command.stdout.read_text()


def test_even_sigkill_leaves_no_process(serve, model):
    command = serve(model, *TORCHSERVE)
    command.until(lambda: command.alive("model_service_worker"))
    command.process.kill()
    command.until(lambda: not command.alive())
    assert len(command.family) >= 3


def test_a_load_error_is_shown(serve, model):
    (model / "code/inference.py").write_text("def model_fn(model_dir):\n    raise OSError('no weights')\n")
    command = serve(model, *TORCHSERVE)
    assert command.finish() == 1
    assert "ready on" not in command.stdout.read_text()
    last_line = command.stderr.read_text().splitlines()[-1]
    assert last_line.startswith("Error: cannot load the model: ")
    assert "no weights" in last_line
    assert "model_service_worker" not in command.stderr.read_text()


def test_a_busy_port_is_explained(serve, model):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        command = serve(model, *TORCHSERVE, "--port", port)
        assert command.finish() == 1
    assert command.stderr.read_text() == (
        f"Error: cannot listen on 127.0.0.1 port {port}: Address already in use. "
        "Choose another with --port or --host\n"
    )


def test_missing_java_is_explained(serve, model, tmp_path):
    command = serve(model, "--server", "torchserve", JAVA_HOME=str(tmp_path))
    assert command.finish() == 1
    assert "needs Java" in command.stderr.read_text()


# Each step waits for a file, so that a test decides when it ends.
GATED = """
import os, pathlib, time

def gate(name):
    pathlib.Path({home!r}, f"{{name}}.{{os.getpid()}}").touch()
    while not pathlib.Path({home!r}, name).exists():
        time.sleep(0.01)

def model_fn(model_dir):
    gate("load")

    def predict(data):
        if isinstance(data, str):
            gate("predict")
        return os.getpid()

    return predict
"""
ASGI = ("--server", "asgi")
PROCESSES = pytest.mark.parametrize("workers", [(), ("--workers", 2)], ids=["one worker", "two workers"])


@pytest.fixture
def gated(model, tmp_path):
    (model / "code/inference.py").write_text(GATED.format(home=str(tmp_path)))
    return model


def test_our_server_is_the_default(serve, gated, tmp_path):
    (tmp_path / "load").touch()
    (gated / "example.json").write_text("[1]")
    package(gated, tmp_path / "gated.mar")
    command = serve(tmp_path / "gated.mar")
    url = command.ready()

    assert command.stdout.read_text().startswith("Starting asgi")
    template, worker = command.alive()
    assert (command.curl(), worker.ppid()) == (worker.pid, template.pid)
    statuses = [Endpoint(f"{url}/v2/models/{name}").get().status for name in ("gated", "model", "other")]
    assert statuses == [200, 200, 404]
    assert not [each for each in worker.memory_maps() if "libtorch" in each.path]
    assert not [each for each in psutil.Process(command.process.pid).memory_maps() if "numpy" in each.path]
    command.process.send_signal(signal.SIGINT)
    assert command.finish() == 0


def test_a_missing_extra_is_named(model, monkeypatch):
    monkeypatch.setattr(serving, "is_installed", lambda name: name != "uvicorn")
    with pytest.raises(LoadError, match=r"needs uvicorn: install mimeserve\[asgi]"):
        serving.serve(model, "asgi", ServerConfig(port=0))


@PROCESSES
def test_asgi_from_loading_to_sigterm(serve, gated, tmp_path, workers):
    port = reserve_port()
    url = f"http://127.0.0.1:{port}"
    command = serve(gated, *ASGI, "--port", port, *workers)
    command.until(lambda: len(list(tmp_path.glob("load.*"))) == (2 if workers else 1))
    paths = ("/ping", "/health", "/v2/health/ready", "/v2/models/model/ready", "/v2/health/live")
    assert [Endpoint(url + path).get().status for path in paths] == [503, 503, 503, 503, 200]
    early = Endpoint(f"{url}/invocations").post("[1]")
    assert (early.status, early.json()["type"], early.headers["Retry-After"]) == (
        503,
        "server.not_ready",
        "1",
    )
    assert "ready on" not in command.stdout.read_text()

    (tmp_path / "load").touch()
    assert command.ready() == url
    with ThreadPoolExecutor() as pool:
        slow = pool.submit(Endpoint(f"{url}/invocations").post, "slow", "text/plain")
        try:
            command.until(lambda: list(tmp_path.glob("predict.*")))
            assert [Endpoint(url + path).get().status for path in paths] == [200] * 5
            command.process.terminate()
            command.until(lambda: is_refused(port))
        finally:
            (tmp_path / "predict").touch()
        assert slow.result().status == 200
    assert command.finish() == 0


def is_refused(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) != 0


def test_asgi_workers_are_replaced_and_counted_together(serve, gated, tmp_path):
    (tmp_path / "load").touch()
    command = serve(gated, *ASGI, "--workers", 2, SAGEMAKER_MAX_PAYLOAD_IN_MB="20")
    url = command.ready()
    parameters = {"BatchStrategy": "MULTI_RECORD", "MaxConcurrentTransforms": 2, "MaxPayloadInMB": 20}
    assert Endpoint(f"{url}/execution-parameters").get().json() == parameters
    invocations = Endpoint(f"{url}/invocations")
    first = invocations.post("[1]").json()
    command.until(lambda: b'type=""} 1.0' in Endpoint(f"{url}/metrics").get().body)  # counted after the reply

    (tmp_path / "load").unlink()
    [victim] = [each for each in command.alive() if each.pid == first]
    victim.kill()
    command.until(lambda: len(list(tmp_path.glob("load.*"))) == 3)
    [second] = {invocations.post("[1]").json() for _ in range(10)}  # the one that is loading takes none
    command.until(lambda: b'type=""} 11.0' in Endpoint(f"{url}/metrics").get().body)

    (tmp_path / "load").touch()
    [victim] = [each for each in command.alive() if each.pid == second]
    victim.kill()
    command.until(lambda: len(list(tmp_path.glob("load.*"))) == 4)
    assert invocations.post("[1]").json() not in (first, second)
    counted = b',status="200",type=""} 12.0'
    command.until(lambda: counted in Endpoint(f"{url}/metrics").get().body)

    command.process.kill()
    command.until(lambda: not command.alive())


@PROCESSES
def test_asgi_ctrl_c_while_the_model_loads(serve, gated, tmp_path, workers):
    command = serve(gated, *ASGI, *workers)
    command.until(lambda: list(tmp_path.glob("load.*")))
    command.process.send_signal(signal.SIGINT)
    assert command.finish() == 0
    assert "ready on" not in command.stdout.read_text()


@PROCESSES
def test_asgi_load_error(serve, model, workers):
    (model / "code/inference.py").write_text("def model_fn(model_dir):\n    raise OSError('no weights')\n")
    command = serve(model, *ASGI, *workers)
    assert command.finish() == 1
    assert "ready on" not in command.stdout.read_text()
    last_line = command.stderr.read_text().splitlines()[-1]
    assert last_line == "Error: cannot load the model: model_fn failed: OSError: no weights"


def test_the_demo_without_java(tmp_path):
    demo = [sys.executable, RECIPE / "examples/demo.py"]
    env = {**os.environ, "JAVA_HOME": str(tmp_path)}
    shown = subprocess.run(demo, env=env, check=True, capture_output=True, text=True).stdout
    assert "using the ASGI server" in shown
    assert "< 400 application/json" in shown


@pytest.mark.filterwarnings("ignore:.*pkg_resources", "ignore::DeprecationWarning")
@pytest.mark.parametrize(
    "env",
    [
        {},
        {"SAGEMAKER_MODEL_SERVER_WORKERS": "3", "SAGEMAKER_MODEL_SERVER_TIMEOUT": "7"},
        {"SAGEMAKER_TS_BATCH_SIZE": "8"},
        {"SAGEMAKER_TS_MAX_BATCH_DELAY": "5", "SAGEMAKER_TS_RESPONSE_TIMEOUT": "9"},
        {"SAGEMAKER_TS_MIN_WORKERS": "2", "SAGEMAKER_TS_MAX_WORKERS": "3"},
    ],
)
def test_sagemaker_settings_are_the_containers(env, monkeypatch):
    from sagemaker_pytorch_serving_container.torchserve import _generate_ts_config_properties

    for name, value in env.items():
        monkeypatch.setenv(name, value)
    lines = _generate_ts_config_properties("handler").replace("\\\n", "")
    lines = lines.replace("enable_model_api=true", "\n")  # the toolkit omits this line's newline
    theirs = dict(line.split("=", 1) for line in lines.splitlines() if "=" in line)
    ours = sagemaker_properties(env)

    for key in ("vmargs", "decode_input_request", "default_response_timeout", "default_workers_per_model"):
        assert str(ours.get(key)) == str(theirs.get(key))
    models = json.loads(theirs.get("models", "{}"))
    for versions in models.values():
        del versions["1.0"]["marName"]
    assert json.loads(ours.get("models", "{}")) == models


def test_a_bad_sagemaker_setting_is_named():
    with pytest.raises(LoadError, match="SAGEMAKER_TS_BATCH_SIZE: expected a whole number, found 'many'"):
        sagemaker_properties({"SAGEMAKER_TS_BATCH_SIZE": "many"})
