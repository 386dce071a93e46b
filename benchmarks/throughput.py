"""Many clients over HTTP"""

import selectors
from collections.abc import Callable
from contextlib import ExitStack

from benchmarks import servers
from benchmarks.client import TIMEOUT, Connection, Endpoint
from benchmarks.report import Report
from benchmarks.servers import OURS, STOCK
from benchmarks.timing import Contestant, take_turns
from benchmarks.workload import floats

CLIENTS, BATCH, DELAY_MS, TARGET = 32, 16, 2, 4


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
    total = CLIENTS * report.rounds(40)
    rows = floats(CLIENTS)[:, None]  # one each, so that a reply to the wrong client is caught
    with servers.torchserve() as server, ExitStack() as stack:
        merged = servers.add_ours(server, "merge_batches: true", batch_size=BATCH, max_batch_delay=DELAY_MS)
        endpoints = {STOCK: servers.add_stock(server), OURS: merged}
        crowds = {
            name: crowd(each, list(map(each.request, rows)), list(map(each.checker, rows)), total, stack)
            for name, each in endpoints.items()
        }
        results = take_turns(crowds, report.rounds(7))
    stock, ours = total / results.median(STOCK), total / results.median(OURS)
    caption = (
        f"Requests a second on TorchServe, from {CLIENTS} clients that send one row of JSON. "
        f"mimeserve merges batches of {BATCH}, with a delay of {DELAY_MS} ms."
    )
    report.table(caption, "Stock toolkit", "mimeserve", "Times faster", "Target")
    verdict = report.at_least("throughput", ours / stock, TARGET)
    report.row(stock, ours, ours / stock, verdict)
