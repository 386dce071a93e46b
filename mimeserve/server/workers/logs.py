"""The log format that the server and its workers share, a request's line, and a request's id."""

import json
import logging
import re
import sys
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime, timezone
from typing import NamedTuple

request_log = logging.getLogger("mimeserve").getChild("requests")

_ID = re.compile(r"[ -~]{1,128}")
_TRACEPARENT = re.compile(
    r"(?!ff)([0-9a-f]{2})-(?!0{32})([0-9a-f]{32})-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}(-.*)?"
)
_BARE = re.compile(r"[\w./*+:-]+", re.ASCII)
_LONGEST_FIELD = 200


class LogConfig(NamedTuple):
    level: str = "info"
    format: str = "text"
    requests: bool = False
    """Every request gets a line, and not only one that fails."""

    def start(self) -> None:
        """Set up this process's logging. It is not called in an application that mounts a model."""
        handler = logging.StreamHandler()
        handler.setFormatter(_Formatter(self.format == "json"))
        least = getattr(logging, self.level.upper())
        # A logger with a level of its own passes the root's, and many scripts set theirs to DEBUG.
        handler.addFilter(lambda record: record.levelno >= least or record.name == request_log.name)
        logging.basicConfig(level=least, handlers=[handler])
        logging.captureWarnings(True)
        if self.requests:
            request_log.setLevel(min(logging.INFO, logging.root.level))


@contextmanager
def allow_basic_config() -> Iterator[None]:
    """Remove our handler during a load, or else a script's `logging.basicConfig` would do nothing."""
    root, (ours, *_) = logging.root, logging.root.handlers
    root.removeHandler(ours)
    logging.lastResort = ours
    logging.captureWarnings(False)  # their logger would never reach the last resort
    try:
        yield
    finally:
        # A handler on standard error, such as `logging.info` adds by itself, only does what ours does.
        for handler in root.handlers[:]:
            if type(handler) is logging.StreamHandler and handler.stream is sys.stderr:
                root.removeHandler(handler)
        if not any(type(handler) is logging.StreamHandler for handler in root.handlers):
            root.addHandler(ours)
        logging.captureWarnings(True)


class _Formatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, timezone.utc).isoformat(timespec="milliseconds")
        if not self._as_json:
            return f"{time} {record.levelname} {super().format(record)}"
        is_request = record.name == request_log.name
        fields = vars(record)["fields"] if is_request else {"message": super().format(record)}
        return json.dumps({"time": time, "level": record.levelname, "logger": record.name, **fields})


def caller_id(headers: Mapping[str, str]) -> str:
    """The id that the caller gave its request, if a reply's header can hold it."""
    for name in ("x-request-id", "x-amzn-sagemaker-inference-id"):
        if name in headers and _ID.fullmatch(headers[name]):
            return headers[name]
    return ""


def trace_id(headers: Mapping[str, str]) -> str:
    """The trace's id in a valid W3C `traceparent`. Only versions after 00 may have more fields."""
    found = _TRACEPARENT.fullmatch(headers.get("traceparent", ""))
    return found[2] if found and not (found[1] == "00" and found[3]) else ""


def ensure_request_id(headers: dict[str, str]) -> str:
    """The id of a request that no worker answers. A new id is stored in `headers` for later calls."""
    headers["x-request-id"] = caller_id(headers) or str(uuid.uuid4())
    return headers["x-request-id"]


def log_request(status: int, **known: str | float | None) -> None:
    """Values may come from the client, so they are cut short, and their line breaks are escaped."""
    fields = {
        name: value[:_LONGEST_FIELD] if isinstance(value, str) else value
        for name, value in {"status": status, **known}.items()
        if value not in (None, "")
    }
    line = " ".join(
        f"{name}={value if _BARE.fullmatch(str(value)) else json.dumps(value)}"
        for name, value in fields.items()
    )
    request_log.log(logging.WARNING if status >= 500 else logging.INFO, line, extra={"fields": fields})
