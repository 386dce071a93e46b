"""A model in a process of its own, for the commands that cannot load it in theirs.

`ProcessPoolExecutor` does not serve. It waits for ever if a worker is killed while it sends a result, or
dies while a process that it forked lives on, and its workers outlive a parent that is killed.
"""

import multiprocessing
import signal
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

import psutil

from .handler.common.errors import LoadError, unlogged_load


class ProcessEndedError(Exception):
    def __init__(self, status: int) -> None:
        super().__init__(signal.strsignal(-status) if status < 0 else f"exit status {status}")
        self.status = status


class ModelProcess:
    """Calls `load` once, and then each function that it is sent, with the loaded object as first argument."""

    def __init__(self, load: Callable[[], object], *expected: type[Exception]) -> None:
        """A `LoadError` or an `expected` error is raised again by `receive`. Any other ends the process."""
        context = multiprocessing.get_context("spawn")  # neither CUDA nor OpenMP survives a fork
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_work, args=(theirs, load, (LoadError, *expected)))
        self._process.start()
        theirs.close()

    def send(self, function: Callable[..., object], *arguments: object) -> None:
        with suppress(ConnectionError):  # `receive` reports its end
            self._pipe.send((function, arguments))

    def receive(self) -> Any:
        try:
            while not self._pipe.poll(1):  # a process that it forked may keep its pipe open
                if not self._process.is_alive():
                    raise EOFError
            result = self._pipe.recv()
        except (EOFError, OSError):
            self._process.join(5)
            raise ProcessEndedError(self._process.exitcode or 0) from None
        if isinstance(result, Exception):
            raise result
        return result

    def release(self) -> None:
        """Let it end by itself, so that its exit handlers run."""
        self._pipe.close()

    def end(self, seconds: float) -> None:
        """Wait that long, and then kill it with whatever it started."""
        self._process.join(seconds)
        if self._process.is_alive():
            with suppress(psutil.Error):
                for child in psutil.Process(self._process.pid).children(recursive=True):
                    child.kill()
            self._process.kill()
        self._process.join()


def _work(pipe: Connection, load: Callable[[], object], expected: tuple[type[Exception], ...]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the command ends this process itself
    with suppress(EOFError, ConnectionError):  # the command has ended
        try:
            with unlogged_load():
                held = load()
            while True:
                function, arguments = pipe.recv()
                pipe.send(function(held, *arguments))
        except expected as error:
            pipe.send(error)
            pipe.recv()
