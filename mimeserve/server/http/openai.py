"""What OpenAI's route needs before and after the pipeline: the model that the body names, and its errors."""

import json

from ...serializers.errors import RequestError, last_line, quote, unreadable
from ..registry import ModelRegistry
from ..workers.messages import ReplyChunk
from ..workers.pool import Pool
from .exchange import Exchange


async def read_request(registry: ModelRegistry, exchange: Exchange) -> tuple[Pool, bytes]:
    """A server's only model answers to any name, so that a client need change nothing but the address."""
    exchange.headers["content-type"] = exchange.headers["accept"] = "application/json"
    loaded = [pool.loaded for pool in registry.pools if pool.loaded] or [registry.pools[0].admit()]
    limits = max((each.settings.limits for each in loaded), key=lambda limits: limits.body_bytes)
    body = await exchange.read_body(limits)
    pool = registry.pools[0] if len(registry.pools) == 1 else registry.find(_model_in(body))
    if not pool.admit().gives_embeddings:
        message = (
            f"the model {quote(pool.folder.name)} gives no embeddings: this route needs a "
            "sentence-transformers folder, or handler.task set to sentence-embeddings, with no hooks"
        )
        raise RequestError(message, 400, type="model.no_embeddings")
    return pool, body


def _model_in(body: bytes) -> str:
    try:
        document = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise unreadable("json.syntax", f"expected JSON that names a model: {last_line(error)}") from None
    if not (isinstance(document, dict) and isinstance(name := document.get("model"), str) and name):
        raise unreadable("envelope.malformed", "model: expected a name, since this server has several models")
    return name


def with_error_object(reply: ReplyChunk) -> ReplyChunk:
    """An error gets the object that OpenAI's clients read, beside our own fields."""
    if reply.status < 400:
        return reply
    ours = json.loads(reply.body)
    error = {
        "message": ours["message"],
        "type": "invalid_request_error" if reply.status < 500 else "server_error",
        "param": ours.get("location", {}).get("path"),
        "code": ours["type"],
    }
    return reply._replace(body=json.dumps(ours | {"error": error}).encode())
