"""Many clients over HTTP"""

import selectors
from collections.abc import Callable
from contextlib import ExitStack

from benchmarks import servers
from benchmarks.client import TIMEOUT, Connection, Endpoint
from benchmarks.report import Report
from benchmarks.servers import OURS, STOCK
from benchmarks.timing import Contestant, Results, take_turns
from benchmarks.workload import floats

CLIENTS, BATCH, DELAY_MS, TARGET = 32, 16, 2, 4
# Each client's requests in a round, so that both contestants' rounds last about half a second.
REQUESTS = {STOCK: 10, OURS: 40}


def crowd(
    endpoint: Endpoint,
    requests: list[bytes],
    checks: list[Callable[[bytes], None]],
    total: int,
    stack: ExitStack,
) -> Contestant:
    """Clients that send `total` requests between them, each as soon as its last was answered."""
    connections = [stack.enter_context(Connection(endpoint.port, 2**14)) for _ in requests]
    selector = stack.enter_context(selectors.DefaultSelector())
    for client, connection in enumerate(connections):
        connection.socket.setblocking(False)  # a timeout would cost a poll before each call
        selector.register(connection.socket, selectors.EVENT_READ, client)

    def load() -> list[tuple[int, bytes]]:
        replies: list[tuple[int, bytes]] = []
        for connection, request in zip(connections, requests, strict=True):
            connection.socket.sendall(request)
        while len(replies) < total:
            if not (ready := selector.select(TIMEOUT)):
                raise TimeoutError(f"{endpoint.path} stopped answering")
            for key, _ in ready:
                client = key.data
                if (body := connections[client].receive()) is not None:
                    replies.append((client, bytes(body)))
                    if len(replies) + CLIENTS <= total:
                        connections[client].socket.sendall(requests[client])
        return replies

    return Contestant(load, lambda replies: [checks[client](body) for client, body in replies])


def run(report: Report) -> None:
    (runs,) = report.repeat(lambda: {"one row": _measure(report)}).values()
    caption = (
        f"Requests a second on TorchServe, from {CLIENTS} clients that send one row of JSON. "
        f"mimeserve merges batches of {BATCH}, with a delay of {DELAY_MS} ms."
    )
    report.table(caption, "Stock toolkit", "mimeserve", "Times faster", "Target")
    gain = runs.ratio(STOCK, OURS)
    report.row(
        1 / runs.median(STOCK), 1 / runs.median(OURS), gain, report.at_least("throughput", gain, TARGET)
    )


def _measure(report: Report) -> Results:
    rows = floats(CLIENTS)[:, None]  # one each, so that a reply to the wrong client is caught
    with servers.torchserve() as server, ExitStack() as stack:
        merged = servers.add_ours(server, "merge_batches: true", batch_size=BATCH, max_batch_delay=DELAY_MS)
        crowds = {}
        for name, each in {STOCK: servers.add_stock(server), OURS: merged}.items():
            requests, checks = list(map(each.request, rows)), list(map(each.checker, rows))
            total = CLIENTS * report.rounds(REQUESTS[name])
            crowds[name] = crowd(each, requests, checks, total, stack)._replace(repeats=total)
        take_turns({OURS: crowds[OURS]}, report.rounds(4))  # until Java has compiled its hot paths
        return take_turns(crowds, report.rounds(5))
