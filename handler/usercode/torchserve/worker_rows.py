"""Between TorchServe's worker and the pipeline's messages. It needs a context, but not TorchServe itself."""

import json
import re
from collections.abc import Mapping

from ....serializers.media import parse_media_type
from ...common.messages import STREAM_NEXT, Part, Request, Response, RouteKind
from ...common.transport import FORMS
from ...config.environment import Environment
from ..context import Context, view

_CHARSET = re.compile(r";\s*charset=[^;]*", re.IGNORECASE)


def to_request(row: Mapping[str, object], context: Context, index: int) -> Request:
    """Whatever the worker made of the payload, as bytes again."""
    given = context.request_processor[index].get_request_properties()
    headers = {name.lower(): value for name, value in given.items() if isinstance(value, str)}
    request = Request(b"", headers, str(context.get_request_id(index)), view(context, index))
    request.route = _route(headers)
    parts = {}
    is_form = parse_media_type(request.content_type).name in FORMS
    for name, value in row.items():
        own = given.get(name)
        content_type = own.get("content-type", "") if isinstance(own, dict) else ""
        parts[name] = _to_part(value, content_type or ("" if is_form else request.content_type))
    request.parts = parts
    if not is_form and (field := next((name for name in ("body", "data") if name in parts), None)):
        request.body, content_type = parts[field]
        if not isinstance(row[field], (bytes, bytearray)):
            headers["content-type"] = content_type
    return request


def _route(headers: Mapping[str, str]) -> RouteKind:
    """TorchServe adds `url_path` and `explain` on /predictions, and only `explain` on V1 and V2."""
    if "url_path" in headers:
        return ""
    return "v1" if "explain" in headers else "invocations"


def _to_part(value: object, content_type: str) -> Part:
    if isinstance(value, (bytes, bytearray, memoryview)):
        return Part(bytes(value), content_type)
    name = parse_media_type(content_type).name
    if isinstance(value, str) and not (name == "application/json" and _was_parsed(value)):
        # The worker has undone the charset.
        return Part(value.encode(errors="surrogatepass"), _CHARSET.sub("", content_type))
    return Part(json.dumps(value, default=lambda array: array.tolist()).encode(), "application/json")


def _was_parsed(text: str) -> bool:
    """Whether this is the value of a JSON string, and not JSON itself."""
    is_json = text.lstrip("\ufeff \t\r\n").startswith(("[", "{", '"'))
    return not is_json or Environment.read().worker_decodes


def send(response: Response, context: Context, index: int) -> bytes:
    """Replace whatever hooks left on the context with the response's own, checked, status and headers."""
    body, headers = response.whole(), context.get_response_headers(index)
    streaming = headers.get(STREAM_NEXT) == "true"
    headers.clear()
    headers.update(response.headers)
    if streaming:  # the worker ends a stream only if it finds this
        headers[STREAM_NEXT] = "true"
    if response.content_type:
        context.set_response_content_type(index, response.content_type)
    context.set_response_status(response.status, response.phrase, index)
    return body
