"""Temporary folders that a later process removes if their owner was killed.

The owner holds a lock on the folder itself, which the system releases however that process ends.
"""

import os
import shutil
import socket
import sys
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

if sys.platform != "win32":
    import fcntl

# The name tells our folders from a user's, and from those of another host, whose locks may not show here.
_PREFIX = f"mimeserve-{zlib.crc32(os.fsencode(socket.gethostname())):08x}-"


@contextmanager
def temporary_folder(parent: str | Path | None = None, is_hidden: bool = False) -> Iterator[Path]:
    """A new, empty, private folder. It first clears those that killed processes have left beside it."""
    _clear_abandoned(parent)
    while True:
        with ExitStack() as lock, tempfile.TemporaryDirectory("", "." * is_hidden + _PREFIX, parent) as name:
            with suppress(OSError):  # where nothing can be locked, nothing is cleared either
                lock.enter_context(_locked(name, is_owner=True))
            if Path(name).exists():  # another process may have cleared it before it was locked
                yield Path(name)
                return


def _clear_abandoned(parent: str | Path | None) -> None:
    """Remove this user's folders that no process holds."""
    with suppress(OSError):
        for path in Path(parent or tempfile.gettempdir()).iterdir():
            if path.name.removeprefix(".").startswith(_PREFIX):
                with suppress(OSError), _locked(path, is_owner=False):
                    _remove(path)


@contextmanager
def _locked(path: str | Path, is_owner: bool) -> Iterator[None]:
    """Raises `OSError` for a link, for another user's folder, and for one that its owner holds."""
    if sys.platform == "win32":
        raise OSError("Windows cannot lock a folder")
    handle = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        if not is_owner and os.fstat(handle).st_uid != os.geteuid():
            raise PermissionError(path)
        fcntl.flock(handle, fcntl.LOCK_SH if is_owner else fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(handle)


def _remove(path: Path) -> None:
    for folder, _, _ in os.walk(path):  # an archive may have held read-only folders
        Path(folder).chmod(0o700)
    shutil.rmtree(path, ignore_errors=True)
