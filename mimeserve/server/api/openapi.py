"""The OpenAPI document, from the routes, the signature, the example and the formats."""

import json
import re
from base64 import b64encode
from contextlib import suppress

from ...handler.config.version import __version__
from ...handler.service import Info
from ...serializers.base import Serializer
from ...serializers.media import parse_media_type
from . import schemas
from .routes import ROUTES, SUB_PATH, Route
from .schemas import Json

_JSON = "application/json"
_ERRORS = {
    "400": "The body cannot be read",
    "404": "There is no such model or version",
    "405": "The route does not take this method",
    "406": "No format that Accept allows can hold the prediction, or the model lacks an output",
    "413": "The request or its reply is past a limit",
    "415": "The Content-Type or Content-Encoding cannot be read",
    "422": "The body is readable, but not what the model takes",
    "500": "The model, a hook or an encoder failed, or the prediction timed out",
    "503": "The model is not ready, or the queue is full",
}
_ERROR = {
    "type": "object",
    "required": ["code", "type", "message"],
    "properties": {
        "code": {"type": "integer"},
        "type": {"type": "string", "description": "A stable code"},
        "message": {"type": "string"},
        "location": {"type": "object"},
    },
}
_V2_TENSOR = {
    "type": "object",
    "required": ["name", "shape", "datatype"],
    "properties": {
        "name": {"type": "string"},
        "shape": {"type": "array", "items": {"type": "integer", "minimum": 0}},
        "datatype": {"type": "string"},
        "data": {"type": "array"},
    },
}
_TEXT, _INTEGER = {"type": "string"}, {"type": "integer"}
_BASE64 = {"type": "string", "contentEncoding": "base64", "description": "The bytes of a file"}
_FILES_IN_JSON = {
    "type": "object",
    "required": ["inputs"],
    "properties": {"inputs": {"anyOf": [_BASE64, {"type": "array", "minItems": 1, "items": _BASE64}]}},
}
_FORM = {
    "type": "object",
    "required": ["data"],
    "properties": {"data": {"type": "string", "format": "binary"}},
}
_ASKED = {
    "input": {"anyOf": [_TEXT, {"type": "array", "minItems": 1, "items": _TEXT}]},
    "model": _TEXT,
    "encoding_format": {"enum": ["float", "base64"]},
    "dimensions": {"type": "integer", "minimum": 1},
}
_ITEM = {"index": _INTEGER, "embedding": {"anyOf": [{"type": "array", "items": {"type": "number"}}, _TEXT]}}
_ANSWERED = {
    "object": {"const": "list"},
    "data": {"type": "array", "items": {"type": "object", "properties": _ITEM}},
    "model": _TEXT,
    "usage": {"type": "object", "properties": {"prompt_tokens": _INTEGER, "total_tokens": _INTEGER}},
}
_OPENAI_REQUEST = {"schema": {"type": "object", "properties": _ASKED, "required": ["input"]}}
_OPENAI_REPLY = {"schema": {"type": "object", "properties": _ANSWERED, "required": list(_ANSWERED)}}


def document(info: Info) -> Json:
    # A viewer cannot send a body with GET, nor a parameter that holds slashes.
    listed = [
        route
        for route in ROUTES
        if route.action != "page"
        and SUB_PATH not in route.path
        and (route.kind != "openai" or info.gives_embeddings)
    ]
    paths: Json = {}
    for route in listed:
        for method in route.methods:
            if method != "HEAD" and (method, route.action) != ("GET", "predict"):
                paths.setdefault(route.path, {})[method.lower()] = _operation(route, info)
    errors: Json = {
        status: {"description": text, "content": {_JSON: {"schema": {"$ref": "#/components/schemas/Error"}}}}
        for status, text in _ERRORS.items()
    }
    errors["503"]["headers"] = {"Retry-After": {"description": "Seconds", "schema": {"type": "integer"}}}
    signature = None if info.hooks.reads else info.signature
    schema = schemas.with_kept(schemas.of_input(signature), info.settings.keep)
    takes = str(signature or "not declared")
    if medium := info.medium:
        schema = {"anyOf": [_FILES_IN_JSON, schema]}
        takes = f"a {medium}, as the body, in a form, or as base64 in JSON"
    return {
        "openapi": "3.1.0",
        "info": {
            "title": info.folder.name,
            "version": info.folder.version,
            "description": f"Served by mimeserve {__version__}. Input: {takes}.",
        },
        "tags": [{"name": tag} for tag in dict.fromkeys(route.tag for route in listed)],
        "paths": paths,
        "components": {
            "schemas": {"Input": schema, "Error": _ERROR},
            "responses": errors,
        },
    }


