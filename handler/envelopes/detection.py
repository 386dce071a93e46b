"""Which envelope a body is in, if any."""

from ...serializers.errors import RequestError, quote_all, unreadable
from ...serializers.values import Value
from ...serializers.values.names import fold
from ..common.messages import Body
from ..config.settings import Settings
from ..usercode.context import Context
from .azureml import AzureMl
from .base import Envelope, Members, Target, malformed
from .cortex import Cortex
from .huggingface import HuggingFace
from .kserve import KServe
from .mlflow import Mlflow, MlflowCsv, logged_model
from .openai import OpenAi
from .rerank import Rerank
from .tfserving import TfServing, TfServingRows
from .v2 import V2

# They are tried in this order, and the first whose `claims` is true reads the document.
ENVELOPES: dict[str, type[Envelope]] = {
    each.name: each for each in (V2, TfServing, HuggingFace, KServe, Mlflow, AzureMl, Cortex)
}
_KEYS = {key for each in ENVELOPES.values() for key in each.keys}


def find_envelope(body: Body, settings: Settings, target: Target, context: Context) -> Envelope | None:
    if target.route == "openai":
        return OpenAi(body.value.members() or {}, "input", target, context, b"")
    is_mlflow_csv = settings.mlflow_csv and body.decoder.media_type == "text/csv"
    if is_mlflow_csv and body.options.params.get("envelope", "").lower() != "none":
        return MlflowCsv({"inputs": body.value}, "inputs", target, context, b"")
    if body.decoder.media_type != "application/json":
        return None
    name = "v2"
    if body.tail is None:
        name = body.options.choice("envelope", "auto", "none", *ENVELOPES) or settings.envelope
    document = body.value.members() or {}
    if name == "auto":
        if Rerank.claims(document, target):  # to any other model, its keys are ordinary names
            return Rerank(document, "documents", target, context, b"")
        if not document or body.options.wants == "json":
            return None
        found = _detect(document, target)
    elif name == "tfserving" and "instances" in document:
        found = _require(body.value, TfServingRows)
    else:
        found = None if name == "none" else _require(body.value, ENVELOPES[name])
    if found is None:
        return None
    kind, key = found
    if kind is KServe and TfServingRows.claims(document, target):
        kind = TfServingRows
    return kind(document, key, target, context, body.tail or b"")


def _detect(document: Members, target: Target) -> tuple[type[Envelope], str] | None:
    """The kind of envelope and the key that holds the input. A declared input's name is no such key."""
    keys = [key for key in document if key in _KEYS]
    is_sure = keys == ["inputs"] and (V2.claims(document, target) or TfServing.claims(document, target))
    if keys and not is_sure:
        is_mlflows = logged_model(target) and document.keys() - {"params"} in ({"inputs"}, {"instances"})
        declared = frozenset() if is_mlflows else target.folded_names
        keys = [key for key in keys if fold(key) not in declared]
    if not keys:
        return None
    if len(keys) > 1:
        raise _ambiguous(keys)
    for kind in ENVELOPES.values():
        if keys[0] in kind.keys and kind.claims(document, target):
            return kind, keys[0]
    return None


def _require(document: Value, kind: type[Envelope]) -> tuple[type[Envelope], str]:
    keys = [key for key in document.members() or () if key in _KEYS]
    if len(keys) > 1:
        raise _ambiguous(keys)
    if not keys or keys[0] not in kind.keys:
        raise malformed((), f"an object with one of the keys {quote_all(kind.keys)}", document)
    return kind, keys[0]


def _ambiguous(keys: list[str]) -> RequestError:
    return unreadable("envelope.ambiguous", f"expected one envelope, found the keys {quote_all(keys)}")
