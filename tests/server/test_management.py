"""Changing the models of a running server. Workers are threads here, unless a test needs a process."""

import asyncio
import json
import shutil
import threading
import zipfile
from contextlib import asynccontextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from mimeserve import RequestError
from mimeserve.handler.common.errors import LoadError
from mimeserve.server.config import ServerConfig
from mimeserve.server.management import Management
from mimeserve.server.registration import Registration, process_workers
from mimeserve.server.registry import ModelRegistry
from mimeserve.server.workers.handles import ThreadHandle
from mimeserve.server.workers.limits import Limits
from mimeserve.server.workers.messages import RequestHead
from tests.support.folders import write

HOOKS = """
import time

def model_fn(model_dir):
    return {answer}

def predict_fn(data, answer):
    time.sleep(float(data[0]))
    return [answer]
"""


def add(store, file, answer=1, config="", **manifest):
    files = {"inference.py": HOOKS.format(answer=answer), "model-config.yaml": config}
    manifest = json.dumps({"model": {"modelName": "m", **manifest}})
    return write(store / file, files | {"MAR-INF/MANIFEST.json": manifest})


@asynccontextmanager
async def running(store, at_start=(), in_processes=False, **fields):
    config = ServerConfig(replaces_torchserve=True, enables_model_api=True, store=store, **fields)
    registry = ModelRegistry(
        config, process_workers(config, str(store)) if in_processes else ThreadHandle, at_start
    )
    await registry.load()
    try:
        yield registry, Management(registry, config)
    finally:
        await registry.stop(5)


async def predict(registry, seconds=0):
    await (pool := registry.find("m")).admitted()
    head = RequestHead({"content-type": "application/json"}, b"", "")
    return json.loads((await pool.submit(head, b"[%f]" % seconds).next_chunk()).body)[0]


async def status_of(call):
    try:
        await call
    except RequestError as error:
        return error.status
    return 200


def run(test):
    asyncio.run(asyncio.wait_for(test(), 60))


def test_scaling_down_and_removing_wait_for_requests(tmp_path):
    add(tmp_path, "one")
    add(tmp_path, "two", 2, modelVersion="2.0")

    async def test():
        async with running(tmp_path, [Registration("one", initial_workers=3)]) as (registry, manage):
            slow = asyncio.gather(*(predict(registry, 0.2) for _ in range(5)))
            await manage.register({"url": "two", "initial_workers": 1})
            assert await predict(registry) == 1
            assert await status_of(manage.unregister("m", "1.0")) == 403
            slower = asyncio.gather(*(predict(registry, 0.1) for _ in range(6)))
            await asyncio.sleep(0.01)
            await manage.set_default("m", "2.0")
            await manage.scale("m", "1.0", {"min_worker": 1})
            await manage.unregister("m", "1.0")
            assert (await slow, await slower, await predict(registry)) == ([1] * 5, [1] * 6, 2)
            assert list(registry.snapshot()["m"]) == ["2.0"]
            assert registry.find(None).folder.version == "2.0"

    run(test)


def test_a_plain_store_answers_with_a_lower_version_while_a_higher_one_loads(tmp_path):
    add(tmp_path, "one")
    add(tmp_path, "two", 2, modelVersion="2.0")

    async def test():
        models = [Registration("one"), Registration("two")]
        registry = ModelRegistry(ServerConfig(store=tmp_path), ThreadHandle, models)
        one, two = registry.pools
        one.start()
        await one.load_finished.wait()
        two.start()
        assert registry.find("m") is one
        await two.load_finished.wait()
        assert await predict(registry) == 2
        await registry.stop(5)

    run(test)


def test_a_model_is_scaled_from_and_to_no_workers(tmp_path):
    add(tmp_path, "one")

    async def test():
        async with running(tmp_path) as (registry, manage):
            await manage.register({"url": "one"})
            for _ in range(2):
                assert await status_of(predict(registry)) == 503
                assert (await manage.scale("m", None, {})).status == 202
                assert await predict(registry) == 1
                await manage.scale("m", None, {"min_worker": 0, "synchronous": True})

    run(test)


@pytest.mark.parametrize(
    ("answer", "config", "status"),
    [("1 / 0", "", 500), (1, "parallelType: tp", 400), (1, "deviceIds: all", 400), (1, "[", 400)],
)
def test_a_failed_registration_leaves_nothing(tmp_path, answer, config, status):
    add(tmp_path, "bad", answer, config)
    add(tmp_path, "good")

    async def test():
        async with running(tmp_path) as (registry, manage):
            assert await status_of(manage.register({"url": "bad", "initial_workers": "1"})) == status
            assert registry.snapshot() == {}
            await manage.register({"url": "good", "initial_workers": "1"})
            assert await status_of(manage.register({"url": "good"})) == 409
            assert await predict(registry) == 1

    run(test)