def _operation(route: Route, info: Info) -> Json:
    known = {"model_name": sorted({info.folder.name, "model"}), "model_version": [info.folder.version]}
    parameters = [
        {"name": name, "in": "path", "required": True, "schema": {"type": "string", "enum": known[name]}}
        for name in re.findall(r"{(\w+)}", route.path)
    ]
    operation: Json = {"tags": [route.tag], "summary": route.summary, "parameters": parameters}
    content: Json = {"text/plain" if route.action in ("version", "metrics") else _JSON: {}}
    statuses = ["404", "405", "500", "503"] if parameters else ["405", "500", "503"]
    others: Json = {}
    description = "Success"
    if route.kind == "openai":
        statuses = list(_ERRORS)
        operation["requestBody"] = {"required": True, "content": {_JSON: _OPENAI_REQUEST}}
        content = {_JSON: _OPENAI_REPLY}
    elif route.action == "predict":
        hooks, statuses = info.hooks, list(_ERRORS)
        operation["requestBody"] = {"required": True, "content": _bodies(route, info)}
        content = _content(info.formats.encoders)
        description = _describe_reply(info)
        if (chosen := info.selection) and not hooks.writes and route.kind not in ("v1", "v2"):
            content[_JSON] = {"schema": schemas.of_reply(chosen)}
        if hooks.writes or hooks.postprocess or info.has_own_handle:
            content["*/*"] = {}
        if hooks.reads or hooks.predicts or "*/*" in content:
            others["default"] = {"description": "A status that the model's own hooks chose"}
    operation["responses"] = {
        "200": {"description": description, "content": content},
        **{status: {"$ref": f"#/components/responses/{status}"} for status in statuses},
        **others,
    }
    return operation


def _describe_reply(info: Info) -> str:
    """OpenAPI has no place for the parameters of Accept."""
    sentences = ["Success"]
    if not (info.hooks.writes or info.has_own_handle):
        if info.outputs:
            sentences.append(f"The Accept parameter `output` takes {', '.join(info.outputs)}, joined by +")
        if info.keeper:
            sentences.append("The Accept parameter `keep` names input columns to send back")
    return ". ".join(sentences)


def _content(serializers: list[Serializer]) -> Json:
    def schema(each: Serializer) -> Json:
        if each.media_type == _JSON:
            return {}
        return {"type": "string"} if each.is_text else {"type": "string", "format": "binary"}

    return {each.media_type: {"schema": schema(each)} for each in serializers}


def _bodies(route: Route, info: Info) -> Json:
    content = _content(info.formats.decoders)
    content[_JSON] = {"schema": {"$ref": schemas.INPUT}}
    example = info.example
    if example is None and not info.hooks.reads:
        example = info.make_up_example()
    if not (info.hooks.reads or info.has_own_handle or route.kind in ("v1", "v2")):
        content["multipart/form-data"] = {"schema": _FORM}
    if example:
        name = parse_media_type(example.content_type).name
        if name in content and route.kind not in ("v1", "v2"):  # a viewer opens on the first format
            content = {name: content[name]} | content
        if info.medium and name.startswith(("image/", "audio/")) and len(example.body) < 2**14:
            content[_JSON]["example"] = {"inputs": b64encode(example.body).decode()}
        with suppress(ValueError, KeyError):  # a document holds neither binary data nor NaN
            value = json.loads(example.body) if name == _JSON else example.body.decode()
            json.dumps(value, allow_nan=False)
            content[name]["example"] = value
    if route.kind == "v2":
        inputs = {"type": "array", "minItems": 1, "items": _V2_TENSOR}
        content[_JSON] = {"schema": schemas.of_object({"inputs": inputs}, ["inputs"])}
    elif route.kind == "v1":
        content[_JSON] = {"schema": schemas.of_object({"instances": {"type": "array"}}, ["instances"])}
    return content
