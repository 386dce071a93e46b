"""Fitting the outputs that the setting `image` calls boxes or a mask to the picture that was sent."""

import math
from collections.abc import Callable, Iterator, Sequence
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

Fit = Callable[[Array], Array]


class PictureOutputs:
    def __init__(self, pictures: Pictures, names: Sequence[str], is_logits: bool | None) -> None:
        """`names` are those of the model's outputs, if it records them."""
        self._steps = steps = pictures.steps
        self._is_logits, self._has_batch_axis = is_logits, pictures.has_batch_axis
        self._boxes, self._mask = (_position(each, names) for each in (steps.boxes, steps.mask))
        self.has_mask = steps.mask is not None
        if self.has_mask:
            import torch  # noqa: F401  # it resizes scores, and the first request should not wait for it

    def fitted(self, prediction: object, frame: Frame, budget: Budget) -> object:
        """The prediction for one picture as plain data. The masks are charged to `budget`."""
        data = self._plain(prediction)
        if self._mask is not None:
            data = _replace_output(data, self._mask, partial(self._resized, frame=frame, budget=budget))
        if self._boxes is None:
            return data
        fit = partial(
            moved_boxes, frame=frame, box_format=self._steps.box_format, units=self._steps.box_units
        )
        data = _replace_output(data, self._boxes, fit)
        # With two axes there is a row for each box, and a lone one must not pass for a batch axis.
        return [data] if self._has_batch_axis and _count_axes(data, self._boxes) <= 2 else data

    def png(self, prediction: object, frame: Frame) -> bytes:
        """The classes in one picture's mask."""
        assert self._mask is not None
        masks: list[Array] = []

        def collect(mask: Array) -> Array:
            masks.append(self._as_planes(mask))
            return mask

        _replace_output(self._plain(prediction), self._mask, collect)
        if len(masks) != 1:
            raise unavailable(f"a PNG holds one mask, and the model gave {len(masks)}")
        return to_png(classes_of(masks[0], frame.sent, self._is_logits))

    def _plain(self, prediction: object) -> object:
        """Several outputs are a tuple, even if the model has put them in a list."""
        data = from_prediction(prediction).data
        positions = [each for each in (self._boxes, self._mask) if isinstance(each, int)]
        if positions and isinstance(data, list) and (max(positions) or _are_outputs(data)):
            return tuple(data)
        return data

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


def _are_outputs(items: list[Any]) -> bool:
    """Whether one picture's list is several outputs, and not one."""
    is_matrix = all(np.isscalar(each) or (isinstance(each, list) and np.ndim(each) == 1) for each in items)
    if len(items) < 2 or is_matrix:
        return False
    shapes = [np.shape(each) for each in items]
    are_batches = all(len(shape) > 1 and shape[0] == 1 for shape in shapes)
    if not are_batches and len({(len(shape), shape[1:]) for shape in shapes}) == 1:
        raise ValueError(
            f"the model gave a list of {len(items)} arrays, which may be several outputs or the parts of "
            "one: return a tuple, a dict or one array"
        )
    return True


def _outputs(data: Any) -> list[Any]:
    return list(data.values() if isinstance(data, dict) else data if isinstance(data, tuple) else [data])


def _replace_output(data: Any, output: str | int, fit: Fit) -> object:
    if isinstance(output, str):
        _require_name(data, output)
        return _replace_named(data, output, fit)
    parts = _outputs(data)
    if output >= len(parts):
        raise ValueError(f"the setting image names output {output}, and the model's last is {len(parts) - 1}")
    parts[output] = _fit_each(parts[output], fit)
    if isinstance(data, dict):
        return dict(zip(data, parts, strict=True))
    return tuple(parts) if isinstance(data, tuple) else parts[0]


def _require_name(data: object, name: str) -> None:
    """A detector that finds nothing may give an empty list, but then nothing that could be a box."""
    if any(isinstance(part, dict) and name in part for part in _walk(data)):
        return
    is_empty = any(isinstance(part, list) and not part for part in _walk(data))
    if not is_empty or any(_count_numbers(part) >= 4 for part in _walk(data)):
        names = f"the outputs {quote_all(data)}" if isinstance(data, dict) else "no such name"
        raise ValueError(f"the setting image names the output {quote(name)}, and the model gave {names}")


def _walk(data: object) -> Iterator[object]:
    yield data
    if isinstance(data, (dict, list, tuple)):
        for part in data.values() if isinstance(data, dict) else data:
            yield from _walk(part)


def _count_numbers(part: object) -> int:
    if isinstance(part, (list, tuple)):
        return sum(isinstance(each, (int, float)) for each in part)
    return part.size if isinstance(part, np.ndarray) else 0


def _replace_named(data: Any, name: str, fit: Fit) -> object:
    """At any depth: torchvision's detectors give a list of dicts, which is inside a tuple once scripted."""
    if isinstance(data, dict):
        return {
            key: _fit_each(part, fit) if key == name else _replace_named(part, name, fit)
            for key, part in data.items()
        }
    if isinstance(data, (list, tuple)):
        return type(data)(_replace_named(part, name, fit) for part in data)
    return data


def _fit_each(output: Any, fit: Fit) -> object:
    """An array, or a list of them, whose shapes may differ."""
    if isinstance(output, list) and any(isinstance(row, np.ndarray) for row in output):
        return [_fit_each(row, fit) for row in output]
    if (array := np.asarray(output)).dtype.kind not in "biuf":
        raise ValueError("the setting image names an output that is not an array of numbers")
    return fit(array)


def _count_axes(data: Any, boxes: str | int | None) -> int:
    """Those of the boxes, with each list around them as one. None stands for `data` itself."""
    if isinstance(boxes, int):
        return _count_axes(_outputs(data)[boxes], None)
    if isinstance(data, list):  # an empty one stands for no rows of four numbers
        inner = max((_count_axes(each, boxes) for each in data), default=1)
        return inner and inner + 1
    if boxes is None:
        return int(data.ndim + (data.shape[-1:] == (0,)))
    if isinstance(data, dict) and boxes in data:
        return _count_axes(data[boxes], None)
    parts = _outputs(data) if isinstance(data, (dict, tuple)) else []
    return max((_count_axes(part, boxes) for part in parts), default=0)
