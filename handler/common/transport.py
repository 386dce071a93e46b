"""What wraps a body on its way here: forms, compression and V2's binary tensors."""

import gzip
import io
import re
import zlib
from collections.abc import Container, Iterable, Mapping
from email.parser import BytesHeaderParser
from urllib.parse import parse_qsl

from ...serializers.charsets import is_charset
from ...serializers.errors import RequestError, last_line, quote, unreadable
from ...serializers.limits import Limits, too_large
from ...serializers.media import parse_media_type
from .messages import Part, Request

_URLENCODED = "application/x-www-form-urlencoded"
MULTIPART = "multipart/form-data"
FORMS = (_URLENCODED, MULTIPART)
JSON_LENGTH = "Inference-Header-Content-Length"
# SageMaker strips that header, so there Triton puts the length in a parameter of this type.
TRITON, TRITON_LENGTH = "application/vnd.sagemaker-triton.binary+json", "json-header-size"
_TRITON_NAME = re.compile(re.escape(TRITON), re.IGNORECASE)
_MAX_PARTS = 1000
_PAYLOADS = ("data", "body")
REPEAT_HEADER = "mimeserve-repeated-field"
"""Set in TorchServe's worker if a repeated field has overwritten another. It holds the error message."""


def fields(request: Request, limits: Limits, may_repeat: bool = False) -> Mapping[str, Part] | None:
    """The fields of a form, or None for another body. With `may_repeat`, repeated names are numbered."""
    name, params = parse_media_type(request.content_type)
    if name not in FORMS:
        return None
    if (parts := request.parts) is not None:
        refuse_repeat(request)
    elif name == _URLENCODED:
        parts = _by_name(name, _urlencoded(inflate(request, limits)))
    else:
        sent = _multipart(inflate(request, limits), params.get("boundary", ""))
        parts = _each_numbered(sent) if may_repeat else _by_name(name, sent)
    if name == MULTIPART:
        if not parts:
            raise unreadable("body.empty", f"{name}: the form is empty")
        return parts
    if not any(parts[field].body for field in _PAYLOADS if field in parts):
        message = (
            f"the body came as {name}, which is curl's default, and has no field named data: "
            "add a Content-Type header, such as application/json or text/csv"
        )
        raise RequestError(message, 415, type="media.unsupported")
    return {field: part for field, part in parts.items() if field in _PAYLOADS}


def find_repeat(form: str, typed: Iterable[tuple[str, str]], options_may_repeat: bool = False) -> str | None:
    """The error message if one field would overwrite another, given the fields' names and types.

    An option is a field that is neither a file nor the payload. A handler that was written for TorchServe
    expects the last of those with one name, and we read none in a URL-encoded form.
    """
    seen: dict[str, str] = {}
    for number, (name, content_type) in enumerate(typed, 1):
        if name in seen:
            is_option = name not in _PAYLOADS and not (content_type or seen[name])
            if not (is_option and (options_may_repeat or form == _URLENCODED)):
                return f"{form}: part {number}: the name {quote(name)} is used twice"
        seen[name] = content_type
    return None


def refuse_repeat(request: Request) -> None:
    """Raise a 400 if a field was overwritten when TorchServe parsed the form."""
    if problem := request.headers.get(REPEAT_HEADER):
        raise unreadable("form.malformed", problem)


def _by_name(form: str, sent: list[tuple[str, Part]], options_may_repeat: bool = False) -> dict[str, Part]:
    if problem := find_repeat(form, [(name, part.content_type) for name, part in sent], options_may_repeat):
        raise unreadable("form.malformed", problem)
    return dict(sent)


def _each_numbered(sent: list[tuple[str, Part]]) -> dict[str, Part]:
    parts: dict[str, Part] = {}
    for number, (name, part) in enumerate(sent, 1):
        parts[numbered(name, number, parts)] = part
    return parts


def _urlencoded(body: bytes) -> list[tuple[str, Part]]:
    pairs = parse_qsl(body.decode("latin-1"), encoding="latin-1") if body.count(b"&") < _MAX_PARTS else []
    return [(name, Part(value.encode("latin-1"), "")) for name, value in pairs]


def torchserve_fields(request: Request) -> dict[str, Part]:
    """The body as TorchServe's front end takes it apart: only a file has a type, and nothing is inflated."""
    name, params = parse_media_type(request.content_type)
    if name == MULTIPART:
        sent = _multipart(request.body, params.get("boundary", ""), as_torchserve=True)
        return _by_name(name, sent, options_may_repeat=True)
    if name != _URLENCODED:
        return {"body": Part(request.body, request.content_type.partition(";")[0])}
    if request.body.count(b"&") >= _MAX_PARTS:
        raise unreadable("form.malformed", f"{name}: expected at most {_MAX_PARTS} fields")
    # A last field with no "=", such as JSON under curl's default type, is dropped.
    others, _, last = (text := request.body.decode("latin-1")).rpartition("&")
    pairs = parse_qsl(text if "=" in last else others, keep_blank_values=True, encoding="latin-1")
    sent = [
        (field.encode("latin-1").decode(errors="replace"), Part(value.encode("latin-1"), ""))
        for field, value in pairs
    ]
    return _by_name(name, sent)


