"""One client over HTTP"""

from contextlib import ExitStack

from benchmarks import servers
from benchmarks.client import latencies
from benchmarks.report import Report
from benchmarks.servers import ASGI, ASGI_FLOOR, FLOOR, OURS, PEERS, STOCK
from benchmarks.timing import Results
from benchmarks.workload import FORMATS, JSON

ROUNDS = {("JSON", 1): 500, ("JSON", 100): 100, ("JSON", 1000): 41, ("CSV", 1000): 21, ("NPY", 1000): 101}
TIMES_STOCK = {
    (OURS, "JSON", 1000): 5.5,
    (OURS, "CSV", 1000): 10,
    (OURS, "NPY", 1000): 1.6,
    (ASGI, "JSON", 1000): 9,
}
AHEAD_OF_PEERS = [(OURS, 1000), (ASGI, 100), (ASGI, 1000)]
FLOORS = {STOCK: FLOOR, OURS: FLOOR, ASGI: ASGI_FLOOR}
SHOWN = (STOCK, FLOOR, OURS, ASGI_FLOOR, ASGI, *PEERS)


def run(report: Report) -> None:
    report.peers = PEERS
    with ExitStack() as stack:
        server = stack.enter_context(servers.torchserve())
        on_torchserve = {STOCK: servers.add_stock(server), FLOOR: servers.add_floor(server)}
        on_torchserve[OURS] = servers.add_ours(server)
        latencies(on_torchserve, 1, JSON, JSON, report.rounds(750))  # until Java has compiled its hot paths
        others = (ASGI, ASGI_FLOOR, *PEERS)
        everyone = on_torchserve | {
            name: stack.enter_context(servers.launch(name)).endpoint for name in others
        }
        report.table(
            "Medians. The reply is in the request's format. The ceiling is the same host's empty handler.",
            *("Format", "Rows", "Server", "ms", "Times faster than stock", "Times the empty handler"),
            "Target",
        )
        for (form, rows), rounds in ROUNDS.items():
            endpoints = everyone if form == "JSON" else on_torchserve
            results = latencies(endpoints, rows, FORMATS[form], FORMATS[form], report.rounds(rounds))
            _add_rows(report, form, rows, results)
    _compare_with_peers(report)


def _add_rows(report: Report, form: str, rows: int, results: Results) -> None:
    times = {name: results.median(name) * 1e3 for name in SHOWN if name in results.costs}
    for name, time in times.items():
        what, gain = f"{name}, {form}, {rows} rows", times[STOCK] / time
        over_floor = time / times[FLOORS[name]] if name in FLOORS else ""
        verdict = report.at_least(f"{what}, against stock", gain, TIMES_STOCK.get((name, form, rows)))
        report.row(form, rows, name, time, gain, over_floor, verdict)
    if form == "JSON":
        report.latencies[rows] = times


def _compare_with_peers(report: Report) -> None:
    report.table("JSON, against the fastest peer.", "Server", "Rows", "Peer", "Times faster", "Target")
    for name, rows in AHEAD_OF_PEERS:
        times = report.latencies[rows]
        peer = min(PEERS, key=times.__getitem__)
        gain = times[peer] / times[name]
        report.row(name, rows, peer, gain, report.at_least(f"{name}, {rows} rows, against {peer}", gain, 1))
