"""Masks at the size of the picture that was sent. Their last two axes are its height and its width."""

import io

import numpy as np

from ...serializers.values.arrays import Array
from ..common.frames import Size
from ..models.networks.class_scores import are_logits, unavailable


def resized_mask(mask: Array, size: Size) -> Array:
    """Floats are scores, which are interpolated. Integers are classes, so each pixel takes the nearest."""
    if mask.dtype.kind != "f":
        rows, columns = (
            (2 * np.arange(new) + 1) * old // (2 * new)
            for old, new in zip(mask.shape[-2:], size, strict=True)
        )
        return mask[..., rows[:, None], columns]
    import torch

    planes = np.array(mask, np.promote_types(mask.dtype, np.float32)).reshape(-1, 1, *mask.shape[-2:])
    resized = torch.nn.functional.interpolate(torch.from_numpy(planes), size, mode="bilinear")
    return resized.numpy().reshape(*mask.shape[:-2], *size)


def classes_of(mask: Array, size: Size, is_logits: bool | None = None) -> Array:
    """The class of each pixel. If the mask has one score, `is_logits` says where class 1 begins."""
    is_scores = mask.dtype.kind == "f"
    if not mask.size or any(length > 1 for length in mask.shape[: -3 if is_scores else -2]):
        raise unavailable(f"a PNG holds one mask, and the model gave the shape {list(mask.shape)}")
    planes = mask.reshape(-1, *mask.shape[-2:])
    if not is_scores:
        return resized_mask(planes[0].astype(_depth(planes.min(), planes.max())), size)
    if np.isnan(planes).any():
        raise unavailable("the model gave NaN in its mask")
    if len(planes) > 1:
        return best_classes(planes, size)
    is_logits = are_logits(planes.reshape(-1, 1)) if is_logits is None else is_logits
    return (resized_mask(planes[0], size) > (0 if is_logits else 0.5)).astype(np.uint8)


def best_classes(scores: Array, size: Size) -> Array:
    """The argmax of the resized scores, a class at a time, since all at once would take gigabytes."""
    classes: Array = np.zeros(size, _depth(0, len(scores) - 1))
    best = resized_mask(scores[0], size)
    for number in range(1, len(scores)):
        resized = resized_mask(scores[number], size)
        np.copyto(classes, classes.dtype.type(number), where=resized > best)
        np.maximum(best, resized, out=best)
    return classes


def to_png(pixels: Array) -> bytes:
    """Grey, of 8 or 16 bits."""
    from PIL.Image import fromarray

    fromarray(pixels).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def _depth(least: int, most: int) -> type:
    if least < 0 or most >= 2**16:
        raise unavailable(f"a PNG holds the classes 0 to 65,535, and the model has {least:,} to {most:,}")
    return np.uint8 if most < 2**8 else np.uint16
