"""JSON Schemas of what a model takes and gives, for the OpenAPI document."""

import re
from typing import Any

import numpy as np

from ...handler.pipeline.stages.base import Selection
from ...handler.signatures import Columns, JsonSchema, Signature, Spec, Tensor, Tensors

Json = dict[str, Any]

INPUT = "#/components/schemas/Input"


def of_input(signature: Signature | None) -> Json:
    """The signature's plainest JSON form. Other forms and clients' envelopes are read too."""
    if isinstance(signature, JsonSchema):
        schema: Json = _rebase(dict(signature.schema))
        return {key: value for key, value in schema.items() if key not in ("$id", "$schema")}
    if isinstance(signature, Tensor):
        return _array(signature.spec)
    if not isinstance(signature, (Tensors, Columns)):
        return {}
    required = [name for name, spec in signature.specs.items() if spec.is_required]
    if isinstance(signature, Tensors):
        return of_object({name: _array(spec) for name, spec in signature.specs.items()}, required)
    record = of_object({name: _element(spec) for name, spec in signature.specs.items()}, required)
    return {"type": "array", "minItems": 1, "items": record}


def of_reply(chosen: Selection) -> Json:
    """The table that the settings ask for: records, or one record for one flat row."""
    named = [*chosen.keep, *(name for name in chosen.output if name in ("label", "probability"))]
    record = of_object({name: {} for name in named}, named)
    patterns = {"probabilities": "^probability_", "score": "^score(_|$)"}
    record["patternProperties"] = {
        pattern: {"type": ["number", "null"]} for name, pattern in patterns.items() if name in chosen.output
    }
    return {"anyOf": [{"type": "array", "items": record}, record]}


def with_kept(schema: Json, keep: tuple[str, ...]) -> Json:
    """A kept column must be sent, and so the input needs names."""
    if not keep:
        return schema
    record = schema.get("items", {})
    known, required = record.get("properties", {}), record.get("required", [])
    record = of_object({name: {} for name in keep} | known, list(dict.fromkeys([*keep, *required])))
    records = {"type": "array", "minItems": 1, "items": record}
    return records if known else {"anyOf": [records, {"type": "object", "required": list(keep)}]}


def _rebase(schema: Any) -> Any:
    """References to a schema's own parts, from its new place in the document."""
    if isinstance(schema, list):
        return [_rebase(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    return {
        key: INPUT + value[1:] if key == "$ref" and re.match("#(/|$)", str(value)) else _rebase(value)
        for key, value in schema.items()
    }


def of_object(properties: Json, required: list[str]) -> Json:
    return {"type": "object", "properties": properties, "required": required}


def _array(spec: Spec) -> Json:
    if spec.shape is None:
        return {"description": f"An array of {spec.dtype or 'values'}, of any shape"}
    schema = _element(spec)
    for length in reversed(spec.shape):
        bounds = {"minItems": 1} if length == -1 else {"minItems": length, "maxItems": length}
        schema = {"type": "array", "items": schema, **bounds}
    return schema


def _element(spec: Spec) -> Json:
    if not spec.dtype or not spec.is_numeric:
        return {"type": "string"} if spec.dtype else {}
    if spec.dtype.startswith(("int", "uint")):
        bounds = np.iinfo(spec.dtype)
        return {"type": "integer", "minimum": bounds.min, "maximum": bounds.max}
    return {"type": "boolean" if spec.dtype == "bool" else "number"}
