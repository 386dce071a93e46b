"""How the server starts a worker, talks to it and ends it."""

import asyncio
import os
import socket
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any

from prometheus_client.multiprocess import mark_process_dead

from .channel import AsyncChannel, socket_pair
from .launcher import Launcher
from .messages import Assignment
from .processes import Process, in_thread


class WorkerHandle(ABC):
    """The server's hold on one worker at a time, which ends by itself when `channel` is closed."""

    channel: AsyncChannel
    pid = 0
    is_replaceable = False
    _ended: "asyncio.Future[object] | None" = None
    _checks: AsyncChannel | None = None

    @property
    def threads(self) -> int:
        """How many the worker is to compute on, or 0 if that is not for the server to say."""
        return 0

    @property
    def has_gpu(self) -> bool:
        return False

    async def start(self, assignment: Assignment) -> None:
        self._ended, self._checks, self._one_check = None, None, asyncio.Lock()
        self._checks = await AsyncChannel.over(await self._launch(assignment))

    async def check(self, name: str) -> Any:
        checks = self._checks
        assert checks is not None
        async with self._one_check:
            checks.send(name)
            return (await checks.receive())[0]

    async def finish(self, seconds: float | None) -> object:
        """Give the worker that long to unload, kill it if it has not, and return its exit status."""
        if self._ended is None:
            return None
        self.channel.close()
        await asyncio.wait([self._ended], timeout=seconds)
        if self._checks:
            self._checks.close()
        await self._end()
        return self._ended.result() if self._ended.done() else None

    def kill(self) -> None:  # noqa: B027
        """End the worker at once, unless it is a thread, which Python cannot end."""

    async def release(self) -> None:  # noqa: B027
        """No other worker will follow this one."""

    async def _end(self) -> None:  # noqa: B027
        """Like `kill`, and it waits."""

    @abstractmethod
    async def _launch(self, assignment: Assignment) -> socket.socket:
        """Sets `channel`, `pid` and `_ended`, and returns the socket for health checks."""


class ProcessHandle(WorkerHandle):
    is_replaceable = True
    _process: Process | None = None

    def __init__(self, launcher: Launcher, metrics_folder: str) -> None:
        self._launcher, self._lease, self._metrics_folder = launcher, launcher.lease(), metrics_folder

    @property
    def threads(self) -> int:
        return self._launcher.threads

    @property
    def has_gpu(self) -> bool:
        return bool(self._lease.devices)

    def kill(self) -> None:
        if self._process:
            self._process.kill()
        elif self._lease.awaited:  # the worker is not there yet, because its template hangs
            self._lease.awaited.kill()

    async def release(self) -> None:
        await self._launcher.release(self._lease)

    async def _end(self) -> None:
        assert self._process is not None
        await self._process.end()
        mark_process_dead(self._process.pid, self._metrics_folder)  # type: ignore[no-untyped-call]

    async def _launch(self, assignment: Assignment) -> socket.socket:
        self.pid, self._process = 0, None
        process = self._process = await self._launcher.start(self._lease, assignment)
        self.pid, self.channel, self._ended = process.pid, process.channel, process.ended
        return process.side


class ThreadHandle(WorkerHandle):
    async def _launch(self, assignment: Assignment) -> socket.socket:
        (ours, predictions), (side, checks) = socket_pair(), socket_pair()
        self.pid, self.channel = os.getpid(), await AsyncChannel.over(ours)
        self._ended = in_thread(partial(_work, assignment, predictions, checks))
        return side


def _work(assignment: Assignment, predictions: socket.socket, checks: socket.socket) -> int:
    from .worker import Worker

    worker = Worker(assignment, predictions, checks)
    threading.Thread(target=worker.answer_checks, name="mimeserve-checks", daemon=True).start()
    worker.run()
    return 0


NewWorker = Callable[[], WorkerHandle]
