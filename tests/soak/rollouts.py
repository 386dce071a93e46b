"""Our server under load, while its workers are killed and one version replaces another."""

import itertools
import json
import os
import subprocess
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from random import Random

import click
import numpy as np
import psutil

from mimeserve.archives.packaging import package
from mimeserve.cli.ports import LOOPBACK, reserve_port
from tests.soak.client import CONNECTIONS, Connection, SoakError
from tests.soak.traffic import MOST_REQUESTS, ROW_COUNTS
from tests.support.models import JSON, WEIGHTS, linear, make_folder
from tests.support.servers import Endpoint

MODEL_FN = """
import torch

def model_fn(model_dir):
    return torch.jit.load(f"{model_dir}/model.pt")
"""
# Each version's workers start or answer in another way. Its weights are WEIGHTS times its number.
VERSIONS = {
    "1.0": {"config": {"batchSize": 8, "maxBatchDelay": 2, "handler": {"merge_batches": True}}},
    "2.0": {},
    "4.0": {"inference": MODEL_FN},
}
MOST_WORKERS = 3
PATIENCE_SECONDS = 60


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def wait_until(condition, what):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (found := condition()):
        if time.monotonic() > deadline:
            raise SoakError(f"waited {PATIENCE_SECONDS} s for {what}")
        time.sleep(0.05)
    return found


class Deployment:
    """A running server, and every process that it was seen to have."""

    def __init__(self, process, url, management):
        self.process, self.url, self.management, self.seen = process, url, management, {}

    def manage(self, method, path):
        reply = Endpoint(self.management + path).request(method, b"", {})
        if reply.status >= 300:
            raise SoakError(f"{method} {path}: {reply.status} {reply.body!r}")
        return reply.json()

    def family(self):
        """Its live processes by id, with those that have outlived their parents."""
        self.seen = {pid: each for pid, each in self.seen.items() if is_alive(each)}
        for elder in [self.process, *self.seen.values()]:
            with suppress(psutil.NoSuchProcess):
                self.seen |= {each.pid: each for each in elder.children(recursive=True) if is_alive(each)}
        return self.seen

    def ready_workers(self):
        """Each version's workers, or None while one is missing."""
        if not is_alive(self.process):
            raise SoakError("the server ended")
        with suppress(ConnectionRefusedError):
            models, family, found = self.manage("GET", "/models/model/all"), self.family(), {}
            for model in models:
                pids = [each["pid"] for each in model["workers"] if each["status"] == "READY"]
                if len(pids) != model["minWorkers"] or not set(pids) <= set(family):
                    return None
                found[model["modelVersion"]] = [family[pid] for pid in pids]
            return found
        return None

    def stop(self):
        self.family()
        self.process.terminate()
        wait_until(lambda: not is_alive(self.process), "the server to stop")
        wait_until(lambda: not self.family(), "the processes that the server left behind to end")


@contextmanager
def deploy(home):
    for version, files in VERSIONS.items():
        module = linear()
        module.weight.data *= float(version)
        source = make_folder(home / version, module, **files)
        package(source, home / f"{version}.mar", name="model", version=version)
    urls = {api: f"http://{LOOPBACK}:{reserve_port()}" for api in ("inference", "management", "metrics")}
    lines = [f"{api}_address={url}" for api, url in urls.items()]
    lines += [f"grpc_{api}_port={reserve_port()}" for api in ("inference", "management")]
    (home / "config.properties").write_text("\n".join(lines))
    command = [sys.executable, "-m", "mimeserve", "serve", "--foreground", "--no-config-snapshots"]
    command += ["--disable-token-auth", "--enable-model-api", "--ts-config", home / "config.properties"]
    command += ["--model-store", home, "--models", "1.0.mar", "--workers", "2"]
    with (
        (home / "log").open("w") as log,
        subprocess.Popen(command, env=os.environ | {"TMPDIR": str(home)}, stdout=log, stderr=log) as process,
    ):
        url = urls["inference"] + "/predictions/model"
        server = Deployment(psutil.Process(process.pid), url, urls["management"])
        try:
            wait_until(server.ready_workers, "the first workers")
            yield server
            server.stop()
        except SoakError as error:
            raise SoakError(f"{error}\n{(home / 'log').read_text(errors='replace')[-3000:]}") from error
        finally:
            for each in [*server.family().values(), server.process]:
                with suppress(psutil.NoSuchProcess):
                    each.kill()


