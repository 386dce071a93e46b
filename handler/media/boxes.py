"""Moving boxes from the model's input to the picture that was sent."""

import numpy as np

from ...serializers.values.arrays import Array
from ..common.frames import Frame

# What each of a box's four numbers is: a place or a length, across or down.
_NUMBERS = {"xyxy": "xyxy", "xywh": "xywh", "cxcywh": "xywh", "yxyx": "yxyx"}


def moved_boxes(boxes: Array, frame: Frame, box_format: str, units: str) -> Array:
    """They keep their format and their units. A corner is a point, and scales as in torchvision."""
    dtype = np.float64 if boxes.dtype == np.float64 else np.float32
    if not boxes.size:
        return boxes.astype(dtype)
    # A score and a class may follow. A longer row could be one number of every box, as in YOLOv8's output.
    if boxes.shape[-1:] not in ((4,), (5,), (6,)):
        raise ValueError(
            f"expected 4 numbers for each box, and at most 2 after them, found the shape {list(boxes.shape)}"
        )
    boxes, rest = boxes[..., :4], boxes[..., 4:]
    axes = [int(number in "xw") for number in _NUMBERS[box_format]]
    is_place = [number in "xy" for number in _NUMBERS[box_format]]
    sent, resized, margin, cropped = np.array(frame, np.float64)[:, axes]
    pixels = boxes * cropped if units == "fractions" else boxes
    moved: Array = (pixels + margin * is_place) * (1 if units == "fractions" else sent) / resized
    return np.concatenate([moved, rest], axis=-1).astype(dtype)
