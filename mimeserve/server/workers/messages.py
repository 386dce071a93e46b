"""The messages between the server and a worker."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from ...handler.config.folder import Folder
from ...handler.config.settings import Settings
from ...serializers.errors import RequestError

if TYPE_CHECKING:
    from ...handler.common.messages import RouteKind


class Assignment(NamedTuple):
    """What a worker is to load, and how."""

    path: str
    manifest: dict[str, Any]
    settings: dict[str, Any]
    packages: str = ""
    """A folder of the model's own packages."""
    devices: str | None = None
    """CUDA_VISIBLE_DEVICES, unless the worker keeps the server's."""
    threads: int = 0
    """With 0, the worker leaves the libraries as they are."""

    def folder(self) -> Folder:
        return Folder(Path(self.path), self.manifest, server_settings=self.settings)


class ImportLibraries(NamedTuple):
    """The task of a template that many models share."""

    modules: tuple[str, ...]


class ReadModel(NamedTuple):
    """The task of one model's template."""

    assignment: Assignment


class Loaded(NamedTuple):
    """A worker's first message. If its model cannot load, it sends the error's text instead."""

    settings: Settings
    batch_size: int
    batch_delay_ms: int
    timeout: float
    """The seconds for a prediction, or 0 for no limit."""
    may_retry: bool
    has_plugins: bool
    has_own_handle: bool
    gives_embeddings: bool
    metadata: dict[str, Any]
    openapi: dict[str, Any]


class RequestHead(NamedTuple):
    """All of a request but its body."""

    headers: dict[str, str]
    query: bytes
    route: "RouteKind"
    inputs: dict[str, int] | None = None
    """The names and sizes of a gRPC request's inputs, which follow each other in the body."""
    method: str = "POST"


class ReplyChunk(NamedTuple):
    """A whole reply, or a part of one. After each part, the worker is told if the client is still there."""

    status: int
    content_type: str
    body: bytes
    headers: Mapping[str, str] = {}
    is_last: bool = True
    error_type: str = ""
    """The label for the metrics. On a stream's last chunk with no body, it marks the stream as broken."""
    seconds: Mapping[str, float] = {}

    @classmethod
    def of_error(cls, error: RequestError, /, **extra: str) -> "ReplyChunk":
        headers = {"Retry-After": "1"} if error.status == 503 else {}
        return cls(error.status, "application/json", error.to_json(**extra), headers, error_type=error.type)
