"""Arrays to tensors, and the device that they go to."""

from functools import cache

import numpy as np
import torch

from ...serializers.errors import Misfit
from ...serializers.values.arrays import BFLOAT16, Array

_CPU = torch.device("cpu")


@cache
def default_device(gpu_id: int | None = None) -> torch.device:
    return torch.device("cuda", gpu_id or 0) if torch.cuda.is_available() else _CPU


def choose_device(given: torch.device | str | None) -> torch.device:
    return torch.device(given) if given else default_device()


def to_tensor(array: Array, device: torch.device) -> torch.Tensor:
    # A view of the body is read-only, and a model may write to its input.
    if not array.flags.carray:
        array = np.array(array, order="C")
    try:
        tensor = torch.from_numpy(array)
    except TypeError:
        raise Misfit("input.dtype", f"expected a dtype that torch has, found {array.dtype}") from None
    if array.dtype.metadata == BFLOAT16.metadata:
        tensor = tensor.bfloat16()
    return tensor if device == _CPU else tensor.to(device)
