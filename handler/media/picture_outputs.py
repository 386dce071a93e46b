"""Fitting the outputs that the setting `image` calls boxes or a mask to the pictures that were sent."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from ...serializers.budget import Budget
from ...serializers.errors import RequestError, quote, quote_all
from ...serializers.values import from_prediction, value_of
from ...serializers.values.arrays import Array
from ..common.errors import LoadError
from ..common.frames import Frame
from ..models.networks.class_scores import unavailable
from .boxes import moved_boxes
from .masks import classes_of, resized_mask, to_png
from .pictures import Pictures

Fit = Callable[[Array, Frame], Array]


class PictureOutputs:
    def __init__(
        self, pictures: Pictures, shapes: Mapping[str, Sequence[object]], is_logits: bool | None
    ) -> None:
        """`shapes` has the model's outputs by name, if it records them."""
        self._steps = steps = pictures.steps
        self._is_logits, names = is_logits, list(shapes)
        self._boxes, self._mask = (_position(each, names) for each in (steps.boxes, steps.mask))
        # torchvision's ONNX detectors have a row for each box, and a lone one must not pass for a batch axis.
        shape = shapes[names[self._boxes]] if names and isinstance(self._boxes, int) else ()
        is_one_picture = pictures.has_batch_axis and not pictures.takes_batches
        self._lacks_batch_axis = is_one_picture and len(shape) == 2 and shape[0] != 1
        self.has_mask = steps.mask is not None
        if self.has_mask:
            import torch  # noqa: F401  # it resizes scores, and the first request should not wait for it

    def fitted(self, prediction: object, frames: Sequence[Frame], budget: Budget) -> object:
        """The prediction for these pictures as plain data. The masks are charged to `budget`."""
        data = from_prediction(prediction).data
        if self._boxes is not None:
            fit = partial(moved_boxes, box_format=self._steps.box_format, units=self._steps.box_units)
            data = _replace_output(data, self._boxes, frames, fit)
        if self._mask is not None:
            data = _replace_output(data, self._mask, frames, partial(self._resized, budget=budget))
        return [data] if self._lacks_batch_axis else data

    def png(self, prediction: object, frame: Frame) -> bytes:
        """The classes in one picture's mask."""
        assert self._mask is not None
        masks: list[Array] = []

        def collect(mask: Array, _: Frame) -> Array:
            masks.append(self._as_planes(mask))
            return mask

        _replace_output(from_prediction(prediction).data, self._mask, [frame], collect)
        if len(masks) != 1:
            raise unavailable(f"a PNG holds one mask, and the model gave {len(masks)}")
        return to_png(classes_of(masks[0], frame.sent, self._is_logits))

    def _resized(self, mask: Array, frame: Frame, budget: Budget) -> Array:
        planes, (height, width) = self._as_planes(mask), frame.sent
        values = math.prod(planes.shape[:-2]) * height * width
        try:
            budget.spend(values, values * max(mask.itemsize, 4 if mask.dtype.kind == "f" else 1))
        except RequestError as error:
            error.message += f" in the mask of {width:,} by {height:,} pixels. Accept: image/png takes less"
            raise
        resized = resized_mask(planes, frame.sent)
        return np.moveaxis(resized, -3, -1) if self._steps.mask_layout == "HWC" else resized

    def _as_planes(self, mask: Array) -> Array:
        is_last = self._steps.mask_layout == "HWC"
        if mask.ndim < 2 + is_last:
            raise ValueError(f"expected a mask with a height and a width, found the shape {list(mask.shape)}")
        return np.moveaxis(mask, -1, -3) if is_last else mask


def as_one_batch(each: Sequence[Any]) -> object:
    """Predictions for single pictures in the form of a batch's, so that no reply's form depends on sizes."""
    if isinstance(each[0], dict):
        return {key: as_one_batch([one[key] for one in each]) for key in each[0]}
    if isinstance(each[0], tuple):
        return tuple(map(as_one_batch, zip(*each, strict=True)))
    if any(value_of(one).shape[:1] != (1,) for one in each):
        return list(each)
    are_alike = isinstance(each[0], np.ndarray) and len({one.shape for one in each}) == 1
    return np.concatenate(each) if are_alike else [one[0] for one in each]


def _position(output: str | int | None, names: Sequence[str]) -> str | int | None:
    """A prediction does not name its only output, so names that are known at load become positions."""
    if output is None or not names or output in range(len(names)):
        return output
    if output not in names:
        raise LoadError(
            f"the setting image names the output {output!r}, and the model has {quote_all(names)}"
        )
    return names.index(output)


def _replace_output(data: Any, output: str | int, frames: Sequence[Frame], fit: Fit) -> object:
    if isinstance(output, str):
        if not _may_hold(data, output):
            names = f"the outputs {quote_all(data)}" if isinstance(data, dict) else "no such name"
            raise ValueError(
                f"the setting image names the output {quote(output)}, and the model gave {names}"
            )
        return _replace_named(data, output, frames, fit)
    parts = list(data.values() if isinstance(data, dict) else data if isinstance(data, tuple) else [data])
    if output >= len(parts):
        raise ValueError(f"the setting image names output {output}, and the model's last is {len(parts) - 1}")
    parts[output] = _fit_each(parts[output], frames, fit)
    if isinstance(data, dict):
        return dict(zip(data, parts, strict=True))
    return tuple(parts) if isinstance(data, tuple) else parts[0]


def _may_hold(data: object, name: str) -> bool:
    """An empty list does, since a detector may find nothing."""
    if isinstance(data, dict):
        return name in data or any(_may_hold(part, name) for part in data.values())
    return isinstance(data, (list, tuple)) and (not data or any(_may_hold(part, name) for part in data))


def _replace_named(data: Any, name: str, frames: Sequence[Frame], fit: Fit) -> object:
    """At any depth: torchvision's detectors give a list of dicts, which is inside a tuple once scripted."""
    if not _may_hold(data, name) or not data:
        return data
    if isinstance(data, dict):
        return {
            key: _fit_each(part, frames, fit) if key == name else _replace_named(part, name, frames, fit)
            for key, part in data.items()
        }
    if isinstance(data, tuple):
        return tuple(_replace_named(part, name, frames, fit) for part in data)
    return [_replace_named(row, name, [frame], fit) for row, frame in _rows(data, frames)]


def _fit_each(output: Any, frames: Sequence[Frame], fit: Fit) -> object:
    """An array, or a list of them where their shapes differ."""
    is_list = isinstance(output, list) and any(isinstance(row, np.ndarray) for row in output)
    if len(frames) == 1 and not is_list:
        if (array := np.asarray(output)).dtype.kind not in "biuf":
            raise ValueError("the setting image names an output that is not an array of numbers")
        return fit(array, frames[0])
    rows: list[Any] = [_fit_each(row, [frame], fit) for row, frame in _rows(output, frames)]
    return np.stack(rows) if not is_list and len({np.shape(row) for row in rows}) == 1 else rows


def _rows(output: Any, frames: Sequence[Frame]) -> list[tuple[Any, Frame]]:
    """Each row with its picture. If there is one picture, they are all its own."""
    if len(frames) == 1:
        return [(row, frames[0]) for row in output]
    if len(output) != len(frames):
        raise ValueError(
            f"expected a row for each of {len(frames)} pictures, found {len(output)}: "
            "if the model takes one picture at a time, declare a batch of 1 in its signature"
        )
    return list(zip(output, frames, strict=True))
