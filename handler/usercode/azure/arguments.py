"""What Azure's server makes of a request for `run`."""

import io
import json
from collections.abc import Sequence
from inspect import Parameter
from typing import Any
from urllib.parse import parse_qs

from ....serializers.errors import RequestError, quote, unreadable
from ....serializers.limits import Limits
from ....serializers.media import parse_media_type
from ...common.messages import Request
from ...common.transport import FORMS, MULTIPART, inflate, refuse_repeat


def headers_of(request: Request) -> dict[str, str]:
    """Spelled as Flask does. Azure's server drops names with an underscore, such as TorchServe adds."""
    return {name.title(): value for name, value in request.headers.items() if value and "_" not in name}


def text_of(request: Request, limits: Limits) -> str:
    if request.method == "GET":
        return json.dumps(_query_values(request))
    if _is_form(request):  # Flask leaves no body once it has read a form
        return ""
    try:
        return inflate(request, limits, only_gzip=True).decode()
    except UnicodeDecodeError as error:
        raise unreadable("text.bad_encoding", f"expected UTF-8: {error.reason}", byte=error.start) from None


def members_of(request: Request, limits: Limits, parameters: Sequence[Parameter]) -> dict[str, Any]:
    """A value for each parameter, from the member that has its name."""
    sent = _query_values(request) if request.method == "GET" else _json_object(request, limits)
    values = {each.name: sent.get(each.name, each.default) for each in parameters}
    if missing := [name for name, value in values.items() if value is Parameter.empty]:
        raise unreadable("envelope.malformed", f"expected the key {missing[0]!r}, which run takes")
    return values


def _json_object(request: Request, limits: Limits) -> dict[str, Any]:
    name = parse_media_type(request.content_type).name
    if not (name.startswith("application/") and name.endswith(("/json", "+json"))):
        message = f"run has a schema: expected application/json, found {quote(request.content_type)}"
        raise RequestError(message, 415, type="media.unsupported")
    if not (body := inflate(request, limits, only_gzip=True)):
        raise unreadable("body.empty", "expected a JSON object, found an empty body")
    try:
        document = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise unreadable("json.syntax", f"{name}: {error}") from None
    if not isinstance(document, dict):
        raise unreadable("envelope.malformed", f"expected a JSON object, found {type(document).__name__}")
    return document


def _query_values(request: Request) -> dict[str, Any]:
    """Each value is JSON if it parses, and a repeated name has a list."""

    def parse(text: str) -> Any:
        try:
            return json.loads(text)
        except (ValueError, RecursionError):
            return text

    sent = parse_qs(request.query.decode(errors="replace"), keep_blank_values=True)
    return {name: [*map(parse, texts)] if texts[1:] else parse(texts[0]) for name, texts in sent.items()}


def environ_of(request: Request) -> dict[str, Any]:
    """The request as WSGI describes it. TorchServe takes a form apart, so it is put together again."""
    from werkzeug.test import EnvironBuilder

    headers = headers_of(request)
    data: Any = request.body
    if _is_form(request) and request.parts:
        refuse_repeat(request)
        headers["Content-Type"] = form = parse_media_type(request.content_type).name
        data = {
            name: (io.BytesIO(body), name, label)
            if label and form == MULTIPART
            else body.decode(errors="replace")
            for name, (body, label) in request.parts.items()
        }
    for name in ("Content-Length", "Transfer-Encoding"):
        headers.pop(name, None)
    builder = EnvironBuilder("/score", method=request.method, headers=[*headers.items()], data=data)
    environ = builder.get_environ()
    if data is request.body and request.content_type:  # the builder makes up a boundary of its own
        environ["CONTENT_TYPE"] = request.content_type
    return environ | {"QUERY_STRING": request.query.decode("latin-1")}


def _is_form(request: Request) -> bool:
    return parse_media_type(request.content_type).name in FORMS
