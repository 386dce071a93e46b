"""How the server starts a worker, talks to it and ends it."""

import asyncio
import json
import os
import signal
import socket
import subprocess
import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from prometheus_client.multiprocess import mark_process_dead

from .channel import AsyncChannel
from .logs import LogConfig
from .messages import Assignment


class WorkerHandle(ABC):
    """The server's hold on one worker, which ends by itself when `channel` is closed."""

    channel: AsyncChannel
    pid: int
    is_replaceable = False
    _ended: "asyncio.Future[object] | None" = None

    async def start(self, assignment: Assignment) -> None:
        self.channel, predictions = await AsyncChannel.open()
        self._checks, checks = await AsyncChannel.open()
        self._one_check = asyncio.Lock()
        loop = asyncio.get_running_loop()
        ended = self._ended = loop.create_future()

        def run() -> None:
            status: object = "unknown"
            try:
                status = self._run(assignment, predictions, checks)
            except OSError as error:
                status = error
            finally:
                with suppress(RuntimeError):  # the event loop has closed
                    loop.call_soon_threadsafe(ended.set_result, status)

        threading.Thread(target=run, name="mimeserve-model", daemon=True).start()

    async def check(self, name: str) -> Any:
        async with self._one_check:
            self._checks.send(name)
            return (await self._checks.receive())[0]

    async def finish(self, seconds: float | None) -> object:
        """Give the worker that long to unload, kill it if it has not, and return its exit status."""
        if self._ended is None:
            return None
        self.channel.close()
        await asyncio.wait([self._ended], timeout=seconds)
        self._checks.close()
        while self.is_replaceable and not self._ended.done():
            self.kill()
            await asyncio.wait([self._ended], timeout=0.1)
        return self._ended.result() if self._ended.done() else None

    def kill(self) -> None:  # noqa: B027
        """End the worker at once, unless it is a thread, which Python cannot end."""

    @abstractmethod
    def _run(self, assignment: Assignment, predictions: socket.socket, checks: socket.socket) -> object:
        """Returns once the worker has ended."""


class ProcessHandle(WorkerHandle):
    """It uses `subprocess`: under `multiprocessing`, a model's own processes would spawn and not fork."""

    is_replaceable = True

    def __init__(self, variables: Mapping[str, str], logs: LogConfig, metrics_folder: str) -> None:
        self._variables, self._logs, self._metrics_folder, self.pid = variables, logs, metrics_folder, 0

    def kill(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            if self.pid:
                os.killpg(self.pid, signal.SIGKILL)  # the group includes what the model started

    def _run(self, assignment: Assignment, predictions: socket.socket, checks: socket.socket) -> object:
        handles = (predictions.fileno(), checks.fileno())
        paths, variables = sys.path, {**self._variables, "PYTHONUNBUFFERED": "1"}
        if assignment.packages:
            paths = [assignment.packages, *paths]
        if assignment.devices is not None:
            variables["CUDA_VISIBLE_DEVICES"] = assignment.devices
        arguments = f"{json.dumps(assignment, default=str)!r}, {tuple(self._logs)}, *{handles}"
        code = f"import sys; sys.path[:] = {paths!r}; from {__package__}.worker import main"
        with predictions, checks:
            process = subprocess.Popen(
                [sys.executable, "-c", f"{code}; main({arguments})"],
                env=variables,
                stdin=subprocess.DEVNULL,
                pass_fds=handles,
                start_new_session=True,  # Ctrl-C is for the server
            )
            self.pid = process.pid
            status = process.wait()
            self.kill()
            for end in (predictions, checks):  # a process that the model forked may still hold them open
                with suppress(OSError):
                    end.shutdown(socket.SHUT_RDWR)
        mark_process_dead(self.pid, self._metrics_folder)  # type: ignore[no-untyped-call]
        return status


class ThreadHandle(WorkerHandle):
    def __init__(self) -> None:
        self.pid = os.getpid()

    def _run(self, assignment: Assignment, predictions: socket.socket, checks: socket.socket) -> object:
        from .worker import Worker

        worker = Worker(assignment, predictions, checks)
        threading.Thread(target=worker.answer_checks, name="mimeserve-checks", daemon=True).start()
        worker.run()
        return 0


NewWorker = Callable[[], WorkerHandle]
