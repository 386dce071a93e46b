"""Decode: from a request to the value in it."""

import json
from collections.abc import Mapping
from dataclasses import replace

from ....serializers.base import Options, Serializer
from ....serializers.errors import RequestError, quote
from ....serializers.media import parse_media_type
from ....serializers.registries import UNTYPED, Registry
from ....serializers.values import DictValue, value_of
from ...common.messages import Body, Part, Request
from ...common.transport import fields, inflate, is_json_from_curl, json_length, split_binary
from .base import Call
from .setup import Setup


class _Form(Serializer):
    media_type = "multipart/form-data"


def decode(request: Request, call: Call) -> Body:
    setup, options = call.setup, call.setup.decoder_options
    if call.selection:
        options = options._replace(keep=call.selection.keep)
    call.body = _read_request(request, setup, options)
    return call.body


def _read_request(request: Request, setup: Setup, options: Options) -> Body:
    formats = setup.formats
    if is_json_from_curl(request):
        request = replace(request, headers={**request.headers, "content-type": "application/json"})
    parts = fields(request, options.limits, may_repeat=options.wants == "files")
    if parts is None:
        content = inflate(request, options.limits)
        if (length := json_length(request)) is None:
            return _read(Part(content, request.content_type), formats, options)
        content, tail = split_binary(content, *length)
        return replace(_read(Part(content, "application/json"), formats, options), tail=tail)
    if len(parts) == 1:
        (part,) = parts.values()
        return _read(_retyped(part, formats, options, is_alone=True), formats, options)
    return _read_named_inputs(parts, setup, options)


def _read_named_inputs(parts: Mapping[str, Part], setup: Setup, options: Options) -> Body:
    formats, signature = setup.formats, None if options.wants == "files" else setup.signature
    values, form = {}, _Form()
    form.is_text = True
    for name, part in parts.items():
        try:
            own = signature.options_of(name) if signature else setup.decoder_options
            own = own._replace(limits=options.limits, sample_rate=options.sample_rate)
            body = _read(_retyped(part, formats, own, is_alone=False), formats, own)
            values[name] = body.value.stack_columns()
        except RequestError as error:
            error.message = f"form field {quote(name)}: {error.message}"
            raise
        form.is_text &= not body.has_dtypes
    return Body(DictValue(values), b"", form, options)


def _read(part: Part, formats: Registry, options: Options) -> Body:
    name, params = parse_media_type("file-path/raw-bytes" if options.wants == "bytes" else part.content_type)
    # The SageMaker SDK labels any file this way, so a model that needs numbers looks inside.
    decoder = formats.decoder(
        "" if (name, options.wants) == ("file-path/raw-bytes", "numbers") else name, part.body
    )
    options = options._replace(params=params) if params else options
    return Body(value_of(formats.read(decoder, part.body, options)), part.body, decoder, options)


def _retyped(part: Part, formats: Registry, options: Options, is_alone: bool) -> Part:
    """Clients label a field as text, as bytes or not at all, whatever it holds. Windows calls CSV Excel."""
    name = parse_media_type(part.content_type).name
    if name not in (*UNTYPED, "text/plain", "application/vnd.ms-excel") or options.wants == "bytes":
        return part
    if options.wants != "text":
        takes_rows = options.wants == "numbers" or options.columns or name.endswith("excel")
        if found := formats.guess(part.body) if takes_rows else formats.recognise(part.body):
            return Part(part.body, found.media_type + "".join(part.content_type.partition(";")[1:]))
        if not is_alone and _is_json_scalar(part.body):
            return Part(part.body, "application/json")
    return Part(part.body, part.content_type or ("" if options.wants == "numbers" else "text/plain"))


def _is_json_scalar(body: bytes) -> bool:
    try:
        return len(body) < 100 and isinstance(json.loads(body), (int, float))
    except ValueError:
        return False
