"""Workers are forked from templates, share the cores and GPUs, and leave no request waiting."""

import json
import resource
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from http.client import HTTPConnection

import psutil
import pytest
import torch

from mimeserve.machine.processors import core_count
from tests.support.folders import write
from tests.support.server_models import frail_model, until
from tests.support.servers import AsgiServer

TEXT = "text/plain"
REPORTING = """
import os, random, sys
WAS_IMPORTED = "torch" in sys.modules
import numpy, torch
{first}
def model_fn(model_dir):
    return os.getpid()

def transform_fn(loaded_in, body, content_type, accept):
    import json
    return json.dumps({{
        "pid": os.getpid(),
        "parent": os.getppid(),
        "loaded_in": loaded_in,
        "was_imported": WAS_IMPORTED,
        "random": [random.random(), numpy.random.rand(), torch.rand(1, dtype=torch.float64).item()],
        "threads": torch.get_num_threads(),
        "gpus": os.environ.get("CUDA_VISIBLE_DEVICES"),
    }}), "application/json"
"""


def archive(store, name, files, config=""):
    manifest = json.dumps({"model": {"modelName": name}})
    return write(store / name, files | {"MAR-INF/MANIFEST.json": manifest, "model-config.yaml": config})


def reports(server, name, count=1):
    return [server.endpoint(f"/predictions/{name}").post("", TEXT).json() for _ in range(count)]


def pids(server, name="model"):
    return [each["pid"] for each in server.endpoint(f"/models/{name}").get().json()[0]["workers"]]