def _multipart(body: bytes, boundary: str, as_torchserve: bool = False) -> list[tuple[str, Part]]:
    def malformed(problem: str) -> RequestError:
        return unreadable("form.malformed", f"{MULTIPART}: {problem}")

    if not boundary:
        raise malformed("expected a boundary parameter in Content-Type")
    _, *pieces = (b"\r\n" + body).split(b"\r\n--" + boundary.encode(errors="replace"), _MAX_PARTS + 1)
    if not pieces or not pieces.pop().startswith(b"--"):
        raise malformed(
            f"expected at most {_MAX_PARTS} parts and then the closing boundary {quote(boundary)}"
        )
    parts = []
    for number, piece in enumerate(pieces, 1):
        head, blank_line, content = piece.partition(b"\r\n\r\n")
        headers = BytesHeaderParser().parsebytes(head[:2000].lstrip())
        try:
            given = headers.get_param("name", header="content-disposition")
        except (TypeError, ValueError):  # a parameter in numbered pieces that do not add up
            given = None
        if not blank_line or not given:
            raise malformed(
                f"part {number}: expected a Content-Disposition header with a name, and a blank line"
            )
        # RFC 7578 forbids the encoded form of a name, so it is taken as it stands.
        name = given if isinstance(given, str) else given[2]
        content_type = str(headers.get("content-type", ""))
        if as_torchserve:
            is_file = bool(re.search(r";\s*filename\*?=", str(headers["content-disposition"])))
            content_type = (content_type.partition(";")[0] or "application/octet-stream") if is_file else ""
        parts.append((name, Part(content, content_type)))
    return parts


def numbered(name: str, number: int, taken: Container[str]) -> str:
    """The part's name, with its number added if that name is taken."""
    while name in taken:
        name += f" (part {number})"
    return name


def is_json_from_curl(request: Request) -> bool:
    """Whether it is JSON labelled as a form. TF Serving's and Triton's manuals send that with curl."""
    is_unnamed = request.route in ("v1", "v2") and request.content_type == _URLENCODED
    return is_unnamed and request.body.lstrip().startswith(b"{")


def triton_as_json(accept: str) -> str:
    """`accept` with JSON in place of Triton's type, which is JSON until tensors are put after it."""
    return _TRITON_NAME.sub("application/json", accept) if "+" in accept else accept


def json_length(request: Request) -> tuple[str, str] | None:
    """Where a V2 request states the length of its JSON, and what it states."""
    name, params = parse_media_type(request.content_type)
    if name == TRITON and TRITON_LENGTH in params:
        return TRITON_LENGTH, params[TRITON_LENGTH]
    length = request.headers.get(JSON_LENGTH.lower())
    return None if length is None else (JSON_LENGTH, length.strip())


def error_fields(request: Request) -> dict[str, str]:
    """The extra field in which the clients of KServe, TF Serving and Triton look for an error's message."""
    return {"error": "{message}"} if request.route in ("v1", "v2") or json_length(request) else {}


def split_binary(body: bytes, source: str, length: str) -> tuple[bytes, bytes]:
    """The JSON at the start of a V2 body, and the tensors after it."""
    if not (length.isascii() and length.isdigit() and len(length) < 20 and int(length) <= len(body)):
        message = f"{source}: expected 0 to the body's {len(body)} bytes, found {quote(length)}"
        raise unreadable("envelope.malformed", message)
    return body[: int(length)], body[int(length) :]


def inflate(request: Request, limits: Limits, only_gzip: bool = False) -> bytes:
    """The body without its Content-Encoding. With `only_gzip`, one in any other comes back as it is."""
    encoding = request.headers.get("content-encoding", "").strip().lower()
    is_gzip = encoding in ("gzip", "x-gzip")
    if not is_gzip and (only_gzip or encoding != "deflate"):
        if only_gzip or encoding in ("", "identity") or is_charset(encoding):  # Java clients send a charset
            return request.body
        message = f"cannot read the Content-Encoding {quote(encoding)}: send gzip, deflate, or none"
        raise RequestError(message, 415, type="media.unknown_encoding")
    # The limit on a body applies to the decompressed body too.
    name = min("body_bytes", "decompressed_bytes", key=lambda name: getattr(limits, name))
    most = getattr(limits, name)
    try:
        body = (_gunzip if is_gzip else _undeflate)(request.body, most + 1)
    except (OSError, EOFError, zlib.error) as error:
        message = f"Content-Encoding is {encoding}, but: {last_line(error)}"
        raise unreadable("gzip.malformed", message) from None
    if len(body) > most:
        raise too_large(name, most, f"more after {encoding}")
    return body


def _gunzip(packed: bytes, most: int) -> bytes:
    return gzip.GzipFile(fileobj=io.BytesIO(packed)).read(most)


def _undeflate(packed: bytes, most: int) -> bytes:
    """HTTP's deflate is one zlib stream."""
    stream = zlib.decompressobj()
    body = stream.decompress(packed, most)
    if len(body) < most and (not stream.eof or stream.unused_data):
        raise zlib.error("the body and its compressed stream end at different places")
    return body
