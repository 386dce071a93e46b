"""What the Open Inference Protocol says of a model."""

from typing import Any

from ...handler.envelopes import v2_tensors
from ...handler.service import Info
from ...handler.signatures import Signature


def describe(info: Info) -> dict[str, Any]:
    signature = info.signature
    inputs = _inputs(signature) if signature else []
    # One run cannot tell which of an output's lengths follow an input's open ones.
    is_fixed = bool(inputs) and all(-1 not in each["shape"][1:] for each in inputs)
    outputs = [
        {
            "name": name,
            "datatype": datatype,
            "shape": [length if axis and is_fixed else -1 for axis, length in enumerate(shape)],
        }
        for name, datatype, shape in _outputs(info)
    ]
    return {
        "name": info.folder.name,
        "versions": [info.folder.version],
        "platform": info.loader,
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


def _outputs(info: Info) -> list[tuple[str, str, tuple[int, ...]]]:
    """What the example has given, if there is one and the reply is ours to write."""
    if info.example_prediction is None or info.has_own_handle:
        return []
    try:
        arrays = v2_tensors.outputs_of(info.example_prediction)
        return [(name, v2_tensors.datatype(array), array.shape) for name, array in arrays.items()]
    except Exception:  # not every prediction is made of tensors
        return []
