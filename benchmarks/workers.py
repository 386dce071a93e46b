"""Many workers and models"""

import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import psutil
import torch

from benchmarks import workload
from benchmarks.client import Connection
from benchmarks.report import Report
from benchmarks.servers import ASGI
from benchmarks.stores import MLSERVER, STOCK, Exchange, Served, await_answer, serving
from benchmarks.timing import play

CLIENTS, ROWS = 8, 128
CORES = len(psutil.Process().cpu_affinity())
# Each server deals requests to its idle workers in turn. TorchScript optimises a model in its first calls.
CALLS_PER_WORKER = 5


class Sizes(NamedTuple):
    models: int
    workers: int
    large_megabytes: int
    kills: int
    rounds: int
    round_seconds: float


FULL, QUICK = Sizes(30, 4, 400, 3, 5, 1), Sizes(3, 2, 20, 1, 1, 0.2)


class Figures(NamedTuple):
    """One server's. Memory is in megabytes."""

    one: float
    further_worker: float
    further_model: float
    many: float
    many_seconds: float
    large: float
    large_copies: float
    large_copies_beyond_small: float
    replacement_seconds: float
    untuned_rate: float
    tuned_rate: float
    share_of_tuned: float


def run(report: Report) -> None:
    sizes, report.peers = QUICK if report.quick else FULL, (MLSERVER,)
    found = {name: _measure(name, sizes) for name in (STOCK, MLSERVER, ASGI)}
    caption = (
        "Memory is the PSS of all a server's processes, once each worker has answered. MLServer keeps every "
        "model in each of its workers, and the others give each model workers of its own."
    )
    report.table(caption, "Figure", *found, "mimeserve / stock", "Target")

    def row(
        what: str,
        field: str,
        most: float | None = None,
        least: float | None = None,
        share: float | None = None,
    ) -> None:
        values = {name: getattr(figures, field) for name, figures in found.items()}
        ours, ratio = values[ASGI], values[ASGI] / values[STOCK]
        of_stock = report.at_most(f"{what}, against stock", ratio, share).replace(":", " of stock's:")
        verdict = report.at_most(what, ours, most) or report.at_least(what, ours, least) or of_stock
        report.row(what, *values.values(), ratio, verdict)

    many, large = (
        f"{sizes.models} small models",
        f"{sizes.workers} workers of a {sizes.large_megabytes} MB model",
    )
    row("One small model with one worker, MB", "one")
    row("Each further worker, MB", "further_worker", most=40)
    row("Each further model, MB", "further_model", most=40)
    row(f"{many}, MB", "many", share=0.25)
    row(f"{many}, seconds until all have answered", "many_seconds", share=0.25)
    row(f"{large}, MB", "large")
    row(f"{large}, times its size", "large_copies", most=1.5)
    row(f"{large}, times its size, beyond a small model's", "large_copies_beyond_small", most=1.5)
    row("Seconds from killing the only worker to the next answer", "replacement_seconds", share=0.2)
    row("A worker for each core, untuned, requests a second", "untuned_rate")
    row("A worker for each core, one thread each, requests a second", "tuned_rate")
    row("Untuned rate over tuned rate", "share_of_tuned", least=0.9)


def _measure(name: str, sizes: Sizes) -> Figures:
    began, small = time.monotonic(), workload.model()
    with serving(name, small) as served:  # first, so that the timed start reads no library from disk
        one = _megabytes_in_use(served, 1)
        replacement = statistics.median(_seconds_to_replace(served) for _ in range(sizes.kills))
    with serving(name, small, models=sizes.models) as served:
        many, many_seconds = _megabytes_in_use(served, 1), served.seconds
    with serving(name, small, workers=sizes.workers) as served:
        several = _megabytes_in_use(served, sizes.workers)
    net = _layers(24, width=round((sizes.large_megabytes * 1e6 / 24 / 4) ** 0.5))
    size = sum(weights.nbytes for weights in net.parameters()) / 1e6
    with serving(name, net, workers=sizes.workers) as served:
        large = _megabytes_in_use(served, sizes.workers)
    net = _layers(12, width=256)
    with (
        serving(name, net, workers=CORES, rows=ROWS) as untuned,
        serving(name, net, workers=CORES, rows=ROWS, threads=1) as tuned,
    ):
        _use(untuned, CORES)
        _use(tuned, CORES)
        both = {"untuned": untuned.exchanges[0], "tuned": tuned.exchanges[0]}
        rates = play(lambda each: _rate(both[each], sizes.round_seconds), both, sizes.rounds, warm_up=1)
    figures = Figures(
        one=one,
        further_worker=(several - one) / (sizes.workers - 1),
        further_model=(many - one) / (sizes.models - 1),
        many=many,
        many_seconds=many_seconds,
        large=large,
        large_copies=large / size,
        large_copies_beyond_small=(large - several) / size,
        replacement_seconds=replacement,
        untuned_rate=rates.median("untuned"),
        tuned_rate=rates.median("tuned"),
        share_of_tuned=rates.ratio("untuned", "tuned"),
    )
    print(f"({name} took {time.monotonic() - began:.0f} s: {figures})", file=sys.stderr)
    return figures


def _layers(count: int, width: int) -> torch.nn.Sequential:
    torch.manual_seed(0)
    return torch.nn.Sequential(*(torch.nn.Linear(width, width) for _ in range(count))).eval()


def _megabytes_in_use(served: Served, workers: int) -> float:
    _use(served, workers)
    return served.megabytes()


def _use(served: Served, workers: int) -> None:
    """Has each worker answer, and checks the answers."""
    for endpoint, request, check in served.exchanges:
        with Connection(endpoint.port) as connection:
            for _ in range(workers * CALLS_PER_WORKER):
                check(connection.exchange(request))


def _seconds_to_replace(served: Served) -> float:
    (pid,) = served.worker_pids()
    (worker,) = (each for each in served.root.children(recursive=True) if each.pid == pid)
    start = time.perf_counter()
    worker.kill()
    await_answer(served.exchanges[0])
    seconds = time.perf_counter() - start
    if pid in served.worker_pids():
        sys.exit(f"{served.name} answered without replacing worker {pid}")
    _use(served, 1)
    return seconds


def _rate(exchange: Exchange, seconds: float) -> float:
    """Requests a second, from clients that each send the next as soon as the last was answered."""
    start = time.perf_counter()

    def client(_: int) -> list[bytes]:
        replies: list[bytes] = []
        with Connection(exchange.endpoint.port) as connection:
            while not replies or time.perf_counter() < start + seconds:
                replies.append(bytes(connection.exchange(exchange.request)))
        return replies

    with ThreadPoolExecutor(CLIENTS) as pool:
        replies = [body for share in pool.map(client, range(CLIENTS)) for body in share]
    elapsed = time.perf_counter() - start
    for body in replies:
        exchange.check(body)
    return len(replies) / elapsed
