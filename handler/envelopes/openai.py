"""OpenAI's requests for embeddings, which are read only on the OpenAI route."""

import base64

import numpy as np

from ...serializers.errors import quote_all, unreadable
from ...serializers.values import Value, value_of
from ...serializers.values.arrays import Array
from ..models.huggingface.sentences import Embedder
from .base import Envelope, malformed, member

_FIELDS = ("input", "model", "encoding_format", "dimensions", "user")


class OpenAi(Envelope):
    name = "openai"
    keys = ("input",)

    def open(self) -> Value:
        assert isinstance(self.target.model, Embedder)  # or the server would have refused the route
        self._model = self.target.model
        if unknown := [key for key in self.document if key not in (*_FIELDS, *self._model.PARAMETERS)]:
            known = quote_all([*_FIELDS, *self._model.PARAMETERS])
            raise unreadable("envelope.malformed", f"expected only {known}, found {quote_all(unknown)}")
        self.params = {key: member(self.document, key) for key in self.document if key not in _FIELDS}
        self._format = member(self.document, "encoding_format") or "float"
        if self._format not in ("float", "base64"):
            raise malformed(("encoding_format",), "'float' or 'base64'", self._format)
        self._dimensions, most = member(self.document, "dimensions"), self._model.dimensions
        if not (self._dimensions is None or (type(self._dimensions) is int and 0 < self._dimensions <= most)):
            raise malformed(("dimensions",), f"a whole number from 1 to {most}", self._dimensions)
        self._texts = _texts(member(self.document, "input", ...))
        return value_of(self._texts)

    def wrap(self, prediction: Value) -> Value:
        vectors = prediction.read_array()[:, : self._dimensions]
        if self._dimensions and self._model.normalises:
            vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12)
        rows = map(_as_base64, vectors) if self._format == "base64" else vectors.tolist()
        tokens = self._model.count_tokens(self._texts, self.params)
        reply = {
            "object": "list",
            "data": [{"object": "embedding", "index": at, "embedding": row} for at, row in enumerate(rows)],
            "model": member(self.document, "model") or "model",
            "usage": {"prompt_tokens": tokens, "total_tokens": tokens},
        }
        return value_of(reply)


def _as_base64(vector: Array) -> str:
    return base64.b64encode(vector.astype("<f4").tobytes()).decode()


def _texts(sent: object) -> list[str]:
    if isinstance(sent, str):
        return [sent]
    if not (isinstance(sent, list) and sent):
        raise malformed(("input",), "a text or a list of texts", sent)
    for index, item in enumerate(sent):
        if not isinstance(item, str):
            error = malformed(("input", index), "a text", item)
            if isinstance(item, (int, list)):
                error.message += (
                    ". Token ids are not served, since a client's tokenizer is not this model's: "
                    "send the text (in LangChain, set check_embedding_ctx_length=False)"
                )
            raise error
    return sent
