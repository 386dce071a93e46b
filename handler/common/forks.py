"""A process that user code forks is a copy of the worker, and must never go on as the worker."""

import os
import socket
import sys
import traceback
import weakref

_private: weakref.WeakSet[socket.socket] = weakref.WeakSet()


class EndForks:
    """Goes around user code. A process that was forked inside the block ends where it would leave it.

    The children of `multiprocessing` never leave it, and a block that a child enters is that child's own.
    """

    __slots__ = ("_pid",)

    def __enter__(self) -> None:
        self._pid = os.getpid()

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if os.getpid() == self._pid:
            return
        status = 1
        try:
            status = _report(error)
            sys.stdout.flush()
            sys.stderr.flush()
        finally:
            os._exit(status)  # exit handlers would remove files that the parent still uses


def _report(error: BaseException | None) -> int:
    """Say what Python would at the end of a program, and return its exit status."""
    if not isinstance(error, SystemExit):
        if error is not None:
            traceback.print_exception(error)
        return int(error is not None)
    if error.code is None or isinstance(error.code, int):
        return (error.code or 0) % 256
    sys.stderr.write(f"{error.code}\n")
    return 1


def close_in_forks(connection: socket.socket) -> None:
    """Close this socket in every forked child, so that none can read a request or write to a reply."""
    _private.add(connection)


def _close_private() -> None:
    for connection in _private:
        if (descriptor := connection.detach()) >= 0:
            os.close(descriptor)


if hasattr(os, "register_at_fork"):  # Windows cannot fork
    os.register_at_fork(after_in_child=_close_private)
