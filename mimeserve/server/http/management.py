"""The management API's routes, which hand a request's parameters to `Management`."""

import json
from typing import Any

from ...serializers.errors import last_line, unreadable
from ...serializers.limits import Limits
from ..auth import Tokens
from ..management import Management, Reply
from .exchange import Exchange, read_query

_LIMITS = Limits(body_bytes=2**16)


class ManagementRoutes:
    """Its methods are named by `Route.action`."""

    def __init__(self, management: Management, tokens: Tokens) -> None:
        self._management, self._tokens = management, tokens

    async def list_models(self, exchange: Exchange) -> Reply:
        return await self._management.list_models(await _parameters(exchange))

    async def describe(self, exchange: Exchange) -> Reply:
        return await self._management.describe(*_model(exchange), await _parameters(exchange))

    async def register(self, exchange: Exchange) -> Reply:
        return await self._management.register(await _parameters(exchange))

    async def scale(self, exchange: Exchange) -> Reply:
        return await self._management.scale(*_model(exchange), await _parameters(exchange))

    async def set_default(self, exchange: Exchange) -> Reply:
        return await self._management.set_default(*_model(exchange))

    async def unregister(self, exchange: Exchange) -> Reply:
        return await self._management.unregister(*_model(exchange))

    async def renew_key(self, exchange: Exchange) -> Reply:
        self._tokens.renew(read_query(exchange.scope).get("type", ""))
        return Reply(200, None)


def _model(exchange: Exchange) -> tuple[str, Any]:
    """The name in the path, and the version or None."""
    given = exchange.scope["path_params"]
    return given["model_name"], given.get("model_version")


async def _parameters(exchange: Exchange) -> dict[str, Any]:
    """Those of the query, and over them those of a JSON body."""
    query, body = read_query(exchange.scope), await exchange.read_body(_LIMITS)
    try:
        document = json.loads(body) if body.strip() else {}
    except (ValueError, RecursionError) as error:
        message = f"expected parameters in the query or as a JSON object: {last_line(error)}"
        raise unreadable("json.syntax", message) from None
    if not isinstance(document, dict):
        raise unreadable("envelope.malformed", "expected the parameters as a JSON object")
    return query | document
