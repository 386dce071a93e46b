"""OpenAI's route, where the body names the model and an error has OpenAI's form."""

import json

from ...serializers.errors import RequestError, last_line, quote, unreadable
from ..workers.messages import ReplyChunk, RequestHead
from ..workers.pool import Pool
from .predictions import HttpCall


class OpenAiCall(HttpCall):
    async def read(self) -> tuple[Pool, RequestHead, bytes]:
        """A server's only model answers to any name, so a client need change nothing but the address."""
        pools = self._registry.pools
        self.headers["content-type"] = self.headers["accept"] = "application/json"
        loaded = [pool.loaded for pool in pools if pool.loaded] or [await self._any_pool().admitted()]
        limits = max((each.settings.limits for each in loaded), key=lambda limits: limits.body_bytes)
        body = await self.read_body(limits)
        pool = self._any_pool() if len(self._registry.pools) == 1 else self._registry.find(_model_in(body))
        if not (await pool.admitted()).gives_embeddings:
            message = (
                f"the model {quote(pool.folder.name)} gives no embeddings: this route needs a "
                "sentence-transformers folder, or handler.task set to sentence-embeddings, with no hooks"
            )
            raise RequestError(message, 400, type="model.no_embeddings")
        return pool, RequestHead(self.headers, self.scope.get("query_string", b""), "openai"), body

    async def write(self, chunk: ReplyChunk) -> None:
        await super().write(chunk if self.first or chunk.status < 400 else _with_error_object(chunk))

    def _any_pool(self) -> Pool:
        """A 404 if the server has no model."""
        return next(iter(self._registry.pools), None) or self._registry.find(None)


def _model_in(body: bytes) -> str:
    try:
        document = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise unreadable("json.syntax", f"expected JSON that names a model: {last_line(error)}") from None
    if not (isinstance(document, dict) and isinstance(name := document.get("model"), str) and name):
        raise unreadable("envelope.malformed", "model: expected a name, since this server has several models")
    return name


def _with_error_object(reply: ReplyChunk) -> ReplyChunk:
    """An error gets the object that OpenAI's clients read, beside our own fields."""
    ours = json.loads(reply.body)
    error = {
        "message": ours["message"],
        "type": "invalid_request_error" if reply.status < 500 else "server_error",
        "param": ours.get("location", {}).get("path"),
        "code": ours["type"],
    }
    return reply._replace(body=json.dumps(ours | {"error": error}).encode())
