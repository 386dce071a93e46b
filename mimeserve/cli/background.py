"""The pid file of a server that was started in TorchServe's way, and running it in the background."""

import fcntl
import os
import signal
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from ..handler.common.errors import LoadError
from ..handler.common.stopping import GRACE_SECONDS


def pid_file() -> Path:
    """The server locks it for as long as it lives, so one that is left over means nothing."""
    return Path(tempfile.gettempdir(), f".mimeserve-{os.getuid()}.pid")


@contextmanager
def only_server(in_background: bool) -> Iterator[Callable[[], None]]:
    """Yields a function to call once the server is ready. The command that started it then returns."""
    with _opened(os.O_CREAT) as handle:
        if not _lock(handle):
            raise LoadError("a server is already running: end it with `mimeserve serve --stop`")
        report_ready = _detach() if in_background else lambda: None
        os.ftruncate(handle, 0)
        os.write(handle, f"{os.getpid()}\n".encode())
        try:
            yield report_ready
        finally:
            pid_file().unlink(missing_ok=True)


def stop() -> bool:
    """End the recorded server, and say whether there was one."""
    with suppress(FileNotFoundError), _opened() as handle:
        if _lock(handle):
            return False
        recorded = os.read(handle, 32).strip()
        with suppress(psutil.NoSuchProcess, psutil.AccessDenied):
            server = psutil.Process(int(recorded)) if recorded.isdigit() else None
            if server and _has_open(server, handle):
                server.terminate()
                deadline = time.monotonic() + GRACE_SECONDS + 15
                while not _lock(handle):
                    if time.monotonic() > deadline:
                        server.kill()
                        break
                    time.sleep(0.05)
                return True
        raise LoadError(f"{pid_file()} is in use, but does not name the server that uses it")
    return False


def _has_open(process: psutil.Process, handle: int) -> bool:
    """Whether it is our server. In another container, the same id belongs to some other program."""
    for file in process.open_files():
        with suppress(OSError):
            if os.path.samestat(Path(file.path).stat(), os.fstat(handle)):
                return process.pid != os.getpid()
    return False


@contextmanager
def _opened(flags: int = 0) -> Iterator[int]:
    handle = os.open(pid_file(), os.O_RDWR | os.O_NOFOLLOW | flags, 0o600)
    try:
        if os.fstat(handle).st_uid != os.getuid():
            raise LoadError(f"{pid_file()} belongs to another user: set TMPDIR to a folder of your own")
        yield handle
    finally:
        os.close(handle)


def _lock(handle: int) -> bool:
    try:
        fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _detach() -> Callable[[], None]:
    """Returns only in a new process, which keeps the output. This one ends when that is ready, or fails."""
    sys.stdout.flush()
    sys.stderr.flush()
    reading, writing = os.pipe()
    if child := os.fork():
        os.close(writing)
        try:
            is_ready = bool(os.read(reading, 1))
        except KeyboardInterrupt:
            is_ready = False
            os.kill(child, signal.SIGTERM)
        if not is_ready:
            os.waitpid(child, 0)
        os._exit(0 if is_ready else 1)  # the temporary files are now the child's to remove
    os.close(reading)
    os.setsid()
    with Path(os.devnull).open() as nothing:
        os.dup2(nothing.fileno(), 0)

    def report_ready() -> None:
        with suppress(BrokenPipeError):
            os.write(writing, b"1")
        os.close(writing)

    return report_ready
