"""The processes that hold the model."""

import signal
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import cycle
from typing import Any, TypeVar

from ..handler.config.environment import Environment
from ..machine.processors import threads_each
from ..machine.threads import use_threads
from ..processes import ModelProcess, ProcessEndedError
from .files import BatchError
from .scorer import Needs, Scorer, Task

_T = TypeVar("_T")


class Workers:
    """Batches go round robin, one to a worker at a time, which keeps their order and bounds the memory."""

    def __init__(self, count: int, threads: int | None, load: Callable[[], Scorer]) -> None:
        threads = threads_each(count, threads, Environment.read().variables)
        self._count, self._load = count, partial(_load, load, threads)
        self._processes: list[ModelProcess] = []

    def start(self) -> Needs:
        for _ in range(self._count):
            self._processes.append(ModelProcess(self._load, BatchError))
            self._processes[-1].send(Scorer.needs)
        needs: list[Needs] = [_receive(process, "loading the model") for process in self._processes]
        return needs[0]

    def map(self, method: Callable[[Scorer, Task], _T], tasks: Iterable[Task]) -> Iterator[_T]:
        waiting: deque[tuple[ModelProcess, str]] = deque()
        for task, process in zip(tasks, cycle(self._processes)):
            done = [_receive(*waiting.popleft())] if len(waiting) == self._count else []
            process.send(method, task)
            waiting.append((process, f"scoring {task.batch.place()}"))
            yield from done
        while waiting:
            yield _receive(*waiting.popleft())

    def finish(self) -> None:
        for process in self._processes:
            process.release()
        for process in self._processes:
            process.end(2)

    def kill(self) -> None:
        for process in self._processes:
            process.end(0)


def _receive(process: ModelProcess, activity: str) -> Any:
    try:
        return process.receive()
    except ProcessEndedError as end:
        hint = ". If memory ran out, lower --chunk-rows or --workers" if end.status == -signal.SIGKILL else ""
        raise BatchError(f"a worker ended ({end}) while {activity}{hint}") from end


def _load(load: Callable[[], Scorer], threads: int) -> Scorer:
    use_threads(threads)
    return load()
