"""The entry point of every process that the server starts: a worker or a template."""

import fcntl
import os
import signal
import socket
from contextlib import closing, suppress

from ...handler.common.forks import close_in_forks
from . import template
from .channel import BlockingChannel
from .logs import LogConfig
from .messages import Assignment


def main(logs: tuple[str, str, bool], *handles: int) -> None:
    """The loop goes round again in each process that is forked from a template."""
    LogConfig(*logs).start()
    sockets = [socket.socket(fileno=handle) for handle in handles]
    while sockets:
        for each in sockets:
            each.set_inheritable(False)
        lifeline, channel, side = sockets
        _end_with_server(lifeline)
        with suppress(ConnectionError), closing(BlockingChannel(channel.dup())) as orders:
            if isinstance(task := orders.receive()[0], Assignment):
                orders.close()
                return _work(task, channel, side)
            orders.send(template.prepare(task))
        channel.close()
        sockets = template.serve_forks(side)
    return None


def _work(assignment: Assignment, predictions: socket.socket, checks: socket.socket) -> None:
    from . import worker  # the server's own process imports this file, and must not import NumPy

    worker.main(assignment, predictions, checks)


def _end_with_server(lifeline: socket.socket) -> None:
    """Have Linux kill this process's group when the server closes its end, on which it never sends.

    That needs no Python code to run, so it also ends a prediction that holds the GIL.
    """
    close_in_forks(lifeline)
    if hasattr(fcntl, "F_SETSIG"):
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
    with suppress(BlockingIOError):  # it may have closed already
        lifeline.recv(1, socket.MSG_DONTWAIT)
        os._exit(1)
