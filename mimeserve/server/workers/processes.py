"""The server's hold on a process, which is either started afresh or forked from a template."""

import asyncio
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple

from .channel import AsyncChannel, socket_pair
from .logs import LogConfig

_SPARE_FILES, _REPORT_SECONDS = 16, 3


class Command(NamedTuple):
    """How to start a fresh Python. Under `multiprocessing`, a model's own processes would spawn, not fork."""

    variables: Mapping[str, str]
    logs: LogConfig
    paths: Sequence[str] = ()
    """They come before the server's own import paths."""

    def run(self, handles: list[int]) -> "subprocess.Popen[bytes]":
        code = f"import sys; sys.path[:] = {[*self.paths, *sys.path]!r}; from {__package__}.child import main"
        return subprocess.Popen(
            [sys.executable, "-c", f"{code}; main({tuple(self.logs)}, *{handles})"],
            env={**self.variables, "PYTHONUNBUFFERED": "1"},
            stdin=subprocess.DEVNULL,
            pass_fds=handles,
            start_new_session=True,  # Ctrl-C is for the server
        )


class SpareFiles:
    """File descriptors that are kept from clients, so that a worker can start when all others are in use."""

    def __init__(self) -> None:
        self._files: list[socket.socket] = []

    @contextmanager
    def freed(self) -> Iterator[None]:
        self.close()
        try:
            yield
        finally:
            with suppress(OSError):
                while len(self._files) < _SPARE_FILES:
                    self._files.append(socket.socket(socket.AF_UNIX))

    def close(self) -> None:
        while self._files:
            self._files.pop().close()


class Process:
    """It has three sockets: a lifeline whose closing kills it, its channel, and one for checks or forks."""

    def __init__(
        self, pid: int, ended: "asyncio.Future[object]", channel: AsyncChannel, side: socket.socket
    ) -> None:
        self.pid, self.channel, self.side = pid, channel, side
        self.ended = ended
        """Its result is the exit status."""
        self._template: Process | None = None
        ended.add_done_callback(self._clean_up)

    @classmethod
    async def start(cls, origin: "Command | Process", task: object, spare: SpareFiles) -> "Process":
        """Raises `OSError`, or `EOFError` if the template has ended or cannot fork."""
        with ExitStack() as undo:
            with spare.freed(), ExitStack() as handed_over:
                ours, handles = [], []
                for _ in range(3):
                    our_end, their_end = socket_pair()
                    ours.append(undo.enter_context(our_end))
                    handles.append(handed_over.enter_context(their_end).fileno())
                if isinstance(origin, Command):
                    started = origin.run(handles)
                    pid, ended = started.pid, in_thread(started.wait)
                else:
                    socket.send_fds(origin.side, [b"f"], handles)
            undo.callback((lifeline := await AsyncChannel.over(ours[0])).close)
            undo.callback((channel := await AsyncChannel.over(ours[1])).close)
            if not isinstance(origin, Command):
                pid, ended = (await lifeline.receive())[0], asyncio.create_task(_reported_status(lifeline))
            undo.pop_all()
        ended.add_done_callback(lambda _: lifeline.close())
        channel.send(task)
        process = cls(pid, ended, channel, ours[2])
        process._template = None if isinstance(origin, Command) else origin
        return process

    def kill(self) -> None:
        if not self.ended.done():
            self._kill_group()

    async def end(self) -> None:
        deadline = time.monotonic() + _REPORT_SECONDS
        while not self.ended.done():
            self.kill()
            if self._template and time.monotonic() > deadline:  # it hangs, and so does not report the end
                self._template.kill()
            await asyncio.wait([self.ended], timeout=0.1)

    def _kill_group(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)  # the group includes what the model started

    def _clean_up(self, _: object) -> None:
        self._kill_group()
        self.channel.hang_up()


async def _reported_status(lifeline: AsyncChannel) -> object:
    """The template reports it. A process outlives its template, and then only the socket's end tells."""
    with suppress(EOFError):
        return (await lifeline.receive())[0]
    return "unknown"


def in_thread(function: Callable[[], object]) -> "asyncio.Future[object]":
    """Like `asyncio.to_thread`, for a function that runs for as long as a worker lives."""
    loop = asyncio.get_running_loop()
    ended = loop.create_future()

    def run() -> None:
        result: object = "unknown"
        try:
            result = function()
        finally:
            with suppress(RuntimeError):  # the event loop has closed
                loop.call_soon_threadsafe(ended.set_result, result)

    threading.Thread(target=run, name="mimeserve-model", daemon=True).start()
    return ended
