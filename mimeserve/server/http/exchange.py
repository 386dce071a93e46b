"""Between ASGI's events and a request's or a reply's bytes, and what the log says of them."""

import re

from starlette.types import Receive, Scope, Send

from ...serializers.errors import RequestError, unreadable
from ...serializers.limits import Limits, too_large
from ..workers.jobs import Job
from ..workers.logs import caller_id, log_request
from ..workers.messages import ReplyChunk

_NO_BODY = (204, 304)
_JSON_LINES = re.compile(r"application/(x-)?(ndjson|json-?l)")


def read_headers(scope: Scope) -> dict[str, str]:
    """A header that is repeated with another value becomes a list."""
    headers: dict[str, str] = {}
    for raw_name, raw_value in scope["headers"]:
        name, value = raw_name.decode("latin-1").lower(), raw_value.decode("latin-1")
        if headers.setdefault(name, value) != value:
            headers[name] += f", {value}"
    return headers


async def read_body(receive: Receive, headers: dict[str, str], limits: Limits) -> bytes:
    """Stops at the limit, whether the length was announced or not."""
    announced = headers.get("content-length", "").lstrip("0")
    if announced.isdecimal() and len(announced) < 30:
        limits.check("body_bytes", int(announced))
    chunks, size = [], 0
    while True:
        event = await receive()
        if event["type"] == "http.disconnect":
            raise unreadable("body.incomplete", "the client left before the end of the body")
        chunks.append(event.get("body", b""))
        size += len(chunks[-1])
        if size > limits.body_bytes:
            raise too_large("body_bytes", limits.body_bytes)
        if not event.get("more_body"):
            return b"".join(chunks)


async def write(send: Send, first: ReplyChunk, job: Job | None = None) -> ReplyChunk:
    """Send `first`, and the job's pieces that follow it. Returns the last."""
    headers = [(name.lower().encode(), value.strip().encode()) for name, value in first.headers.items()]
    has_body = first.status not in _NO_BODY
    if has_body:
        headers += [(b"content-type", first.content_type.encode())] if first.content_type else []
        headers += [(b"content-length", b"%d" % len(first.body))] if first.is_last else []
    await send({"type": "http.response.start", "status": first.status, "headers": headers})
    piece = first
    while True:
        # The server cuts off a reply with no end, so a broken one cannot pass for a whole one.
        is_end = piece.is_last and (piece is first or bool(piece.body) or not piece.error_type)
        await send(
            {"type": "http.response.body", "body": piece.body if has_body else b"", "more_body": not is_end}
        )
        if piece.is_last or job is None:
            return piece
        try:
            piece = await job.next_chunk()
        except RequestError as error:
            piece = ReplyChunk.of_error(error)._replace(body=_error_record(error, first.content_type))


def log(
    scope: Scope,
    headers: dict[str, str],
    reply: ReplyChunk,
    body: bytes | None = None,
    streamed: int | None = None,
) -> None:
    """One line for a request. It has no query and no error's message, since those may hold the input."""
    if scope.get("mimeserve_has_logged"):  # its connection was refused while we read its body
        return
    scope["mimeserve_has_logged"] = True
    log_request(
        reply.status,
        id=reply.headers.get("x-request-id") or caller_id(headers),
        method=scope.get("method"),
        path=scope.get("path"),
        error=reply.error_type,
        content_type=headers.get("content-type"),
        accept=headers.get("accept"),
        reply_type=reply.content_type,
        request_bytes=None if body is None else len(body),
        reply_bytes=len(reply.body) if streamed is None else streamed,
        **{f"{stage}_ms": round(seconds * 1000, 3) for stage, seconds in reply.seconds.items()},
    )


def _error_record(error: RequestError, content_type: str) -> bytes:
    """The end of a stream whose worker cannot write it, if the format has a place for an error."""
    record = error.to_json(error="{message}")
    if content_type.startswith("text/event-stream"):
        return b"event: error\ndata: %s\n\n" % record
    return record + b"\n" if _JSON_LINES.match(content_type) else b""
