"""A template: a process that imports libraries or reads a model, and then only forks copies of itself."""

import gc
import importlib
import os
import signal
import socket
import sys
from contextlib import closing, suppress
from multiprocessing.connection import wait
from pathlib import Path

import psutil

from ...handler.common.errors import log
from ...handler.common.forks import close_in_forks
from .channel import BlockingChannel
from .messages import ImportLibraries, ReadModel

# Importing pyarrow or polars starts these threads. They only tidy up, and nothing waits for them.
_HOUSEKEEPING_THREADS = ("jemalloc_bg_thd", "polars-ooc-clea")


def prepare(task: ImportLibraries | ReadModel) -> bool:
    """Do the work that the workers are to share, and say whether this process may now be forked."""
    process = psutil.Process()
    files = process.num_fds()
    try:
        is_useful = _import(task) if isinstance(task, ImportLibraries) else _read(task)
    except Exception:
        log.debug("mimeserve: a template failed, so the workers do its work", exc_info=True)
        return False
    # Forks would share an open file or connection. CUDA holds its devices open once it has been touched.
    return is_useful and process.num_fds() == files and not _has_other_threads()


def serve_forks(requests: socket.socket) -> list[socket.socket]:
    """Fork for each request. It returns the request's sockets in the child, and none once the server ends."""
    lifelines: dict[int, BlockingChannel] = {}
    woken, wake = socket.socketpair()
    wake.setblocking(False)
    for each in (requests, woken, wake):
        close_in_forks(each)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.set_wakeup_fd(wake.fileno())
    gc.freeze()  # a collection would write to every object, and so copy its page into each child
    while True:
        if woken in wait([requests, woken]):
            woken.recv(4096)
            _report_endings(lifelines)
            continue
        sockets = [socket.socket(fileno=each) for each in socket.recv_fds(requests, 1, 3)[1]]
        if not sockets:
            return []
        try:
            pid = os.fork()
        except OSError:  # the server learns of it when the sockets close
            pid = -1
        if pid == 0:
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            os.setsid()
            _reseed()
            return sockets
        if pid > 0:
            close_in_forks(lifeline := sockets.pop(0))
            lifelines[pid] = BlockingChannel(lifeline)
            with suppress(OSError):
                lifelines[pid].send(pid)
        for each in sockets:
            each.close()


def _import(task: ImportLibraries) -> bool:
    for name in (".worker", "...handler.loaders.ahead", "numpy.ma", *task.modules):
        importlib.import_module(name, __package__)
    if "torch" in task.modules:
        from ...handler.loaders import state_dict  # noqa: F401
        from ...handler.models.networks.module import start_torchscript

        start_torchscript()  # its tables take 8 MB
    return True


def _read(task: ReadModel) -> bool:
    from ...handler.loaders.ahead import read_ahead

    return read_ahead(task.assignment.folder(), task.assignment.threads)


def _has_other_threads() -> bool:
    """A child has none of them, and would wait for them or for their locks for ever."""
    os.waitpid(os.fork() or os._exit(0), 0)  # a library that allows for forks, as OpenBLAS does, ends its own
    names = [each.read_text().strip() for each in Path("/proc/self/task").glob("*/comm")]
    return sum(name not in _HOUSEKEEPING_THREADS for name in names) > 1


def _report_endings(lifelines: dict[int, BlockingChannel]) -> None:
    for pid in list(lifelines):
        ended, status = os.waitpid(pid, os.WNOHANG)
        if ended:
            with closing(lifelines.pop(pid)) as lifeline, suppress(OSError):
                lifeline.send(os.waitstatus_to_exitcode(status))


def _reseed() -> None:
    """Give this process random numbers of its own, as a fresh one has. Python does so for `random`."""
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()
    if torch := sys.modules.get("torch"):
        torch.default_generator.seed()
