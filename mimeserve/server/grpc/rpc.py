"""One remote call: its metadata, its messages, and the status that ends it."""

import asyncio
import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from google.protobuf.message import DecodeError
from grpc import StatusCode, aio

from ...serializers.errors import RequestError, unreadable
from ..workers.messages import ReplyChunk
from .messages import MESSAGES

_READ_SECONDS = 300
_LONGEST_DETAILS = 2000  # bytes. They travel escaped in a header, of which clients take 8 KB
_BY_STATUS = {
    400: StatusCode.INVALID_ARGUMENT,
    401: StatusCode.UNAUTHENTICATED,
    403: StatusCode.PERMISSION_DENIED,
    404: StatusCode.NOT_FOUND,
    409: StatusCode.ABORTED,
    413: StatusCode.RESOURCE_EXHAUSTED,
    416: StatusCode.OUT_OF_RANGE,
    429: StatusCode.RESOURCE_EXHAUSTED,
    499: StatusCode.CANCELLED,
    501: StatusCode.UNIMPLEMENTED,
    503: StatusCode.UNAVAILABLE,
    504: StatusCode.DEADLINE_EXCEEDED,
}
_FORBIDDEN = ("auth.invalid_key", "route.method")  # the second is a model API that is switched off


class Failure(NamedTuple):
    code: StatusCode
    details: str

    @classmethod
    def of(cls, reply: ReplyChunk) -> "Failure":
        """gRPC's form of an HTTP error, or of the chunk that ends a broken stream."""
        other = StatusCode.FAILED_PRECONDITION if 400 <= reply.status < 500 else StatusCode.INTERNAL
        code = _BY_STATUS.get(reply.status, other)
        text = reply.body.decode(errors="replace") or "the reply broke off"
        with suppress(ValueError, LookupError, TypeError):
            error = json.loads(text[text.index("{") :])  # an event has a prefix
            text = f"{error['message']}\n{error['type']}"
        details = text.encode(errors="replace")[:_LONGEST_DETAILS].decode(errors="ignore")
        return cls(StatusCode.PERMISSION_DENIED if reply.error_type in _FORBIDDEN else code, details)


class Rpc:
    def __init__(self, path: str, context: aio.ServicerContext) -> None:
        self.path, self.context = path, context
        self.is_stopping = False
        """The server's time to stop has run out, and it has cancelled this call."""
        self.headers: dict[str, str] = {}
        """The metadata that is text, less the key, which neither a model nor a log may see."""
        for name, value in context.invocation_metadata() or ():
            if isinstance(value, str) and self.headers.setdefault(name, value) != value:
                self.headers[name] += f", {value}"
        self.authorization = self.headers.pop("authorization", None)

    async def next_message(self, kind: str) -> Any:
        """None once the client has sent its last."""
        if (data := await self.context.read()) is aio.EOF:
            return None
        try:
            return MESSAGES[kind].FromString(data)
        except DecodeError:
            raise unreadable("body.unreadable", f"expected the protobuf message {kind}") from None

    async def only_message(
        self, kind: str, seconds: int = _READ_SECONDS, check: Callable[[], None] = lambda: None
    ) -> Any:
        """`check` is called after each `seconds` of waiting, and may raise to give up."""
        reading = asyncio.create_task(self.next_message(kind))
        try:
            for _ in range(0, _READ_SECONDS, seconds):
                await asyncio.wait([reading], timeout=seconds)
                if reading.done():
                    break
                check()
            if reading.done() and (message := reading.result()) is not None:
                return message
        finally:
            reading.cancel()
        raise RequestError(f"expected the protobuf message {kind}, found none", 400, type="body.incomplete")

    async def send(self, kind: str, **fields: object) -> None:
        await self.context.write(MESSAGES[kind](**fields).SerializeToString())

    def fail(self, failure: Failure) -> None:
        """The call ends with this status once its method returns."""
        self.context.set_code(failure.code)
        self.context.set_details(failure.details)
