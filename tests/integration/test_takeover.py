"""`mimeserve serve` in place of `torchserve`: calls get the same answers, and a rollout drops nothing."""

import json
import random
import re
import shutil
import threading
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import urlencode

import pytest

from mimeserve.cli.ports import reserve_port
from tests.support.command import Command
from tests.support.servers import Endpoint, Server

HANDLER = """
import time

def handle(data, context):
    if data:
        body = data[0]["body"]
        if body == "fail":
            raise RuntimeError("as asked")
        time.sleep(0.01)
        version = context.manifest["model"]["modelVersion"]
        return [{"model": context.model_name, "version": version, "body": body}]
"""
NAMES, VERSIONS = ("ant", "bee"), ("1.0", "2.0")
DESCRIBED = (
    *("modelName", "modelVersion", "modelUrl", "runtime", "minWorkers", "maxWorkers", "batchSize"),
    *("maxBatchDelay", "responseTimeout", "startupTimeout", "loadedAtStartup", "jobQueueStatus"),
)


class Call(NamedTuple):
    api: str
    method: str
    path: str
    body: object = None


class Deployment(NamedTuple):
    inference: str
    management: str

    def send(self, call):
        body = b"" if call.body is None else json.dumps(call.body).encode()
        headers = {"Content-Type": "application/json"} if body else {}
        return Endpoint(getattr(self, call.api) + call.path).request(call.method, body, headers)


def manage(method, path, **parameters):
    return Call("management", method, f"{path}?{urlencode(parameters)}" if parameters else path)


def predict(model, body):
    return Call("inference", "POST", f"/predictions/{model}", body)


def register(name, version, workers, **parameters):
    return manage("POST", "/models", url=f"{name}-{version}.mar", initial_workers=workers, **parameters)


def scale(model, workers):
    return manage("PUT", f"/models/{model}", min_worker=workers, synchronous="true")


def write_archive(store, name, version):
    model = {"modelName": name, "modelVersion": version, "handler": "echo.py"}
    with zipfile.ZipFile(store / f"{name}-{version}.mar", "w") as archive:
        archive.writestr("MAR-INF/MANIFEST.json", json.dumps({"runtime": "python", "model": model}))
        archive.writestr("echo.py", HANDLER)


def addresses_in(properties):
    found = dict(line.split("=", 1) for line in properties.splitlines())
    return Deployment(found["inference_address"], found["management_address"])


@pytest.fixture(scope="module")
def stock():
    with Server(properties={"job_queue_size": 37, "default_response_timeout": 45}) as server:
        for name in (*NAMES, "rolled"):
            for version in VERSIONS:
                write_archive(server.folder / "store", name, version)
        yield server


@pytest.fixture(scope="module")
def ours(stock, tmp_path_factory):
    """Started with a copy of stock's store, and its config.properties with other ports."""
    home = tmp_path_factory.mktemp("takeover")
    shutil.copytree(stock.folder / "store", home / "store")
    properties = (stock.folder / "config.properties").read_text()
    properties = re.sub(r"(?:(?<=\.1:)|(?<=_port=))\d+", lambda _: str(reserve_port()), properties)
    (home / "config.properties").write_text(properties)
    flags = ["--start", "--foreground", "--no-config-snapshots", "--disable-token-auth"]
    flags += ["--model-store", home / "store", "--ts-config", home / "config.properties"]
    command, deployment = Command(home, flags, {}), addresses_in(properties)

    def answers():
        assert command.process.poll() is None, command.stderr.read_text()
        with suppress(ConnectionError):
            return deployment.send(manage("GET", "/models")).status == 200

    try:
        command.until(answers)
        yield deployment
    finally:
        command.process.terminate()
        command.process.wait(90)


