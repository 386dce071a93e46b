"""Which envelope a JSON body is in, if any."""

from typing import Any

from ...serializers.errors import quote_all, unreadable
from ...serializers.names import fold
from ..reading import Body
from .azureml import AzureMl
from .base import Envelope, Target, malformed
from .cortex import Cortex
from .huggingface import HuggingFace
from .kserve import KServe
from .mlflow import Mlflow
from .tfserving import TfServing
from .v2 import V2

# The first to claim a document has it.
ENVELOPES: dict[str, type[Envelope]] = {
    each.name: each for each in (V2, TfServing, HuggingFace, KServe, Mlflow, AzureMl, Cortex)
}
_KEYS = {key for each in ENVELOPES.values() for key in each.keys}


def find_envelope(body: Body, setting: str, target: Target, context: Any) -> Envelope | None:
    if body.decoder.media_type != "application/json":
        return None
    name = (
        "v2"
        if body.tail is not None
        else body.options.choice("envelope", "auto", "none", *ENVELOPES) or setting
    )
    found = None if (name, body.options.wants) == ("auto", "json") else _detect(body.value, name, target)
    return found and found[0](body.value, found[1], target, context, body.tail or b"")


def _detect(document: Any, name: str, target: Target) -> tuple[type[Envelope], str] | None:
    """The kind of envelope and the key that holds the input. `name` is an envelope's, `auto` or `none`."""
    if name == "none" or (name == "auto" and not isinstance(document, dict)):
        return None
    keys = [key for key in document if key in _KEYS] if isinstance(document, dict) else []
    if name == "auto":
        declared = set(map(fold, target.names)) if keys else set()
        is_v2 = keys == ["inputs"] and V2.claims(document, target)  # which no input could be
        keys = [key for key in keys if is_v2 or fold(key) not in declared]
    if len(keys) > 1:
        raise unreadable("envelope.ambiguous", f"expected one envelope, found the keys {quote_all(keys)}")
    if name != "auto":
        if not keys or keys[0] not in ENVELOPES[name].keys:
            raise malformed((), f"an object with one of the keys {quote_all(ENVELOPES[name].keys)}", document)
        return ENVELOPES[name], keys[0]
    kinds = (
        each for each in ENVELOPES.values() if keys and keys[0] in each.keys and each.claims(document, target)
    )
    kind = next(kinds, None)
    return None if kind is None else (kind, keys[0])