class Operator:
    """Rolls out one version after another, and kills something just before each change."""

    def __init__(self, server, seed):
        self.server, self.random = server, Random(seed)
        # Every default that was asked for, and the place of the last that the server has confirmed.
        self.defaults, self.confirmed = ["1.0"], 0
        self.workers_killed = self.templates_killed = 0
        self.workers_at_risk = 0
        """Those that were killed, and those under a template that was."""

    def roll_out(self):
        versions, old = list(VERSIONS), self.defaults[-1]
        new = versions[len(self.defaults) % len(versions)]
        first, second = self.random.sample(range(1, MOST_WORKERS + 1), 2)
        self.change("POST", f"/models?url={new}.mar&initial_workers={first}")
        self.defaults.append(new)
        self.change("PUT", f"/models/model/{new}/set-default")
        self.confirmed += 1
        self.change("DELETE", f"/models/model/{old}")
        self.change("PUT", f"/models/model/{new}?min_worker={second}")

    def change(self, method, path):
        time.sleep(self.random.uniform(0.1, 0.4))
        # A worker that dies while it loads is a failed load, which may refuse other requests too.
        workers = wait_until(self.server.ready_workers, "every worker to be ready")
        self.kill(workers[self.defaults[self.confirmed]])
        self.server.manage(method, path)

    def kill(self, workers):
        victims = self.random.sample(workers, self.random.randint(1, len(workers)))
        parent = victims[0].parent()
        # The family holds neither the server nor whichever process has adopted an orphan.
        if self.random.random() < 0.25 and parent in self.server.family().values():
            self.templates_killed += 1
            self.workers_at_risk += len(parent.children(recursive=True))
            parent.kill()
            return
        for worker in victims:
            self.workers_killed += 1
            self.workers_at_risk += 1
            worker.kill()


def check(connection, number, operator):
    """The version that gave the right answer to request `number`, or None if its worker was killed."""
    rows = np.ones((Random(number).choice(ROW_COUNTS), 3))
    rows[:, 0], rows[:, 1] = number, np.arange(len(rows))
    oldest, request_id = operator.confirmed, f"soak-{number}"
    try:
        reply = connection.post(json.dumps(rows.tolist()).encode(), JSON, JSON, {"x-request-id": request_id})
        answer = reply.json()
    except Exception as error:
        raise SoakError(f"request {number}: no reply: {error!r}") from error
    version, allowed = reply.headers.get("x-model", "").removeprefix("model/"), operator.defaults[oldest:]
    if version in allowed:
        if reply.status == 200 and np.array_equal(np.float32(answer), rows @ WEIGHTS.T * float(version)):
            return version
        if reply.status == 500 and f"(request {request_id}): a worker ended" in answer["message"]:
            return None
    found = f"{reply.status} {reply.body[:500]!r} from {version!r}"
    raise SoakError(
        f"request {number}: expected its answer from version {' or '.join(allowed)}, found {found}"
    )


def rollouts(home, requests, deadline, seed):
    """It lasts for that many requests, and until every version has been rolled out."""
    numbers, stopping, began = itertools.count(), threading.Event(), time.monotonic()
    outcomes = []

    def client():
        try:
            with closing(Connection(server.url)) as connection:
                while not stopping.is_set() and (number := next(numbers)) < MOST_REQUESTS:
                    outcomes.append(check(connection, number, operator))
        finally:
            stopping.set()

    with deploy(home) as server, ThreadPoolExecutor(CONNECTIONS) as pool:
        operator = Operator(server, seed)
        clients = [pool.submit(client) for _ in range(CONNECTIONS)]
        try:
            while not stopping.is_set() and (len(outcomes) < requests or operator.confirmed < len(VERSIONS)):
                if time.monotonic() > deadline:
                    raise SoakError(f"out of time at request {len(outcomes)}")
                operator.roll_out()
            wait_until(server.ready_workers, "every worker to be ready")
        finally:
            stopping.set()
        for each in clients:
            each.result()
    right = Counter(outcomes)
    failed = right.pop(None, 0)
    click.echo(
        f"  seed {seed}, {time.monotonic() - began:.0f} s: {operator.confirmed} rollouts, with "
        f"{operator.workers_killed} workers and {operator.templates_killed} templates killed\n"
        f"  right: {', '.join(f'{count:,} from {version}' for version, count in sorted(right.items()))}\n"
        f"  failed with their worker: {failed}, of at most {operator.workers_at_risk}. No process was left"
    )
    # A batch is tried again, so only a request that a worker had alone fails with it.
    if failed > operator.workers_at_risk:
        raise SoakError(f"{failed} requests failed, for {operator.workers_at_risk} killed workers")
    if silent := set(VERSIONS) - set(right):
        raise SoakError(f"no answer came from version {', '.join(sorted(silent))}")
