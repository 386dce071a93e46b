"""The processes that hold the model."""

import multiprocessing
import os
import signal
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import cycle
from multiprocessing.connection import Connection
from typing import Any, TypeVar

import psutil

from ..handler.errors import LoadError, hide_load_errors
from .files import BatchError
from .scorer import Needs, Scorer, Task

_T = TypeVar("_T")
# They guard a server from strangers. Here they would only refuse our own pieces.
_LIFTED_LIMITS = ("BODY_BYTES", "DECOMPRESSED_BYTES", "ELEMENTS", "REPLY_BYTES")


class Workers:
    """Each has one piece at most, and they take turns, which keeps the order and bounds the memory."""

    def __init__(self, count: int, load: Callable[[], Scorer]) -> None:
        self._count, self._load = count, load
        self._processes: dict[Connection, multiprocessing.process.BaseProcess] = {}

    def start(self) -> Needs:
        context = multiprocessing.get_context("spawn")  # neither CUDA nor OpenMP survives a fork
        for _ in range(self._count):
            ours, theirs = context.Pipe()
            process = context.Process(target=_work, args=(theirs, self._load, self._count))
            process.start()
            self._processes[ours] = process
            theirs.close()
        needs: list[Needs] = [self._receive(pipe, "loading the model") for pipe in self._processes]
        return needs[0]

    def map(self, method: Callable[[Scorer, Task], _T], tasks: Iterable[Task]) -> Iterator[_T]:
        waiting: deque[tuple[Connection, str]] = deque()
        for task, pipe in zip(tasks, cycle(self._processes)):
            done = [self._receive(*waiting.popleft())] if len(waiting) == self._count else []
            with suppress(ConnectionError):  # its end is reported with its result
                pipe.send((method, task))
            piece = task.piece
            waiting.append(
                (pipe, f"scoring {piece.file}, {piece.unit}s {piece.numbers[0]} to {piece.numbers[-1]}")
            )
            yield from done
        while waiting:
            yield self._receive(*waiting.popleft())

    def _receive(self, pipe: Connection, activity: str) -> Any:
        process = self._processes[pipe]
        with suppress(EOFError, OSError):
            while not pipe.poll(1):  # a process that it forked may keep its pipe open
                if not process.is_alive():
                    raise EOFError
            if isinstance(result := pipe.recv(), (BatchError, LoadError)):
                raise result
            return result
        process.join(5)
        status = process.exitcode or 0
        cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        hint = ". If memory ran out, lower --chunk-rows or --workers" if status == -signal.SIGKILL else ""
        raise BatchError(f"a worker ended ({cause}) while {activity}{hint}")

    def finish(self) -> None:
        """Let the workers end by themselves, so that their exit handlers run."""
        for pipe in self._processes:
            pipe.close()
        for process in self._processes.values():
            process.join(2)

    def kill(self) -> None:
        for process in self._processes.values():
            if process.is_alive():
                with suppress(psutil.Error):
                    for child in psutil.Process(process.pid).children(recursive=True):
                        child.kill()
                process.kill()
            process.join()


def _work(pipe: Connection, load: Callable[[], Scorer], count: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the command ends its workers itself
    os.environ.update({f"MIMESERVE_MAX_{name}": str(2**40) for name in _LIFTED_LIMITS})
    os.environ.pop("SAGEMAKER_BATCH", None)
    if count > 1:
        os.environ.setdefault("OMP_NUM_THREADS", str(max((os.cpu_count() or 1) // count, 1)))
    hide_load_errors()
    with suppress(EOFError, ConnectionError):  # the command has ended
        try:
            scorer = load()
            pipe.send(scorer.needs())
            while True:
                method, task = pipe.recv()
                pipe.send(method(scorer, task))
        except (BatchError, LoadError) as error:
            pipe.send(error)
            pipe.recv()
