"""One client over HTTP"""

from contextlib import ExitStack

from benchmarks import servers
from benchmarks.client import latencies
from benchmarks.report import Report
from benchmarks.servers import ASGI, FLOOR, OURS, PEERS, STOCK
from benchmarks.workload import FORMATS, JSON

ROUNDS = {("JSON", 1): 600, ("JSON", 100): 100, ("JSON", 1000): 61, ("CSV", 1000): 21, ("NPY", 1000): 101}
TIMES_STOCK = {
    (OURS, "JSON", 1): 1.15,
    (OURS, "JSON", 1000): 5.5,
    (OURS, "CSV", 1000): 10,
    (OURS, "NPY", 1000): 1.6,
    (ASGI, "JSON", 1000): 9,
}
AHEAD_OF_PEERS = [(OURS, 1000), (ASGI, 1), (ASGI, 100), (ASGI, 1000)]


def run(report: Report) -> None:
    with ExitStack() as stack:
        server = stack.enter_context(servers.torchserve())
        on_torchserve = {
            STOCK: servers.add_stock(server),
            FLOOR: servers.add_floor(server),
            OURS: servers.add_ours(server),
        }
        latencies(on_torchserve, 1, JSON, JSON, report.rounds(1000))  # until Java has compiled its hot paths
        everyone = on_torchserve | {
            name: stack.enter_context(servers.launch(name)).endpoint for name in (ASGI, *PEERS)
        }
        columns = ("Format", "Rows", "Server", "ms", "Times faster than stock", "Times the floor", "Target")
        report.table(
            "Medians. The reply is in the request's format. The floor is the empty handler.", *columns
        )
        for (form, rows), rounds in ROUNDS.items():
            endpoints = everyone if form == "JSON" else on_torchserve
            times = latencies(endpoints, rows, FORMATS[form], FORMATS[form], report.rounds(rounds))
            for name, time in times.items():
                gain, target = times[STOCK] / time, TIMES_STOCK.get((name, form, rows))
                verdict = report.at_least(f"{name}, {form}, {rows} rows, against stock", gain, target)
                report.row(form, rows, name, time, gain, time / times[FLOOR], verdict)
            if form == "JSON":
                report.latencies[rows] = times
    _compare_with_peers(report)


def _compare_with_peers(report: Report) -> None:
    report.table("JSON, against the fastest peer.", "Server", "Rows", "Peer", "Times faster", "Target")
    for name, rows in AHEAD_OF_PEERS:
        times = report.latencies[rows]
        peer = min(PEERS, key=times.__getitem__)
        gain = times[peer] / times[name]
        report.row(name, rows, peer, gain, report.at_least(f"{name}, {rows} rows, against {peer}", gain, 1))
