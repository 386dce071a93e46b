"""Requests and their recorded replies, from our own capture, SageMaker Data Capture or from plain files."""

import base64
import gzip
import io
import json
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ..serializers.errors import quote
from ..serializers.media import type_of_file

_HEAD = 2**20
_CHARSET = re.compile(r"\s*;\s*(?:charset|character-encoding)\s*=[^;]*", re.IGNORECASE)
_HEADERS = {
    "inferenceId": "X-Amzn-SageMaker-Inference-Id",
    "customAttributes": "X-Amzn-SageMaker-Custom-Attributes",
}

_OWN_HEADERS = ("Accept", "Content-Encoding", "explain", "Inference-Header-Content-Length")


class Answer(NamedTuple):
    content_type: str
    body: bytes
    status: int | None = None
    """None for a reply that SageMaker captured."""
    seconds: float | None = None
    """None for any captured reply."""


class Record(NamedTuple):
    source: str
    body: bytes
    headers: dict[str, str]
    recorded: Answer | None = None


class Skip(NamedTuple):
    source: str
    reason: str


def read(path: Path, takes_files: bool) -> Iterator[Record | Skip]:
    """One at a time, by name. With `takes_files`, a file that is no capture is a request."""
    if path.is_dir():
        for entry in sorted(path.iterdir()):
            if not entry.name.startswith("."):
                yield from read(entry, takes_files)
        return
    try:
        yield from _read_file(path, takes_files)
    except (OSError, EOFError, zlib.error) as error:
        yield Skip(f"{path} ({error})", "a file could not be read to its end")


def _read_file(path: Path, takes_files: bool) -> Iterator[Record | Skip]:
    with io.BufferedReader(io.FileIO(path), _HEAD) as file:
        head = file.peek()
        if is_packed := head.startswith(b"\x1f\x8b\x08"):
            head = zlib.decompressobj(wbits=31).decompress(head, _HEAD)
        if b'"captureData"' in head:
            lines = gzip.GzipFile(fileobj=file) if is_packed else file
            yield from (_parse(f"{path}:{n}", line) for n, line in enumerate(lines, 1) if line.strip())
        elif takes_files:
            yield Record(str(path), file.read(), {"Content-Type": type_of_file(path.name) or ""})
        else:
            yield Skip(str(path), "not a capture, and a request file needs --against")


def _parse(source: str, line: bytes) -> Record | Skip:
    try:
        event = json.loads(line)
        capture, metadata = _member(event, "captureData"), _member(event, "eventMetadata") or {}
        request, reply = (_payload(_member(capture, name)) for name in ("endpointInput", "endpointOutput"))
        if request is None:
            return Skip(source, "no request was captured")
        headers = {name: _header(_member(metadata, key)) for key, name in _HEADERS.items()}
        if _member(metadata, "route") == "openai":
            return Skip(source, "a request to OpenAI's route cannot be replayed")
        own = _own_headers(_member(_member(capture, "endpointInput"), "headers"))
    except (ValueError, RecursionError) as error:
        return Skip(f"{source} ({error})", "broken line")
    # SageMaker captures no Accept, so ask for what the client got, less the charset that a server adds.
    accept = _CHARSET.sub("", reply.content_type) if reply and own is None else ""
    headers |= {"Content-Type": request.content_type, "Accept": accept, **(own or {})}
    return Record(source, request.body, headers, reply)


def _own_headers(given: object) -> dict[str, str] | None:
    """The headers that only our own server captures."""
    return None if given is None else {name: _header(_member(given, name.lower())) for name in _OWN_HEADERS}


def _member(holder: object, key: str) -> object:
    if not isinstance(holder, dict):
        raise ValueError(f"expected an object with {key}, found {quote(holder)}")
    return holder.get(key)


def _payload(part: object) -> Answer | None:
    if part is None:
        return None
    data, encoding = _member(part, "data"), _member(part, "encoding")
    if encoding not in ("CSV", "JSON", "BASE64"):
        raise ValueError(f"expected the encoding CSV, JSON or BASE64, found {quote(encoding)}")
    if not isinstance(data, str):
        raise ValueError(f"expected the data as a string, found {quote(data)}")
    body = base64.b64decode(data, validate=True) if encoding == "BASE64" else data.encode()
    if not isinstance(status := _member(part, "status"), int | None):
        raise ValueError(f"expected the status as a number, found {quote(status)}")
    return Answer(_header(_member(part, "observedContentType")), body, status)


def _header(value: object) -> str:
    """A captured value as a header. Custom attributes are captured as a list."""
    if isinstance(value, list):
        return ",".join(map(_header, value))
    if value is None or (isinstance(value, str) and value.isascii() and value.isprintable()):
        return value or ""
    raise ValueError(f"expected one line of ASCII text for a header, found {quote(value)}")
