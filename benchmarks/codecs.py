"""Codecs in process"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from sagemaker_inference.content_types import UTF8_TYPES
from sagemaker_pytorch_serving_container.default_pytorch_inference_handler import (
    DefaultPytorchInferenceHandler,
)

from benchmarks.report import Report
from benchmarks.timing import Contestant, take_turns
from benchmarks.workload import FORMATS, floats, read, write
from mimeserve import decode, encode
from mimeserve.handler.models.tensors import to_tensor
from mimeserve.serializers.arrays import cast

# For each shape: the rounds, and the calls in a turn.
SHAPES = {(1, 32): (40, 100), (100, 100): (20, 5), (2000, 128): (5, 2)}
TARGETS = {"JSON in": 10, "CSV in": 30, "NPY in": 1, "JSON out": 18, "CSV out": 18, "NPY out": 100}
CPU = torch.device("cpu")
TOOLKIT = DefaultPytorchInferenceHandler()


def stock_in(body: bytes, content_type: str) -> torch.Tensor:
    return TOOLKIT.default_input_fn(body.decode() if content_type in UTF8_TYPES else body, content_type)


def ours_in(body: bytes, content_type: str) -> torch.Tensor:
    return to_tensor(cast(decode(body, content_type), "float32"), CPU)


def ours_out(tensor: torch.Tensor, accept: str) -> bytes:
    return encode(tensor, accept)[0]


def best_times(codec: str, array: Any, rounds: int, calls: int) -> list[float]:
    """Microseconds for the toolkit, then for mimeserve."""
    name, direction = codec.split()
    media_type = FORMATS[name]
    if direction == "in":
        given, functions = write(array, media_type), (stock_in, ours_in)
    else:
        given, functions = torch.from_numpy(array), (TOOLKIT.default_output_fn, ours_out)

    def repeat(function: Callable[[Any, str], Any]) -> Any:
        for _ in range(calls):
            result = function(given, media_type)
        return result

    def check(result: Any) -> None:
        if direction == "in":
            values = result.numpy()
        else:
            values = read(result.encode() if isinstance(result, str) else result, media_type).astype("f")
        np.testing.assert_array_equal(values.ravel(), array.ravel(), err_msg=codec, strict=True)

    contestants = {each.__name__: Contestant(partial(repeat, each), check) for each in functions}
    return [seconds / calls * 1e6 for seconds in take_turns(contestants, rounds, min).values()]


def run(report: Report) -> None:
    caption = "Between bytes and a float32 tensor, with all validation. Best microseconds."
    report.table(caption, "Codec", "Shape", "Stock toolkit", "mimeserve", "Times faster", "Target")
    for codec, target in TARGETS.items():
        for (rows, columns), (rounds, calls) in SHAPES.items():
            stock, ours = best_times(codec, floats(rows, columns), report.rounds(rounds), calls)
            shape, applies = f"{rows} x {columns}", rows > 1 or codec == "NPY in"
            verdict = report.at_least(f"{codec}, {shape}", stock / ours, target if applies else None)
            report.row(codec, shape, stock, ours, stock / ours, verdict)
