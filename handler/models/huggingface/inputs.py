"""What an `input_fn` hands to a transformers pipeline, which we have not read ourselves."""

from collections.abc import Mapping
from typing import Any

from ..base import Input


def open_inputs(given: Input) -> tuple[Any, Mapping[str, Any]]:
    """The input and its parameters. They may be in the object that the toolkit's own `predict_fn` takes."""
    data = given.value.data
    if isinstance(data, dict) and "inputs" in data:
        return data["inputs"], data.get("parameters") or given.params
    return data, given.params
