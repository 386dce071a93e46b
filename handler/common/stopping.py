"""Stopping: Ctrl-C, how long a server goes on, and how it learns that TorchServe's workers are idle."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from pathlib import Path
from typing import BinaryIO

# SageMaker kills a container 30 seconds after SIGTERM, and ending the processes takes a few seconds.
GRACE_SECONDS = 25

_is_servers_worker = False


def serve_through_interrupts() -> None:
    """A server stops its workers itself, so in one of them a `KeyboardInterrupt` fails only its request."""
    global _is_servers_worker
    _is_servers_worker = True


def pass_on_ctrl_c(error: BaseException) -> None:
    """Raise `error` again if it is a real Ctrl-C, which reaches only the main thread."""
    is_main_thread = threading.current_thread() is threading.main_thread()
    if isinstance(error, KeyboardInterrupt) and is_main_thread and not _is_servers_worker:
        raise error


def exit_despite_threads(status: int) -> None:
    """End the process now if a thread would keep it alive.

    TorchServe kills its workers, so handlers leave threads running, as its own `MicroBatching` does.
    """
    if sum(not thread.daemon for thread in threading.enumerate()) > 1:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)


def busy(path: str) -> AbstractContextManager[None]:
    """Hold a shared lock on this file while answering, so that `serve` can tell when workers are idle."""
    return _locked(_opened(path)) if path else nullcontext()


def is_any_busy(path: Path) -> bool:
    import fcntl

    with path.open("ab") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


@cache
def _opened(path: str) -> BinaryIO:
    return Path(path).open("ab")


@contextmanager
def _locked(file: BinaryIO) -> Iterator[None]:
    import fcntl  # Windows has none, and a worker may run there

    fcntl.flock(file, fcntl.LOCK_SH)
    try:
        yield
    finally:
        fcntl.flock(file, fcntl.LOCK_UN)
