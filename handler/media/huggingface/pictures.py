"""The transformers pipelines that take pictures."""

import math
from collections.abc import Iterator, Mapping
from types import MappingProxyType
from typing import Any

import numpy as np
import torch
from PIL.Image import fromarray

from ....serializers.budget import Budget
from ....serializers.errors import Misfit, RequestError, last_line
from ....serializers.formats.pictures import opened, upright
from ....serializers.values import Value
from ....serializers.values.arrays import Array
from ...models.base import as_numbers
from ...models.parameters import bad_parameters
from .base import FLAG, OF_CLASSIFIERS, Item, MediaPipeline, Parameter, number

_VALUES_IN_A_PASS = 32 * 3 * 224 * 224  # it bounds the memory of a forward pass


class PictureClassifier(MediaPipeline):
    medium = "picture"
    parameters: Mapping[str, Parameter] = OF_CLASSIFIERS

    def from_file(self, content: bytes, budget: Budget) -> Array:
        with opened(content, budget) as picture:
            return np.asarray(upright(picture, 3))

    def from_numbers(self, value: Value) -> tuple[Array, bool]:
        pixels = as_numbers(value, "uint8")
        if pixels.ndim not in (3, 4) or pixels.shape[-1] != 3 or not pixels.size:
            expected = "expected a picture, or its pixels as [height, width, 3]"
            raise Misfit("input.shape", f"{expected}, found the shape {list(pixels.shape)}")
        return pixels.reshape(-1, *pixels.shape[-3:]), pixels.ndim == 3

    def preprocess(self, array: Array, budget: Budget) -> object:
        short, long = sorted(array.shape[:2])
        size = dict(getattr(self.native.image_processor, "size", None) or {})
        picture = f"a picture of {array.shape[1]:,} by {array.shape[0]:,} pixels"
        try:
            if (edge := size.get("shortest_edge")) and not size.get("longest_edge"):
                self.limits.check_array(3 * edge * edge * long // short, 4)  # a thin one is enlarged hugely
            tensors = self.native.preprocess(fromarray(array))
            budget.spend(tensors["pixel_values"].numel(), tensors["pixel_values"].nbytes)
        except RequestError as error:
            error.message += f" after resizing {picture}"
            raise
        except (ValueError, RuntimeError) as error:
            message = f"the model refused {picture}: {last_line(error)}"
            raise RequestError(message, type="model.refused") from None
        return tensors

    def run(self, items: list[Item], params: dict[str, Any]) -> list[Any] | Array:
        results: list[Any] = [None] * len(items)
        for places in _batches(items):
            parts = [items[place].content for place in places]
            output = self.native.forward(
                {name: torch.cat([each[name] for each in parts]) for name in parts[0]}
            )
            tensors = {name: each for name, each in output.items() if isinstance(each, torch.Tensor)}
            for row, place in enumerate(places):
                own = type(output)({name: each[row : row + 1] for name, each in tensors.items()})
                results[place] = self.postprocess(own, params)
        return results

    def postprocess(self, output: Any, params: dict[str, Any]) -> object:
        return self.native.postprocess(output, **params)


class ObjectDetector(PictureClassifier):
    lists_findings = True
    parameters = MappingProxyType({"threshold": number(0, 1)})


class PictureEmbedder(PictureClassifier):
    parameters = MappingProxyType({"pool": FLAG})

    def run(self, items: list[Item], params: dict[str, Any]) -> list[Any] | Array:
        arrays = list(super().run(items, params))
        return np.stack(arrays) if len({each.shape for each in arrays}) == 1 else arrays

    def postprocess(self, output: Any, params: dict[str, Any]) -> object:
        if not params.get("pool", "pooler_output" in output):
            return output[0][0].float().numpy()
        if "pooler_output" not in output:
            raise bad_parameters("parameter pool: the model has no trained pooling layer")
        return output["pooler_output"].flatten().float().numpy()


def _batches(items: list[Item]) -> Iterator[list[int]]:
    """The indices of pictures, in batches of one size, since padding would change their results."""
    by_shape: dict[tuple[int, ...], list[int]] = {}
    for place, item in enumerate(items):
        by_shape.setdefault(item.content["pixel_values"].shape, []).append(place)
    for shape, places in by_shape.items():
        step = max(_VALUES_IN_A_PASS // math.prod(shape), 1)
        yield from (places[start : start + step] for start in range(0, len(places), step))
