"""The reranking request of Cohere's and Jina's clients, which is read only for a model that scores pairs."""

from typing import Any

import numpy as np

from ...serializers.errors import RequestError, quote_all, unreadable
from ...serializers.values import Table, Value, value_of
from ..models.huggingface.sentences import CrossEncoder
from .base import Envelope, Members, Target, malformed, member

_FIELDS = ("query", "documents", "top_n", "return_documents", "model")


class Rerank(Envelope):
    name = "rerank"
    keys = ("documents",)

    @classmethod
    def claims(cls, document: Members, target: Target) -> bool:
        return target.scores_pairs and "query" in document and "documents" in document

    def open(self) -> Value:
        self._is_classifier = not isinstance(self.target.model, CrossEncoder)
        self.params = self._read_params()
        self._top_n = member(self.document, "top_n")
        if not (self._top_n is None or (type(self._top_n) is int and self._top_n > 0)):
            raise malformed(("top_n",), "a whole number above 0", self._top_n)
        self._returns_documents = member(self.document, "return_documents")
        if not isinstance(self._returns_documents, bool | None):
            raise malformed(("return_documents",), "true or false", self._returns_documents)
        if not isinstance(query := member(self.document, "query"), str):
            raise malformed(("query",), "a text", query)
        self._documents = _documents(member(self.document, "documents"))
        self.target.limits.check("elements", len(query) * len(self._documents))  # each pair repeats the query
        self.is_per_sample = not self._documents  # with no samples, the model is not called
        if self._is_classifier:  # a pipeline would take an empty document for no pair at all
            return value_of([{"text": query, "text_pair": each["text"] or " "} for each in self._documents])
        return value_of([{"query": query, "document": each["text"]} for each in self._documents])

    def _read_params(self) -> dict[str, Any]:
        """Clients send null for the options that they do not use."""
        known = ("truncation",) if self._is_classifier else CrossEncoder.PARAMETERS
        sent = {key: member(self.document, key) for key in self.document if key not in _FIELDS}
        params = {key: value for key, value in sent.items() if value is not None}
        if unknown := [key for key in params if key not in known]:
            expected = quote_all([*_FIELDS, *known])
            raise unreadable("envelope.malformed", f"expected only {expected}, found {quote_all(unknown)}")
        # These make a classifier score as sentence-transformers would with the same folder.
        return (
            {"truncation": True, "function_to_apply": "sigmoid", **params} if self._is_classifier else params
        )

    def select(self, prediction: Value) -> Value:
        """The best documents come first. Of equals, the earlier one does."""
        answers = prediction.json()
        scores = np.array([each["score"] for each in answers] if self._is_classifier else answers)
        if scores.ndim != 1:
            problem = f"ranking needs one score for each pair, and the model gives {scores.shape[1]}"
            raise RequestError(f"{problem}: send a list of pairs", 422, type="model.refused")
        order = np.argsort(-scores, kind="stable")[: self._top_n]
        columns = {"index": order, "relevance_score": scores[order]}
        if self._returns_documents:
            columns["document"] = np.array([self._documents[at]["text"] for at in order], object)
        return Table(list(columns.values()), list(columns))

    def wrap(self, prediction: Value) -> Value:
        results = []
        for index, score in zip(*(column.tolist() for column in prediction.data.columns[:2]), strict=True):
            sent = {"document": self._documents[index]} if self._returns_documents else {}
            results.append({"index": index, "relevance_score": score, **sent})
        return value_of({"model": member(self.document, "model") or "model", "results": results})


def _documents(sent: object) -> list[dict[str, Any]]:
    if not isinstance(sent, list):
        raise malformed(("documents",), "a list", sent)
    documents = [each if isinstance(each, dict) else {"text": each} for each in sent]
    for index, each in enumerate(documents):
        if not isinstance(each.get("text"), str):
            raise malformed(
                ("documents", index), "a text, or an object with a text under 'text'", sent[index]
            )
    return documents
