"""One client over HTTP"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from benchmarks import servers
from benchmarks.client import Endpoint, latencies
from benchmarks.report import Report
from benchmarks.servers import ASGI, ASGI_FLOOR, FLOOR, OURS, PEERS, STOCK
from benchmarks.timing import Results, Runs
from benchmarks.workload import FORMATS

ROUNDS = {("JSON", 1): 201, ("JSON", 100): 25, ("JSON", 1000): 11, ("CSV", 1000): 7, ("NPY", 1000): 41}
TIMES_STOCK = {
    (OURS, "JSON", 1000): 5.5,
    (OURS, "CSV", 1000): 10,
    (OURS, "NPY", 1000): 1.6,
    (ASGI, "JSON", 1000): 9,
}
AHEAD_OF_PEERS = [(OURS, 1000), (ASGI, 1), (ASGI, 100), (ASGI, 1000)]
FLOORS = {STOCK: FLOOR, OURS: FLOOR, ASGI: ASGI_FLOOR}
SHOWN = (STOCK, FLOOR, OURS, ASGI_FLOOR, ASGI, *PEERS)


def run(report: Report) -> None:
    report.peers = PEERS
    found = report.repeat(lambda: _measure(report))
    report.table(
        "Medians. The reply is in the request's format. The ceiling is the same host's empty handler.",
        *("Format", "Rows", "Server", "ms", "Times faster than stock", "Times the empty handler", "Target"),
    )
    for (form, rows), runs in found.items():
        _add_rows(report, form, rows, runs)
    report.table("JSON, against the fastest peer.", "Server", "Rows", "Peer", "Times faster", "Target")
    for name, rows in AHEAD_OF_PEERS:
        runs = found["JSON", rows]
        peer = min(PEERS, key=runs.median)
        gain = runs.ratio(peer, name)
        report.row(name, rows, peer, gain, report.at_least(f"{name}, {rows} rows, against {peer}", gain, 1))


def _measure(report: Report) -> dict[tuple[str, int], Results]:
    with ExitStack() as stack:
        others = {name: servers.launch(name) for name in (*PEERS, ASGI, ASGI_FLOOR)}
        started = servers.start_all(stack, {OURS: _on_torchserve(report), **others})
        hosted = started.pop(OURS)
        everyone = hosted | {name: each.endpoint for name, each in started.items()}
        return {
            (form, rows): latencies(
                everyone if form == "JSON" else hosted,
                rows,
                FORMATS[form],
                FORMATS[form],
                report.rounds(rounds),
            )
            for (form, rows), rounds in ROUNDS.items()
        }


@contextmanager
def _on_torchserve(report: Report) -> Iterator[dict[str, Endpoint]]:
    with servers.torchserve() as server:
        floor = servers.add_floor(server)
        servers.warm_up(floor, report.rounds(3000))
        yield {STOCK: servers.add_stock(server), FLOOR: floor, OURS: servers.add_ours(server)}


def _add_rows(report: Report, form: str, rows: int, runs: Runs) -> None:
    times = {name: runs.median(name) * 1e3 for name in SHOWN if name in runs.medians()}
    for name, time in times.items():
        what, gain = f"{name}, {form}, {rows} rows", runs.ratio(STOCK, name)
        over_floor = runs.ratio(name, FLOORS[name]) if name in FLOORS else ""
        verdict = report.at_least(f"{what}, against stock", gain, TIMES_STOCK.get((name, form, rows)))
        report.row(form, rows, name, time, "" if name == STOCK else gain, over_floor, verdict)
    if form == "JSON":
        report.latencies[rows] = times
