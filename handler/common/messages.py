"""A request, the body that is read from it, and a response."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Any, Literal, NamedTuple

from ...serializers.base import Content, Options, Serializer, whole
from ...serializers.errors import Misfit, RequestError, quote
from ...serializers.values import ListValue, Value
from .forks import EndForks

_HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
_HEADER_VALUE = re.compile(r"[\t -~]*")
FRAMING = ("content-length", "transfer-encoding", "connection")
STREAM_NEXT = "ts_stream_next"
"""TorchServe's header on each piece of a stream: "true" if more will come."""
_PHRASES = {status.value: status.phrase for status in HTTPStatus}

RouteKind = Literal["", "invocations", "v1", "v2", "openai", "grpc"]
"""The routes whose clients expect their own form of requests and errors."""


class Headers(dict[str, Any]):
    """Names keep their spelling, and are found in any letter case."""

    def __missing__(self, name: str) -> Any:
        for sent, value in self.items():
            if sent.lower() == name.lower():
                return value
        raise KeyError(name)

    def __contains__(self, name: object) -> bool:
        return self.get(str(name)) is not None

    def get(self, name: str, default: Any = None) -> Any:
        try:
            return self[name]
        except KeyError:
            return default


class Part(NamedTuple):
    """One field of a form."""

    body: bytes
    content_type: str


@dataclass(slots=True)
class Request:
    body: bytes
    headers: Mapping[str, str]
    """With names in lower case."""
    id: str
    context: Any
    """What hooks get: a TorchServe context in which index 0 is this request."""
    parts: Mapping[str, Part] | None = None
    """The fields of a form that the host has taken apart already."""
    route: RouteKind = ""
    send_early: Callable[["Response"], bool] | None = None
    """Set if the host can stream. It sends one piece of the reply, and returns false if the client has gone.

    The first piece brings the status and the headers. The response that is returned is then the last piece.
    """
    caller_id: str = ""
    """The request id that the caller sent. Unlike `id`, it need not be unique, so it is never a key."""
    method: str = "POST"
    query: bytes = b""
    """Only our own server passes on the method and the query."""

    @property
    def shown_id(self) -> str:
        """For messages and the log."""
        return self.caller_id or self.id

    @property
    def content_type(self) -> str:
        return self.headers.get("content-type") or self.headers.get("contenttype", "")


@dataclass(slots=True)
class Body:
    """A request's value, and where it came from."""

    value: Value
    content: bytes
    decoder: Serializer
    options: Options
    tail: bytes | None = None
    """The binary tensors of a V2 request."""

    @property
    def has_dtypes(self) -> bool:
        return not self.decoder.is_text and not isinstance(self.value, ListValue)

    def locate(self, misfit: Misfit) -> RequestError:
        """Say where in the body the value's fault is."""
        error = self.decoder.locate(misfit, self.content, self.options)
        message = f"{self.decoder.media_type}: {error.message}"
        return RequestError(message, error.status, type=error.type, location=error.location)


@dataclass(slots=True)
class Response:
    status: int
    content_type: str
    body: Content
    """Bytes, or an iterator of pieces that may raise a `RequestError` while it is read."""
    headers: dict[str, str] = field(default_factory=dict)
    error: RequestError | None = None
    seconds: Mapping[str, float] = field(default_factory=dict)
    """The time that each stage took."""
    broken_by: RequestError | None = None
    """What ended a stream after its status was sent. The body is then the record of that error."""

    @classmethod
    def of_error(cls, error: RequestError, /, **extra: str) -> "Response":
        return cls(error.status, "application/json", error.to_json(**extra), error=error)

    def whole(self) -> bytes:
        """The body, for a host that cannot send pieces. If they fail, this response becomes the error."""
        try:
            with EndForks():
                self.body = whole(self.body)
        except RequestError as error:
            self.status, self.content_type, self.error = error.status, "application/json", error
            self.body, self.headers = error.to_json(), {}
        return self.body

    @property
    def phrase(self) -> str:
        """The standard reason phrase of the status. Most other phrases crash TorchServe's worker."""
        return _PHRASES.get(self.status, "Unknown")


def check_status(status: object) -> int:
    if not isinstance(status, int) or not 200 <= status <= 599:
        raise ValueError(f"a reply cannot have the status {status!r}")
    return int(status)


def check_header(name: object, value: object) -> None:
    """Refuse what would kill a worker, hang a client or split a reply."""
    if not isinstance(name, str) or not _HEADER_NAME.fullmatch(name) or name.lower() in FRAMING:
        raise ValueError(f"a reply cannot have the header {quote(name)}")
    if not isinstance(value, str) or not _HEADER_VALUE.fullmatch(value) or len(name) + len(value) > 8000:
        raise ValueError(f"the reply's {name} header must be one line of ASCII text, not {quote(value)}")