def any_call(chance):
    """A call that starts no worker, since each of stock's takes seconds."""
    name = chance.choices([*NAMES, "absent"], [6, 2, 1])[0]
    version = chance.choices([*VERSIONS, "9.0"], [4, 4, 1])[0]
    model = chance.choice([name, f"{name}/{version}"])
    batching = chance.choice([{}, {"batch_size": 4, "max_batch_delay": 7}, {"response_timeout": 30}])
    weights = [
        (8, predict(model, [chance.randrange(100)])),
        (1, predict(model, "fail")),
        (1, Call("inference", "GET", "/ping")),
        (4, register(name, version, 0, **batching)),
        (1, manage("POST", "/models")),
        (4, manage("GET", f"/models/{model}")),
        (2, manage("GET", f"/models/{name}/all")),
        (
            2,
            manage("GET", "/models", **chance.choice([{}, {"limit": 1}, {"limit": 1, "next_page_token": 1}])),
        ),
        (3, manage("PUT", f"/models/{name}/{version}/set-default")),
        (1, manage("PUT", f"/models/{model}", min_worker=2, max_worker=1)),
        (0.5, scale(model, 0)),
        (1.5, manage("DELETE", f"/models/{model}")),
    ]
    return chance.choices([call for _, call in weights], [weight for weight, _ in weights])[0]


def sequence(seed):
    chance = random.Random(seed)
    first, second = chance.sample(VERSIONS, 2)
    yield from (register("ant", first, 1), register("ant", second, 0), scale(f"ant/{second}", 1))
    yield from (any_call(chance) for _ in range(120))
    # The default version goes only once it is the last.
    for name in NAMES:
        yield from (manage("DELETE", f"/models/{name}/{version}") for version in VERSIONS * 2)


def what_clients_read(reply):
    body = reply.json()
    if reply.status >= 400:
        # A handler's failure keeps mimeserve's own type, and messages are mimeserve's own.
        return reply.status, body["code"], None if reply.status == 503 else body["type"]
    if isinstance(body, list):
        body = [
            {key: model.get(key) for key in DESCRIBED} | {"workers": [w["status"] for w in model["workers"]]}
            for model in sorted(body, key=lambda model: model["modelVersion"])
        ]
    return reply.status, body


def test_both_servers_answer_alike(stock, ours):
    servers = addresses_in((stock.folder / "config.properties").read_text()), ours
    statuses, differences = set(), []
    with ThreadPoolExecutor(2) as threads:
        for call in (call for seed in (1, 2) for call in sequence(seed)):
            expected, found = map(what_clients_read, threads.map(Deployment.send, servers, [call] * 2))
            statuses.add((call.api, expected[0]))
            if found != expected:
                differences.append(f"{call}\n  stock: {expected}\n  ours:  {found}")
    assert not differences, "\n".join(differences)
    assert statuses >= {("management", status) for status in (200, 400, 403, 404, 409)}
    assert statuses >= {("inference", status) for status in (200, 404, 503)}


def test_a_rollout_fails_no_request(ours):
    done = threading.Event()
    answered = [[] for _ in range(8)]

    def client(number):
        deadline = time.monotonic() + 120
        while not done.is_set() and time.monotonic() < deadline:
            body = [number, len(answered[number])]
            reply = ours.send(predict("rolled", body))
            assert (reply.status, reply.json().get("body")) == (200, body), reply.body
            answered[number].append(reply.json()["version"])

    def let_every_client_be_answered():
        before, deadline = list(map(len, answered)), time.monotonic() + 30
        while any(len(versions) < count + 2 for versions, count in zip(answered, before, strict=True)):
            assert time.monotonic() < deadline
            for each in clients:
                assert not each.done(), each.exception()
            time.sleep(0.01)

    assert ours.send(register("rolled", "1.0", 2)).status == 200
    steps = [
        register("rolled", "2.0", 1),
        scale("rolled/1.0", 1),
        manage("PUT", "/models/rolled/2.0/set-default"),
    ]
    removal = [scale("rolled/1.0", 0), manage("DELETE", "/models/rolled/1.0")]
    with ThreadPoolExecutor(8) as threads:
        clients = [threads.submit(client, number) for number in range(8)]
        try:
            for step in steps:
                let_every_client_be_answered()
                assert {version for versions in answered for version in versions} == {"1.0"}
                assert ours.send(step).status == 200
            # At once, while the old version still has requests in its queue.
            assert [ours.send(step).status for step in removal] == [200, 200]
            let_every_client_be_answered()
        finally:
            done.set()
    for each, versions in zip(clients, answered, strict=True):
        each.result()
        assert versions == sorted(versions)
        assert versions[-1] == "2.0"
    assert ours.send(manage("DELETE", "/models/rolled")).status == 200
