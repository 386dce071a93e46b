"""Codecs in process"""

import math
import timeit
from collections.abc import Callable
from functools import cache, partial
from itertools import product
from typing import Any

import numpy as np
import orjson
import simdjson
import torch
from sagemaker_inference.content_types import UTF8_TYPES
from sagemaker_pytorch_serving_container.default_pytorch_inference_handler import (
    DefaultPytorchInferenceHandler,
)

from benchmarks.report import Report
from benchmarks.timing import Contestant, take_turns
from benchmarks.workload import FORMATS, JSON, NPY, floats, read, write
from mimeserve import decode, encode
from mimeserve.handler.models.tensors import to_tensor
from mimeserve.serializers.values.arrays import cast

ROUNDS = {(1, 32): 40, (100, 100): 30, (2000, 128): 15}
# A shorter turn would mostly time the refilling of the caches after the turn before.
TURN_SECONDS = 0.005
# simdjson is fastest on pieces that stay in the processor's cache.
PIECE_BYTES = 2**17
CPU = torch.device("cpu")
TOOLKIT = DefaultPytorchInferenceHandler()


def stock_in(body: bytes, media_type: str) -> torch.Tensor:
    return TOOLKIT.default_input_fn(body.decode() if media_type in UTF8_TYPES else body, media_type)


def ours_in(body: bytes, media_type: str) -> torch.Tensor:
    """The public `decode` stops short of the checked cast, which every request pays for."""
    return to_tensor(cast(decode(body, media_type), "float32"), CPU)


def ours_out(tensor: torch.Tensor, media_type: str) -> bytes:
    return encode(tensor, media_type)[0]


def repeating(call: Callable[[], Any], values: Callable[[Any], Any], array: Any) -> Contestant:
    """`values` finds the numbers in the call's result, and they must be those of `array`."""
    calls = math.ceil(TURN_SECONDS / min(timeit.repeat(call, number=1, repeat=3)))

    def turn() -> Any:
        for _ in range(calls):
            result = call()
        return result

    def check(result: Any) -> None:
        np.testing.assert_array_equal(values(result).ravel(), array.ravel(), strict=True)

    return Contestant(turn, check, calls)


def reading(media_type: str, array: Any) -> dict[str, Contestant]:
    body = write(array, media_type)
    functions = {"stock": stock_in, "ours": ours_in}
    contestants = {
        name: repeating(partial(each, body, media_type), torch.Tensor.numpy, array)
        for name, each in functions.items()
    }
    if media_type == NPY:
        numbers = np.frombuffer(body, "f", offset=len(body) - array.nbytes)
        return contestants | {"ceiling": repeating(numbers.copy, np.asarray, array)}
    count = max(len(write(array, JSON)) // PIECE_BYTES, 1)
    texts, parser = [write(rows, JSON) for rows in np.array_split(array, count)], simdjson.Parser()
    ceiling = repeating(
        lambda: [parser.parse(text).as_buffer(of_type="d") for text in texts],
        lambda buffers: np.frombuffer(b"".join(buffers)).astype("f"),
        array,
    )
    return contestants | {"ceiling": ceiling}


def writing(media_type: str, array: Any) -> dict[str, Contestant]:
    @cache  # the very same bytes need no second reading
    def values(body: bytes | str, written_as: str = media_type) -> Any:
        return read(body.encode() if isinstance(body, str) else body, written_as).astype("f")

    functions = {"stock": TOOLKIT.default_output_fn, "ours": ours_out}
    contestants = {
        name: repeating(partial(each, torch.from_numpy(array), media_type), values, array)
        for name, each in functions.items()
    }
    if media_type == NPY:
        return contestants | {"ceiling": repeating(array.tobytes, partial(np.frombuffer, dtype="f"), array)}
    dump = partial(orjson.dumps, array, option=orjson.OPT_SERIALIZE_NUMPY)
    return contestants | {"ceiling": repeating(dump, partial(values, written_as=JSON), array)}


def run(report: Report) -> None:
    report.table(
        "Between bytes and a float32 tensor, with all validation. Best microseconds. The ceiling is "
        "simdjson's parse or orjson's write of the same numbers alone, and for NPY one copy of them.",
        *("Codec", "Shape", "Stock toolkit", "mimeserve", "Ceiling", "Times faster than stock"),
        "Times the ceiling",
    )
    for (direction, contestants), form, shape in product(
        {"in": reading, "out": writing}.items(), FORMATS, ROUNDS
    ):
        results = take_turns(contestants(FORMATS[form], floats(*shape)), report.rounds(ROUNDS[shape]))
        stock, ours, ceiling = (min(results.costs[name]) * 1e6 for name in ("stock", "ours", "ceiling"))
        codec, size = f"{form} {direction}", f"{shape[0]} x {shape[1]}"
        report.row(codec, size, stock, ours, ceiling, stock / ours, ours / ceiling)
