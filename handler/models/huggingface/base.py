"""What the adapters for transformers pipelines share, whether they take text, pictures or sound."""

from collections.abc import Mapping
from typing import Any

from ..base import Input, Model


class TransformersPipeline(Model):
    """It ranks and names its own labels."""

    takes_frames = False
    lists_findings = False
    """It answers each row with as many records as it finds, such as the objects in a picture."""
    truncates = False
    """An input past the model's length is cut, unless the request says otherwise."""


def open_inputs(given: Input) -> tuple[Any, Mapping[str, Any]]:
    """The input and the parameters that an `input_fn` returned, perhaps as `inputs` and `parameters`."""
    data = given.value.data
    if isinstance(data, dict) and "inputs" in data:
        return data["inputs"], data.get("parameters") or given.params
    return data, given.params
