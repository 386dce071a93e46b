"""An OpenAPI document of one address's routes, which needs no model."""

import re
from collections.abc import Iterable
from typing import Any

from ...handler.config.version import __version__
from .routes import Route


def overview(routes: Iterable[Route]) -> dict[str, Any]:
    paths: dict[str, Any] = {}
    for route in routes:
        parameters = [
            {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
            for name in re.findall(r"{(\w+)}", route.path)
        ]
        operation = {
            "tags": [route.tag],
            "summary": route.summary,
            "parameters": parameters,
            "responses": {"200": {"description": "Success"}},
        }
        methods = [method.lower() for method in route.methods if method != "HEAD"]
        paths.setdefault(route.path, {}).update(dict.fromkeys(methods, operation))
    return {"openapi": "3.1.0", "info": {"title": "mimeserve", "version": __version__}, "paths": paths}


def with_bearer(document: dict[str, Any]) -> dict[str, Any]:
    """The document of a server that asks for keys."""
    schemes = {"securitySchemes": {"key": {"type": "http", "scheme": "bearer"}}}
    return document | {"components": document["components"] | schemes, "security": [{"key": []}]}