def is_gone(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    store = tmp_path_factory.mktemp("store")
    archive(store, "a", {"inference.py": REPORTING.format(first="")}, "minWorkers: 2")
    archive(store, "b", {"inference.py": REPORTING.format(first="")})
    archive(store, "c", {"inference.py": REPORTING.format(first="os.environ['MODE'] = 'own'")})
    with AsgiServer(store, env={"CUDA_VISIBLE_DEVICES": "4,5,6", "OMP_NUM_THREADS": ""}) as running:
        yield running


def test_models_share_a_template_but_no_process_and_no_random_state(server):
    found = reports(server, "a", 2) + reports(server, "b")
    assert all(each["was_imported"] and each["loaded_in"] == each["pid"] for each in found)
    assert len({each["pid"] for each in found}) == 3
    [template] = {each["parent"] for each in found}
    assert psutil.Process(template).ppid() == server.process.pid
    assert len({number for each in found for number in each["random"]}) == 9


def test_a_script_that_changes_the_environment_gets_a_fresh_process(server):
    [found] = reports(server, "c")
    assert (found["was_imported"], found["parent"]) == (False, server.process.pid)


def test_all_the_workers_share_the_cores_and_the_gpus(server):
    found = reports(server, "a", 2) + reports(server, "b") + reports(server, "c")
    assert {each["threads"] for each in found} == {max(core_count() // 4, 1)}
    assert sorted(each["gpus"] for each in found) == ["4,5,6", "4,5,6", "5,6,4", "6,4,5"]


def test_workers_outlive_their_template_and_are_still_replaced(server):
    [before] = reports(server, "b")
    template = psutil.Process(before["parent"])
    template.kill()
    until(lambda: is_gone(template))
    assert reports(server, "b")[0]["pid"] == before["pid"]
    psutil.Process(before["pid"]).kill()
    until(lambda: pids(server, "b") not in ([before["pid"]], [0]))
    [after] = reports(server, "b")
    assert (after["was_imported"], after["gpus"]) == (True, before["gpus"])


def test_the_workers_of_a_model_share_its_weights(tmp_path):
    size = 100 * 2**20
    torch.jit.script(torch.nn.Linear(5120, 5120).eval()).save(tmp_path / "model.pt")
    with AsgiServer(tmp_path, "--workers", 2) as server:
        for _ in range(2):
            assert server.endpoint().post(json.dumps([[1] * 5120]), "application/json").status == 200
        for pid in pids(server):
            memory = psutil.Process(pid).memory_full_info()
            assert memory.uss < size < memory.rss - memory.uss


@pytest.fixture(scope="module")
def frail(tmp_path_factory):
    folder = frail_model(tmp_path_factory.mktemp("frail"), "minWorkers: 2")
    with AsgiServer(folder) as running:
        running.folder = folder
        yield running


def say(server, word, **headers):
    return server.endpoint().post(word, TEXT, headers=headers)


def test_a_sequence_whose_worker_cannot_reload_is_refused(frail):
    homes = {say(frail, "who", ts_request_sequence_id=name).json(): name for name in "abcdef"}
    (dead, lost), (living, kept) = homes.items()
    (frail.folder / "broken").touch()
    psutil.Process(dead).kill()
    until(lambda: dead not in pids(frail))
    refusal = say(frail, "who", ts_request_sequence_id=lost)
    assert (refusal.status, refusal.json()["type"]) == (503, "server.load_failed")
    assert say(frail, "who", ts_request_sequence_id=kept).json() == say(frail, "who").json() == living
    (frail.folder / "broken").unlink()
    until(lambda: say(frail, "who", ts_request_sequence_id=lost).status == 200)


@pytest.mark.parametrize("has_spares", [True, False])
def test_workers_that_die_while_no_file_descriptor_is_free_are_replaced(frail, has_spares):
    process, address = psutil.Process(frail.process.pid), frail.url.removeprefix("http://")
    limits, before = process.rlimit(resource.RLIMIT_NOFILE), pids(frail)

    def ask(method, path):
        kept.request(method, path, "who" if method == "POST" else None, {"Content-Type": TEXT})
        with kept.getresponse() as reply:
            return reply.status, json.load(reply)

    with closing(HTTPConnection(address, timeout=60)) as kept:
        assert ask("POST", "/invocations")[0] == ask("GET", "/ping")[0] == 200
        with ExitStack() as clients:
            clients.callback(process.rlimit, resource.RLIMIT_NOFILE, limits)
            process.rlimit(resource.RLIMIT_NOFILE, (100 if has_spares else 3, limits[1]))
            while has_spares and process.num_fds() < 100:
                count = process.num_fds()
                clients.enter_context(socket.create_connection((kept.host, kept.port)))
                until(lambda count=count: process.num_fds() != count)
            for pid in before:
                psutil.Process(pid).kill()
            until(
                lambda: not {each["pid"] for each in ask("GET", "/models/model")[1][0]["workers"]} & {*before}
            )
            assert ask("POST", "/invocations")[0] == ask("GET", "/ping")[0] == (200 if has_spares else 503)
        assert has_spares or "cannot start a worker: OSError: [Errno 24] Too many open files" in frail.log
    until(lambda: all(pids(frail)) and say(frail, "who").status == 200)


def test_a_replacement_that_hangs_holds_no_request_and_is_tried_again(tmp_path):
    with AsgiServer(frail_model(tmp_path, "startupTimeout: 14")) as server:
        (tmp_path / "stuck").touch()
        before = say(server, "who").json()
        psutil.Process(before).kill()
        until(lambda: pids(server) != [before])
        for reply in (say(server, "who"), server.endpoint("/ping").get()):
            assert reply.status == 503
        (tmp_path / "stuck").unlink()
        until(lambda: say(server, "who").status == 200)
        assert "it took over 14 seconds (the setting startupTimeout). Trying again" in server.log


def test_a_template_that_hangs_is_killed(tmp_path):
    with AsgiServer(frail_model(tmp_path, "")) as server:
        worker = psutil.Process(say(server, "who").json())
        template = worker.parent()
        template.suspend()
        worker.kill()
        until(lambda: is_gone(template))
        until(lambda: say(server, "who").status == 200)


def test_a_killed_server_takes_a_worker_that_holds_the_gil_with_it(tmp_path):
    with AsgiServer(frail_model(tmp_path, "minWorkers: 2")) as server, ThreadPoolExecutor(1) as threads:
        family = psutil.Process(server.process.pid).children(recursive=True)
        assert len(family) == 3
        threads.submit(say, server, "hang")
        until((tmp_path / "ran.hang").exists)
        server.process.kill()
        until(lambda: all(map(is_gone, family)))