def test_a_signed_url_is_not_shown(tmp_path):
    config = ServerConfig(replaces_torchserve=True, store=tmp_path, allowed_urls=("https://allowed/.*",))
    registry = ModelRegistry(
        config, ThreadHandle, [Registration("http://me:s3cret@127.0.0.1:1/m.mar?sig=s3cret")]
    )
    assert "m.mar" in str(registry.failures)
    assert "s3cret" not in str(registry.failures)


def test_parallel_type_stops_the_start(tmp_path):
    add(tmp_path, "one", config="parallelType: tp")
    with pytest.raises(LoadError, match="parallelType: tp is not supported"):
        ModelRegistry(
            ServerConfig(replaces_torchserve=True, store=tmp_path), ThreadHandle, [Registration("one")]
        )


def test_only_what_is_in_the_store_is_registered(tmp_path):
    outside, store = add(tmp_path, "outside"), add(tmp_path / "store", "inside").parent
    (store / "link").symlink_to(outside)

    async def test():
        async with running(store) as (_, manage):
            for url in ("../outside", "inside/../../outside", outside, outside.as_uri(), "link", ".", "a\0"):
                assert await status_of(manage.register({"url": str(url)})) == 404
            for handler in (f"{outside}/inference.py", "../../outside/inference.py"):
                assert await status_of(manage.register({"url": "inside", "handler": handler})) == 400
        async with running(store, allowed_urls=("FILE://.*/outside",)) as (_, manage):
            assert await status_of(manage.register({"url": outside.as_uri()})) == 200

    run(test)


def test_a_download_must_be_allowed_and_goes_with_its_model(tmp_path):
    shutil.move(shutil.make_archive(tmp_path / "m", "zip", add(tmp_path, "m")), tmp_path / "m.mar")
    (store := tmp_path / "store").mkdir()
    asked = []

    class Files(SimpleHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            if self.path != "/moved.mar":
                return super().do_GET()
            self.send_response(302)
            self.send_header("Location", "/secret.mar")
            return self.end_headers()

    async def test():
        async with running(store) as (_, manage):
            assert (await status_of(manage.register({"url": f"{url}/m.mar"})), asked) == (404, [])
        async with running(store, allowed_urls=(rf"{url}/m\w*\.mar",)) as (registry, manage):
            assert await status_of(manage.register({"url": f"{url}/moved.mar"})) == 404
            assert await status_of(manage.register({"url": f"{url}/missing.mar"})) == 400
            await manage.register({"url": f"{url}/m.mar"})
            assert [path.name for path in store.iterdir()] == [registry.snapshot()["m"]["1.0"]["marName"]]
            await manage.unregister("m", None)
            assert (list(store.iterdir()), asked) == ([], ["/moved.mar", "/missing.mar", "/m.mar"])

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Files, directory=tmp_path)) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        run(test)
        server.shutdown()


@pytest.mark.parametrize(
    ("config", "statuses"),
    [
        ("jobQueueSize: 1", [200, 200, 503]),
        ("useJobTicket: true", [200, 503, 503]),
        ("clientTimeoutInMills: 10", [504, 504, 504]),
    ],
)
def test_the_limits_of_a_queue(tmp_path, config, statuses):
    add(tmp_path, "one", config=config)

    async def test():
        async with running(tmp_path, [Registration("one", initial_workers=1)]) as (registry, _):
            assert await asyncio.gather(*(status_of(predict(registry, 0.2)) for _ in range(3))) == statuses

    run(test)


def test_a_worker_gets_its_own_packages_and_devices_and_a_time_to_start(tmp_path):
    answer = '__import__("only_here").WORD + __import__("os").environ["CUDA_VISIBLE_DEVICES"]'
    folder = add(tmp_path, "one", answer, "deviceIds: [3]", requirementsFile="needs.txt")
    write(folder, {"needs.txt": "--no-index\nonly_here-1-py3-none-any.whl"})
    with zipfile.ZipFile(folder / "only_here-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("only_here.py", "WORD = 'gpu '")
        wheel.writestr("only_here-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: only_here\nVersion: 1")
        wheel.writestr("only_here-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        wheel.writestr("only_here-1.dist-info/RECORD", "")
    add(tmp_path, "slow", "time.sleep(600)", "startupTimeout: 1", modelName="slow")

    async def test():
        models = [Registration("one"), Registration("slow")]
        async with running(tmp_path, models, True, workers=1, installs_requirements=True) as (registry, _):
            assert await predict(registry) == "gpu 3"
            assert "startupTimeout" in str(registry.failures["slow"])

    run(test)


@pytest.mark.parametrize(
    ("settings", "visible", "devices"),
    [
        ({}, "4,5", [None, None, None]),
        ({"deviceType": "cpu"}, None, ["", "", ""]),
        ({"deviceType": "gpu", "deviceIds": [1, 2]}, None, ["1", "2", "1"]),
        ({"deviceIds": [1, 0]}, "4,5", ["5", "4", "5"]),
    ],
)
def test_workers_take_their_devices_in_turn(settings, visible, devices):
    assert [Limits.read(settings).devices(worker, visible) for worker in range(3)] == devices
