"""Between ASGI's events and the pipeline's messages."""

from starlette.types import Receive, Scope, Send

from ....serializers.errors import unreadable
from ....serializers.limits import Limits, too_large
from ...messages import Response

_NO_BODY = (204, 304)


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


async def write(send: Send, response: Response) -> None:
    body = b"" if response.status in _NO_BODY else response.body
    headers = [(name.lower().encode(), value.strip().encode()) for name, value in response.headers.items()]
    if response.status not in _NO_BODY:
        headers += [(b"content-type", response.content_type.encode()), (b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": response.status, "headers": headers})
    await send({"type": "http.response.body", "body": body})
