"""Whether a path or a URL is the script's own, or may have come from a client.

A script can change a client's text in any way, so the text proves nothing. It takes evidence that the file is
the script's: the script wrote it, or its source names it.
"""

import os
import re
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from contextvars import ContextVar
from functools import cache, partial
from mmap import mmap
from pathlib import Path
from typing import Any
from urllib.parse import unquote_plus

from ...serializers.errors import RequestError
from ...serializers.limits import Limits
from ..common.messages import Request
from ..common.transport import inflate

_LONGEST_PATH, _MOST_REMEMBERED = 4096, 10_000
_COARSE_CLOCK = 5  # CLOCK_REALTIME_COARSE, which gives Linux's file times and lags by milliseconds
_LIMITS = Limits()
_SOURCES = ("*.py", "*/*.py", "*.yaml")

_current: ContextVar["Serving | None"] = ContextVar("serving", default=None)
_running: list["Serving"] = []
_written_at_load: deque[Path] = deque(maxlen=_MOST_REMEMBERED)
_written_in_requests: deque[Path] = deque(maxlen=_MOST_REMEMBERED)
# For each model that has forked, by its folders: when its latest request began, in memory shared with forks.
_starts: dict[tuple[Path, ...], memoryview] = {}
_forked_from: list[tuple[Path, ...]] = []


class Serving:
    """A `with` block in which requests are answered. It may be entered again, for each piece of a stream."""

    def __init__(
        self, folders: Sequence[Path], requests: Sequence[Request], limits: Limits = _LIMITS
    ) -> None:
        self.folders, self._requests, self._limits = tuple(folders), requests, limits
        self._is_alone = len(requests) < 2
        self.start = time.clock_gettime_ns(_COARSE_CLOCK) if sys.platform == "linux" else time.time_ns()
        self.written: set[Path] = set()

    def __enter__(self) -> None:
        self._token = _current.set(self)
        _running.append(self)
        if self.folders in _starts and not _forked_from:
            _starts[self.folders][0] = self.start

    def __exit__(self, *_: object) -> None:
        _running.remove(self)
        _current.reset(self._token)

    def owns(self, location: str) -> bool:
        if len(location) > _LONGEST_PATH:
            return False
        path = _absolute(location)
        if self._is_alone and path in self.written:  # in a batch, it may be another request's upload
            return True
        is_fresh, is_in_source = self._is_fresh(path), self._is_in_source(location, self._is_shipped(path))
        if is_fresh and is_in_source and self._is_alone:
            return True
        is_known = is_fresh or is_in_source or path in _written_at_load
        # A forked child cannot see later requests, so it cannot rule out that a client named this file.
        is_known |= path in _written_in_requests and not _forked_from
        return is_known and not self._was_sent(path.name)

    def may_run(self, folder: str, file: str) -> bool:
        """Code must come with the model, or from a folder that the source names. No upload counts."""
        path = _absolute(Path(folder, file))
        is_own = self._is_shipped(path) and os.path.isfile(path)  # noqa: PTH113  # Path's may raise
        is_known = is_own or self._is_in_source(folder, False)
        return is_known and not (self._is_fresh(path) or path in _written_in_requests)

    def _is_shipped(self, path: Path) -> bool:
        return any(path.is_relative_to(_absolute(folder)) for folder in self.folders)

    def _is_fresh(self, path: Path) -> bool:
        """Whether the file changed during this request. No audit event shows what C code or ffmpeg writes."""
        with suppress(OSError, ValueError):
            found = path.stat()
            return found.st_ctime_ns >= self.start and found.st_size > 0 and path.is_file()
        return False

    def _is_in_source(self, location: str, is_shipped: bool) -> bool:
        """Whether the source names it: by its name if the file is in the model folder, or else in full."""
        name = _absolute(location).name if is_shipped else location
        pattern = re.compile(rf"""["'{"/ " if is_shipped else " "}]{re.escape(name)}["'\n]""")
        files = (file for folder in self.folders for each in _SOURCES for file in folder.glob(each))
        # Without a dot or a slash, it would match any word of the source.
        return bool(re.search("[./]", name)) and any(
            name in (source := file.read_text(errors="replace")) and pattern.search(source) for file in files
        )

    def _was_sent(self, name: str) -> bool:
        """Whether a request holds this name, in any charset, even with the escapes of JSON or of a form."""
        for content in self._sent():
            text = content.replace(b"\0", b"").decode(errors="replace")
            text = re.sub(r"\\u([0-9a-fA-F]{4})", lambda escape: chr(int(escape[1], 16)), text)
            if any(name.lower() in each.lower() for each in (text, unquote_plus(text))):
                return True
        return False

    def _sent(self) -> Iterator[bytes]:
        for request in self._requests:
            yield request.body
            with suppress(RequestError):
                yield inflate(request, self._limits)
            yield from (part.body for part in (request.parts or {}).values())
            yield ascii(dict(request.headers)).encode()


def _absolute(location: str | Path) -> Path:
    """Links are not followed, so that a client's text makes no call to the file system here."""
    return Path(os.path.normpath(Path(location).absolute()))


def serving_now() -> Serving | None:
    """The current `Serving`. A script's own thread gets the running one, and a forked child the latest."""
    serving = _current.get() or next(iter(_running[-1:]), None)
    start = _starts[_forked_from[-1]][0] if _forked_from else 0
    if start and not (serving and serving.start == start):
        serving = Serving(_forked_from[-1], ())
        serving.start, serving._is_alone = start, False
    return serving


@cache
def watch_user_code(running_folders: Callable[[], Sequence[Path]]) -> None:
    """From now on, remember the files that are written for a request or by a load, and follow their forks."""

    def fork(is_child: bool) -> None:
        if folders := (serving.folders if (serving := serving_now()) else tuple(running_folders())):
            _starts.setdefault(folders, memoryview(mmap(-1, 8)).cast("q"))
            if is_child:
                _forked_from.append(folders)

    def note(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR):
            target = arguments[0]
        elif event == "os.rename":
            target = arguments[1]
        else:
            return
        with suppress(TypeError, OSError):  # a descriptor has no name
            path = _absolute(os.fsdecode(target))
            if serving := serving_now():
                serving.written.add(path)
                _written_in_requests.append(path)
            elif running_folders():
                _written_at_load.append(path)

    sys.addaudithook(note)
    if hasattr(os, "register_at_fork"):  # Windows cannot fork
        os.register_at_fork(before=partial(fork, False), after_in_child=partial(fork, True))
