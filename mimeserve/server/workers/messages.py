"""What the HTTP side and a model's worker say to each other."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from ...handler.config.settings import Settings
from ...serializers.errors import RequestError

if TYPE_CHECKING:
    from ...handler.common.messages import RouteKind


class Loaded(NamedTuple):
    """A worker's first message, unless that is the text of a load error."""

    settings: Settings
    batch_size: int
    batch_delay_ms: int
    timeout: float | None
    may_retry: bool
    has_plugins: bool
    has_own_handle: bool
    gives_embeddings: bool
    metadata: dict[str, Any]
    openapi: dict[str, Any]


class RequestHead(NamedTuple):
    """A request, less its body."""

    headers: dict[str, str]
    query: bytes
    route: "RouteKind"


class ReplyChunk(NamedTuple):
    """A whole reply, or a part of one. After each part, the worker is told if the client is still there."""

    status: int
    content_type: str
    body: bytes
    headers: Mapping[str, str] = {}
    is_last: bool = True
    error_type: str = ""
    """For the metrics. A last chunk that has one, but no body to report it in, is that of a broken reply."""
    seconds: Mapping[str, float] = {}

    @classmethod
    def of_error(cls, error: RequestError, /, **extra: str) -> "ReplyChunk":
        headers = {"Retry-After": "1"} if error.status == 503 else {}
        return cls(error.status, "application/json", error.to_json(**extra), headers, error_type=error.type)
