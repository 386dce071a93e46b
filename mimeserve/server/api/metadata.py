"""What the Open Inference Protocol says of a model."""

from dataclasses import replace
from typing import Any

from ...handler.envelopes import v2_tensors
from ...handler.hosts.local import LocalModel
from ...handler.pipeline.examples import find_example
from ...handler.signatures import Signature
from ...serializers.values import from_prediction


def describe(model: LocalModel) -> dict[str, Any]:
    signature = model.pipeline.signature
    inputs = _inputs(signature) if signature else []
    # One run cannot tell which of an output's lengths follow an input's open ones.
    is_fixed = bool(inputs) and all(-1 not in each["shape"][1:] for each in inputs)
    outputs = [
        {
            "name": name,
            "datatype": datatype,
            "shape": [length if axis and is_fixed else -1 for axis, length in enumerate(shape)],
        }
        for name, datatype, shape in _outputs(model)
    ]
    return {
        "name": model.folder.name,
        "versions": [model.folder.version],
        "platform": model.pipeline.model.loader,
        "inputs": inputs,
        "outputs": outputs,
    }


def _inputs(signature: Signature) -> list[dict[str, Any]]:
    datatypes = v2_tensors.DATATYPES
    return [
        {
            "name": name or "input-0",
            "datatype": datatypes.get(spec.dtype or "float64", "FP32" if spec.is_numeric else "BYTES"),
            "shape": list((-1,) if spec.shape is None else spec.shape),
        }
        for name, spec in signature.inputs.items()
    ]


def _outputs(model: LocalModel) -> list[tuple[str, str, tuple[int, ...]]]:
    """What the example gives, if there is one and the reply is ours to write."""
    pipeline, found = model.pipeline, []
    example = find_example(pipeline, model.folder)
    if example is None or pipeline.hooks.writes or model.has_own_handle:
        return []

    def note(context: object, prediction: Any, accept: str) -> bytes:
        try:
            arrays = v2_tensors.outputs_of(from_prediction(prediction))
            found.extend([(name, v2_tensors.datatype(array), array.shape) for name, array in arrays.items()])
        except Exception:  # not every prediction is made of tensors
            found.clear()
        return b""

    request = model.request(example.body, {"content-type": example.content_type})
    pipeline.with_hooks(replace(pipeline.hooks, output_fn=note))([request])
    return found
