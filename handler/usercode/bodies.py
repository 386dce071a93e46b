"""The bodies that hooks such as `input_fn` are given, and those that hooks such as `output_fn` return."""

import json
from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from typing import Any

from ...serializers.base import Options
from ...serializers.charsets import to_text
from ...serializers.errors import CannotHold, RequestError
from ...serializers.formats.json.writer import dump
from ...serializers.limits import Limits
from ...serializers.media import parse_accept
from ...serializers.values import from_prediction
from ..common.messages import FRAMING, Part, Request, Response, check_header, check_status
from ..common.transport import fields, inflate
from ..config.environment import Environment
from .context import Context

_TEXT_TYPES = ("application/json", "text/csv")
NO_BODY = (204, 304)


_WORKER_DECODED = Environment.read().worker_decodes  # read at import, since the handler turns it off later


def unpack(request: Request, limits: Limits, only_gzip: bool = True) -> bytes:
    """The body for user code. If it is decompressed here, Content-Encoding is removed from the context."""
    if (body := inflate(request, limits, only_gzip)) is not request.body:
        headers = request.context.get_all_request_header(0)
        for name in [name for name in headers if name.lower() == "content-encoding"]:
            del headers[name]
    return body


def toolkit_body(
    request: Request, limits: Limits, exact: bool = False
) -> tuple[str | bytearray | None, str | None]:
    """The body and type, as the toolkit gives them to `input_fn` and `transform_fn`."""
    is_text = request.content_type in _TEXT_TYPES and not exact
    body = unpack(request, limits, only_gzip=not is_text)
    if exact and request.body:  # TorchServe passes on only the fields of a form
        return bytearray(body), request.content_type or None
    if is_text:
        try:
            return body.decode(), request.content_type
        except UnicodeDecodeError:
            return to_text(body, Options()), request.content_type
    parts = fields(request, limits)
    if parts is None:
        return bytearray(body), request.content_type or None
    if "body" in parts:
        return bytearray(parts["body"].body), request.content_type
    if len(parts) > 1:
        return None, request.content_type
    (part,) = parts.values()
    return bytearray(part.body), part.content_type or None


def worker_row(request: Request, limits: Limits, decode: bool = _WORKER_DECODED) -> dict[str, Any]:
    """The request as TorchServe's worker gives it to `preprocess`."""
    body, parts = unpack(request, limits), fields(request, limits)
    if parts is None:
        sent = {"body": Part(request.body, request.content_type), **(request.parts or {})}
        parts = {
            name: part._replace(body=body) if part.body is request.body else part
            for name, part in sent.items()
        }
    return worker_values(parts, decode)


def worker_values(parts: Mapping[str, Part], decode: bool = _WORKER_DECODED) -> dict[str, Any]:
    return {name: _worker_value(part) if decode else bytearray(part.body) for name, part in parts.items()}


def _worker_value(part: Part) -> object:
    name = part.content_type.partition(";")[0]
    try:
        if name == "application/json":
            return json.loads(part.body.decode())
        if name.startswith("text"):
            return part.body.decode()
    except (ValueError, RecursionError):
        pass
    return bytearray(part.body)


def split_reply(result: Any, context: Context) -> tuple[Any, str | None]:
    """What `output_fn` or `transform_fn` returned, as a body and its type if it gave one."""
    label = context.get_response_content_type(0)
    if isinstance(result, tuple):
        if len(result) < 2:
            raise TypeError(f"expected (body, content_type), found a tuple of {len(result)}")
        result, label = result[:2]
    if hasattr(result, "iter_encoded"):  # Werkzeug's response, and so Flask's and the containers'
        context.set_response_status(result.status_code, "", 0)
        for name in result.headers.keys():  # noqa: SIM118  # the headers themselves iterate as pairs
            if name.lower() not in ("content-type", *FRAMING):
                context.set_response_header(0, name, ", ".join(result.headers.getlist(name)))
        result, label = EncodedBody(result), result.content_type
    if label:
        check_header("Content-Type", label)
    return result, label


class EncodedBody(Iterator[bytes]):
    """The body of a Werkzeug response."""

    def __init__(self, response: Any) -> None:
        self._pieces: Iterator[bytes] = response.iter_encoded()
        self.close = response.close

    def __next__(self) -> bytes:
        return next(self._pieces)


def as_bytes(body: object) -> bytes | None:
    """A body that a hook has encoded, or None if it is still a value."""
    if isinstance(body, EncodedBody):
        with closing(body):
            return b"".join(body)
    if isinstance(body, str):
        return body.encode()
    return bytes(body) if isinstance(body, (bytes, bytearray, memoryview)) else None


def to_response(result: object, label: str | None, accept: str, options: Options) -> Response:
    """A hook's bytes, text or JSON value."""
    if (body := as_bytes(result)) is None:
        try:
            body = dump(from_prediction(result).data, options)
        except CannotHold as refusal:
            raise TypeError(f"expected bytes, text or a JSON value, but {refusal}") from None
        label = label or "application/json"
    label = label or _label(accept, body)
    check_header("Content-Type", label)
    return Response(200, label, body)


def only_item(items: object) -> object:
    """The one item that `postprocess` returned. JSON text is parsed, so that it is not encoded twice."""
    if isinstance(items, Iterator):
        return items
    if not isinstance(items, (list, tuple)) or len(items) != 1:
        found = f"{len(items)} items" if isinstance(items, (list, tuple)) else type(items).__name__
        raise TypeError(f"expected a list of one item, the reply to this request, found {found}")
    if isinstance(items[0], str) and items[0].startswith(("{", "[")):
        with suppress(ValueError):
            return json.loads(items[0])
    return items[0]


def _label(accept: str, body: bytes) -> str:
    """The Content-Type of a reply that has none. The toolkit repeats Accept, but that may list several."""
    ranges = [media for media in parse_accept(accept) if media.weight]
    names = [media.name for media in ranges]
    if len(names) != 1 and body[:1] in (b"[", b"{") and {"application/json", "*/*"} & set(names):
        return "application/json"
    named = [media for media in ranges if "*" not in media.name]
    return max(named, key=lambda media: media.weight).name if named else "application/octet-stream"


def apply_context(response: Response, context: Context) -> None:
    """Carry over the status and headers that hooks set on the context."""
    status = context.get_response_status(0)[0]
    if status not in (None, 200):
        response.status = check_status(status)
        if status in NO_BODY:  # clients would take a body for the start of the next reply
            response.body = b""
    for name, value in context.get_response_headers(0).items():
        check_header(name, value)
        if name.lower() != "content-type":
            response.headers[name] = value


def error_record(error: RequestError, is_event: bool, last_piece: bytes) -> bytes:
    """The error record that ends a failed stream. An unfinished record before it is terminated first."""
    form, end = (b"event: error\ndata: %s", b"\n\n") if is_event else (b"%s", b"\n")
    return (b"" if last_piece.endswith(end) else end) + form % error.to_json(error="{message}") + end
