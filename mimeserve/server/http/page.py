"""The page on which to try a model: Swagger UI, from the files of an installed package."""

from importlib.util import find_spec
from pathlib import Path

from ...serializers.errors import RequestError, quote
from ..workers.messages import ReplyChunk

_PACKAGED = {
    "swagger-ui.css": "text/css; charset=utf-8",
    "swagger-ui-bundle.js": "text/javascript; charset=utf-8",
    "swagger-ui-standalone-preset.js": "text/javascript; charset=utf-8",
}
# Every address is relative, so the page works under any prefix.
_PAGE = b"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<title>mimeserve</title>
<link rel="icon" href="data:,">
<link rel="stylesheet" href="docs/swagger-ui.css">
<body style="margin: 0">
<div id="viewer"></div>
<script src="docs/swagger-ui-bundle.js"></script>
<script src="docs/swagger-ui-standalone-preset.js"></script>
<script src="docs/start.js"></script>
"""
_START = b"""fetch("v1/models").then(reply => reply.json()).then(({models}) => SwaggerUIBundle({
  dom_id: "#viewer",
  urls: models.map(name => ({name, url: "openapi.json?model=" + encodeURIComponent(name)})),
  presets: [SwaggerUIBundle.presets.apis, SwaggerUIStandalonePreset],
  layout: "StandaloneLayout",
  tryItOutEnabled: true,
  displayRequestDuration: true,
  validatorUrl: null,
}));
"""
_SAME_ORIGIN = "default-src 'self'; img-src 'self' data: blob:; style-src 'self' 'unsafe-inline'"


def read(file: str | None) -> ReplyChunk:
    """The page, or a file that it asks for."""
    package = find_spec("flask_swagger_ui")  # importing it would import Flask
    if not (package and package.origin):
        message = "this page needs the package flask-swagger-ui: install mimeserve[docs]"
        raise RequestError(message, 404, type="route.unknown")
    if file is None:
        return ReplyChunk(200, "text/html; charset=utf-8", _PAGE, {"Content-Security-Policy": _SAME_ORIGIN})
    if file == "start.js":
        return ReplyChunk(200, "text/javascript", _START)
    if file not in _PACKAGED:
        raise RequestError(f"the page has no file {quote(file)}", 404, type="route.unknown")
    return ReplyChunk(200, _PACKAGED[file], (Path(package.origin).with_name("dist") / file).read_bytes())
