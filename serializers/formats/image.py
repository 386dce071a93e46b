"""Pictures, as arrays of the values in their files."""

import io
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

import numpy as np

from ..base import Options, Serializer
from ..budget import Budget
from ..errors import CannotHold, Misfit
from ..room import require_room
from ..values import value_of
from ..values.arrays import Array, cast
from .deep_pictures import deep_pixels, keeps_depth
from .pictures import MODES, is_on_its_side, opened, plugin_of, upright


class Image(Serializer):
    """Any of the formats is read under any of their names, since files are often misnamed."""

    media_type = "application/x-image"
    needs = ("PIL", "pillow")

    def decode(self, body: bytes, options: Options) -> Array | bytes:
        if options.wants == "files":
            return body
        with opened(body, Budget(options.limits)) as picture:
            width, height = picture.size[:: -1 if is_on_its_side(picture) else 1]
            channels, axis = _layout(options.shape, height, width)
            is_deep = keeps_depth(picture, body, options.dtype)
            options.limits.check_array(height * width * channels, 4 if is_deep else 1)
            read = deep_pixels(picture, body, channels) if is_deep else upright(picture, channels)
            pixels = np.atleast_3d(np.asarray(read))
        return np.ascontiguousarray(pixels[..., 0] if axis is None else np.moveaxis(pixels, -1, axis))


class ToolkitImage(Image):
    """The Hugging Face toolkit's name for any picture."""

    media_type = "image/x-image"


class _Known(Image):
    plugin: str

    def recognises(self, body: bytes) -> bool:
        return plugin_of(body) == self.plugin


class Gif(_Known):
    media_type, plugin = "image/gif", "Gif"


class Bmp(_Known):
    media_type, aliases, plugin = "image/bmp", ("image/x-bmp", "image/x-ms-bmp"), "Bmp"


class Tiff(_Known):
    media_type, plugin = "image/tiff", "Tiff"


class _Writable(_Known):
    longest_side: int
    has_alpha = True
    settings: Mapping[str, Any] = MappingProxyType({})

    def encode(self, value: object, options: Options) -> bytes:
        if isinstance(value, bytes) and self.recognises(value):
            return value
        pixels = _to_pixels(value_of(value).as_array())
        if pixels.shape[2:] == (4,) and not self.has_alpha:
            raise CannotHold("it has no alpha channel, and the prediction has 4 channels")
        if max(pixels.shape) > self.longest_side:
            raise CannotHold(f"it holds at most {self.longest_side:,} pixels a side")
        require_room(1, options.room)  # the real size is known only after compression
        from PIL.Image import fromarray

        buffer = io.BytesIO()
        fromarray(pixels).save(buffer, self.plugin, **self.settings)
        return buffer.getvalue()


class Png(_Writable):
    media_type, aliases = "image/png", ("image/x-png",)
    plugin, longest_side = "Png", 2**31 - 1


class Jpeg(_Writable):
    media_type, aliases = "image/jpeg", ("image/jpg", "image/pjpeg")
    plugin, longest_side, has_alpha = "Jpeg", 65_500, False
    settings = MappingProxyType({"quality": 95, "subsampling": 0})


class WebP(_Writable):
    media_type = "image/webp"
    plugin, longest_side = "WebP", 16_383
    settings = MappingProxyType({"lossless": True, "exact": True})


def _layout(shape: tuple[int, ...] | None, height: int, width: int) -> tuple[int, int | None]:
    """The number of channels that a declared shape asks for, and their axis if they have one."""
    if shape is None or len(shape) not in (3, 4):
        return (1, None) if shape and len(shape) == 2 else (3, -1)
    first, middle, last = shape[-3:]
    choices: list[tuple[int, int | None, tuple[int, int]]] = []
    if last in MODES:
        choices.append((last, -1, (first, middle)))
    if first in MODES:
        choices.append((first, 0, (middle, last)))
    if first == -1 and last != -1:  # the open axis is the batch, unless the shape has another
        choices.append((1, None, (middle, last)) if len(shape) == 3 else (3, 0, (middle, last)))
    fitting = [each for each in choices if each[2][0] in (-1, height) and each[2][1] in (-1, width)]
    return (fitting or choices)[0][:2] if choices else (3, -1)


def _to_pixels(array: Array) -> Array:
    pixels = array[0] if array.ndim == 4 and len(array) == 1 else array
    if pixels.ndim == 3 and pixels.shape[2] not in MODES:
        pixels = np.moveaxis(pixels, 0, -1)
    if pixels.ndim == 3 and pixels.shape[2] == 1:
        pixels = pixels[..., 0]
    if not pixels.size or pixels.ndim < 2 or pixels.shape[2:] not in ((), (3,), (4,)):
        raise CannotHold(f"it holds one picture, and the prediction has the shape {list(array.shape)}")
    try:
        return np.ascontiguousarray(cast(pixels, "uint8"))
    except Misfit as misfit:
        raise CannotHold(f"it holds pixels: {misfit.problem}") from None
