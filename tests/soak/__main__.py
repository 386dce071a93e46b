"""`make soak`: many mixed requests to each server, with every answer, process and megabyte watched."""

import tempfile
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import click
import psutil

from mimeserve.archives.packaging import package
from tests.soak.client import SoakError, await_service, send
from tests.soak.rollouts import rollouts
from tests.soak.traffic import MOST_REQUESTS
from tests.support.models import linear, make_folder
from tests.support.servers import AsgiServer, Server

CONFIG = {"batchSize": 8, "maxBatchDelay": 2, "handler": {"merge_batches": True}}
ROUNDS, WARM_UP_ROUNDS = 10, 2
MOST_GROWTH = 0.05
AFTER_KILL = 1000
# Left to itself, Java takes more heap as it pleases, which would look like a leak.
FIXED_HEAP = "-Xms256m -Xmx256m -XX:+AlwaysPreTouch"


# Each server has one worker, so that service after the kill can only come from its replacement.
@contextmanager
def torchserve(archive):
    with Server({"model": archive}, properties={"vmargs": FIXED_HEAP}) as server:

        def processes():
            (model,) = server.manage("GET", "/models/model")
            assert model["batchSize"] == CONFIG["batchSize"]
            (java,) = psutil.Process(server.process.pid).children()
            return {"Java": java, "worker": only_child(java)}

        yield server.endpoint("model").url, processes


@contextmanager
def asgi(archive):
    with AsgiServer(archive, "--workers", 1) as server:

        def processes():
            # The worker is forked from its templates, so it is the youngest.
            parent = psutil.Process(server.process.pid)
            family = sorted(parent.children(recursive=True), key=lambda each: (each.create_time(), each.pid))
            templates = {f"template {number}": each for number, each in enumerate(family[:-1], 1)}
            return {"supervisor": parent, **templates, "worker": family[-1]}

        yield server.endpoint().url, processes


SERVERS = {"torchserve": torchserve, "asgi": asgi}
PARTS = [*SERVERS, "rollouts"]


def only_child(parent):
    children = parent.children()
    if len(children) != 1:
        raise SoakError(f"expected one worker, found {len(children)}")
    return children[0]


def soak(url, processes, count, deadline):
    """Send `count` requests. Returns each process's resident megabytes after each round."""
    watched, statuses, began = processes(), Counter(), time.monotonic()
    memory = {name: [] for name in watched}
    for done in range(ROUNDS):
        statuses += send(url, range(count * done // ROUNDS, count * (done + 1) // ROUNDS), deadline)
        if processes() != watched:
            raise SoakError("a worker was restarted")
        for name, process in watched.items():
            memory[name].append(process.memory_info().rss / 1e6)
        sizes = ", ".join(f"{name} {sizes[-1]:.1f} MB" for name, sizes in memory.items())
        click.echo(f"  {statuses.total():>9,} right in {time.monotonic() - began:3.0f} s: {sizes}")
    click.echo("  statuses: " + ", ".join(f"{n:,} of {status}" for status, n in sorted(statuses.items())))
    return memory


def kill_worker(url, processes, numbers, deadline):
    worker, began = processes()["worker"], time.monotonic()
    worker.kill()
    await_service(url, numbers[0], min(deadline, began + 120))
    seconds, replacement = time.monotonic() - began, processes()["worker"]
    if replacement == worker:
        raise SoakError(f"worker {worker.pid} was killed, but not replaced")
    right = send(url, numbers[1:], deadline).total()
    click.echo(
        f"  killed worker {worker.pid}: worker {replacement.pid} answered after {seconds:.1f} s, "
        f"and the next {right:,} answers were right"
    )


def judge(memory):
    growths = {}
    for name, sizes in memory.items():
        warm, peak = sizes[WARM_UP_ROUNDS - 1], max(sizes[WARM_UP_ROUNDS:])
        growths[name] = peak / warm - 1
        click.echo(
            f"  {name}: {warm:.1f} MB after warm-up, then at most {peak:.1f} MB ({growths[name]:+.1%})"
        )
    if grown := [name for name, growth in growths.items() if growth >= MOST_GROWTH]:
        raise SoakError(f"resident memory grew by {MOST_GROWTH:.0%} or more: {', '.join(grown)}")


def steady_load(server, home, requests, deadline):
    package(make_folder(home / "model", linear(), config=CONFIG), archive := home / "model.mar")
    with server(archive) as (url, processes):
        memory = soak(url, processes, requests, deadline)
        kill_worker(url, processes, range(requests, requests + 1 + AFTER_KILL), deadline)
        judge(memory)


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option("--requests", type=click.IntRange(ROUNDS, MOST_REQUESTS), default=100_000, help="Per part.")
@click.option("--minutes", type=click.IntRange(1), default=15, help="A part that takes longer fails.")
@click.option("--seed", default=0, help="Chooses what `rollouts` kills, and how it scales.")
@click.argument("parts", type=click.Choice(PARTS), nargs=-1)
def main(requests, minutes, seed, parts):
    failures = []
    for name in parts or PARTS:
        click.echo(name)
        deadline = time.monotonic() + 60 * minutes
        with tempfile.TemporaryDirectory() as folder:
            try:
                if name in SERVERS:
                    steady_load(SERVERS[name], Path(folder), requests, deadline)
                else:
                    rollouts(Path(folder), requests, deadline, seed)
            except SoakError as error:
                failures.append(f"{name}: {error}")
    if failures:
        raise click.ClickException("\n".join(failures))
    click.echo("passed")


if __name__ == "__main__":
    main()
