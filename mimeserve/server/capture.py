"""Records a share of the predictions in SageMaker Data Capture's format, which `mimeserve replay` reads."""

import base64
import json
import os
import random
import secrets
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timezone
from pathlib import Path
from queue import SimpleQueue
from threading import Lock, Thread
from urllib.parse import quote

from ..handler.common.errors import LoadError, log
from .config import Capture
from .workers.messages import ReplyChunk, RequestHead

MOST_HELD_BYTES = 2**26
# Only these are recorded, since any other header may hold a secret.
_HEADERS = ("content-type", "content-encoding", "accept", "explain", "inference-header-content-length")
_RECORD_BYTES, _CHUNK_BYTES = 2048, 64  # what the objects around the bodies take
_SLICE = 3 * 2**15  # encoding holds the GIL, so a large body is encoded a little at a time
_MEASURE_SECONDS = 10


@dataclass
class Recording:
    """One request, and as much of its reply as has come."""

    model: tuple[str, str]
    route: str
    headers: dict[str, str]
    body: bytes
    time: datetime
    reply: list[bytes] = field(default_factory=list)
    reply_type: str = ""
    request_id: str = ""
    status: int = 0
    held_bytes: int = 0
    is_dropped: bool = False


class Recorder:
    """A thread does the writing. What does not fit in memory or on disk is dropped, and counted."""

    def __init__(self, settings: Capture, count: Callable[[str], None]) -> None:
        """`count` is told what became of each request that was chosen."""
        self._settings, self._count = settings, count
        try:
            settings.folder.mkdir(0o700, parents=True, exist_ok=True)
            if not os.access(settings.folder, os.W_OK | os.X_OK):
                raise PermissionError("it is not writable")
        except OSError as error:
            raise LoadError(f"cannot capture to {settings.folder}: {error}") from error
        self._run = secrets.token_hex(4)  # servers that share a folder never share a file
        self._lock, self._held_bytes = Lock(), 0
        self._disk_bytes, self._measure_at = 0, 0.0
        self._warned: set[str] = set()
        self._queue: SimpleQueue[Recording | None] = SimpleQueue()
        self._thread = Thread(target=self._write_all, name="mimeserve-capture", daemon=True)
        self._thread.start()

    def begin(self, model: tuple[str, str], head: RequestHead, body: bytes) -> Recording | None:
        """None if this request is not among the chosen share."""
        if random.random() >= self._settings.share:
            return None
        if head.inputs and len(head.inputs) > 1:  # a record has a place for one body
            self._count("several_inputs")
            return None
        headers = {name: head.headers[name] for name in _HEADERS if name in head.headers}
        recording = Recording(model, head.route, headers, body, datetime.now(timezone.utc))
        self._hold(recording, _RECORD_BYTES + len(body) + sum(map(len, headers.values())))
        return recording

    def add(self, recording: Recording, chunk: ReplyChunk) -> None:
        if self._hold(recording, _CHUNK_BYTES + len(chunk.body)):
            if not recording.reply:
                recording.reply_type = chunk.content_type
                recording.request_id = chunk.headers.get("x-request-id", "")
            recording.reply.append(chunk.body)

    def finish(self, recording: Recording, status: int) -> None:
        if recording.is_dropped:
            self._count("no_memory")
        elif status == 499:  # the reply is not whole, so there is nothing to compare with
            self._release(recording)
            self._count("abandoned")
        else:
            recording.status = status
            self._queue.put(recording)

    def close(self, seconds: float = 2) -> None:
        """Write what is waiting, within that time."""
        self._queue.put(None)
        self._thread.join(seconds)

    def _hold(self, recording: Recording, size: int) -> bool:
        with self._lock:
            if not recording.is_dropped and self._held_bytes + size <= MOST_HELD_BYTES:
                self._held_bytes += size
                recording.held_bytes += size
                return True
        recording.is_dropped = True
        self._release(recording)
        return False

    def _release(self, recording: Recording) -> None:
        with self._lock:
            self._held_bytes -= recording.held_bytes
        recording.held_bytes, recording.body, recording.reply = 0, b"", []

    def _write_all(self) -> None:
        while recording := self._queue.get():
            try:
                outcome = self._write(recording)
            except (OSError, ValueError) as error:
                outcome = self._warn("write_failed", str(error))
            self._release(recording)
            self._count(outcome)

    def _write(self, recording: Recording) -> str:
        folder, most = self._settings.folder, self._settings.most_bytes
        if time.monotonic() >= self._measure_at:  # files may have been added or taken away
            self._disk_bytes, self._measure_at = _bytes_in(folder), time.monotonic() + _MEASURE_SECONDS
        line = list(_line(recording))
        size = sum(map(len, line))
        if self._disk_bytes + size > most:
            return self._warn("no_room", f"it would pass {most:,} bytes. Move its files away to go on")
        folder.mkdir(0o700, parents=True, exist_ok=True)
        for name in recording.model:
            folder /= _file_name(name)
            folder.mkdir(0o700, exist_ok=True)
        path = folder / f"{recording.time:%Y%m%dT%H}-{self._run}.jsonl"
        start = path.stat().st_size if path.exists() else 0
        try:
            with open(path, "ab", opener=_open_private) as file:
                file.writelines(line)
        except OSError:
            with suppress(OSError):
                os.truncate(path, start)  # half a line would spoil the next one too
            raise
        self._disk_bytes += size
        return "written"

    def _warn(self, outcome: str, reason: str) -> str:
        if outcome not in self._warned:
            self._warned.add(outcome)
            log.warning("mimeserve: requests are not captured to %s: %s", self._settings.folder, reason)
        return outcome


def _open_private(path: str, flags: int) -> int:
    return os.open(path, flags | getattr(os, "O_NOFOLLOW", 0), 0o600)


def _file_name(name: str) -> str:
    """One folder's name, which is not `..` and is not hidden from a replay."""
    quoted = quote(name, safe="") or "%"
    return f"%2E{quoted[1:]}" if quoted.startswith(".") else quoted


def _bytes_in(folder: Path) -> int:
    size = 0
    for path in folder.glob("*/*/*.jsonl"):
        with suppress(FileNotFoundError):
            size += path.stat().st_size
    return size


def _line(recording: Recording) -> Iterator[bytes]:
    headers = dict(recording.headers)
    request = {"observedContentType": headers.pop("content-type", ""), "mode": "INPUT", "headers": headers}
    reply = {"observedContentType": recording.reply_type, "mode": "OUTPUT", "status": recording.status}
    metadata = {
        "eventId": recording.request_id,
        "inferenceTime": recording.time.isoformat(timespec="milliseconds"),
        "modelName": recording.model[0],
        "modelVersion": recording.model[1],
        "route": recording.route,
    }
    yield b'{"captureData": {"endpointInput": '
    yield from _payload(request, [recording.body])
    yield b', "endpointOutput": '
    yield from _payload(reply, recording.reply)
    yield b'}, "eventMetadata": %s, "eventVersion": "0"}\n' % json.dumps(metadata).encode()


def _payload(fields: Mapping[str, object], chunks: Sequence[bytes]) -> Iterator[bytes]:
    yield json.dumps(fields).encode().removesuffix(b"}") + b', "encoding": "BASE64", "data": "'
    body = memoryview(b"".join(chunks))
    for start in range(0, len(body), _SLICE):
        yield base64.b64encode(body[start : start + _SLICE])
        if start:
            time.sleep(0)  # let the server's thread run
    yield b'"}'
