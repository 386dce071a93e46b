"""JPEG, PNG and WebP pictures, as arrays of 0 to 255."""

import io
import struct
import zlib
from collections.abc import Mapping
from importlib import import_module
from types import MappingProxyType
from typing import Any

import numpy as np

from ..base import Options, Serializer
from ..budget import Budget, failing_as
from ..errors import CannotHold, Misfit, quote, unreadable
from ..limits import Limits
from ..room import require_room
from ..values import value_of
from ..values.arrays import Array, cast

_MODES = {1: "L", 3: "RGB", 4: "RGBA"}


class Image(Serializer):
    """Any of the three is read under any of their names, since files are often misnamed."""

    media_type = "application/x-image"
    needs = ("PIL", "pillow")

    def decode(self, body: bytes, options: Options) -> Array | bytes:
        if options.wants == "files":
            return body
        plugin = _plugin(body)
        if plugin is None:
            message = f"byte 0: expected a JPEG, PNG or WebP image, found {quote(body[:12])}"
            raise unreadable("image.bad_header", message, byte=0)
        from PIL import ImageOps

        with failing_as("image.corrupt", f"a whole {plugin.upper()} image"):
            picture = _open(body, plugin, options.limits)
            ImageOps.exif_transpose(picture, in_place=True)
            channels, axis = _layout(options.shape, picture.height, picture.width)
            options.limits.check_array(picture.height * picture.width * channels, 1)
            pixels = np.asarray(_to_8_bits(picture).convert(_MODES[channels]))
        return pixels if axis is None else np.ascontiguousarray(np.moveaxis(np.atleast_3d(pixels), -1, axis))


class _Writable(Image):
    plugin: str
    longest_side: int
    has_alpha = True
    settings: Mapping[str, Any] = MappingProxyType({})

    def recognises(self, body: bytes) -> bool:
        return _plugin(body) == self.plugin

    def encode(self, value: object, options: Options) -> bytes:
        if isinstance(value, bytes) and self.recognises(value):
            return value
        pixels = _to_pixels(value_of(value).as_array())
        if pixels.shape[2:] == (4,) and not self.has_alpha:
            raise CannotHold("it has no alpha channel, and the prediction has 4 channels")
        if max(pixels.shape) > self.longest_side:
            raise CannotHold(f"it holds at most {self.longest_side:,} pixels a side")
        require_room(1, options.room)  # only compressing it tells more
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


def _plugin(body: bytes) -> str | None:
    if body.startswith(b"\xff\xd8\xff"):
        return "Jpeg"
    if body.startswith(b"\x89PNG\r\n\x1a\n"):
        return "Png"
    return "WebP" if body.startswith(b"RIFF") and body.startswith(b"WEBP", 8) else None


def _open(body: bytes, plugin: str, limits: Limits) -> Any:
    """The picture, with no pixel read yet. Only the one plugin sees the body."""
    if plugin == "Png":
        _check_chunks(body, limits)
    elif body.startswith(b"WEBPVP8X", 8):  # its canvas is allocated on opening
        width, height = (int.from_bytes(body[at : at + 3], "little") + 1 for at in (24, 27))
        _check_size(width, height, limits)
    picture = getattr(import_module(f"PIL.{plugin}ImagePlugin"), f"{plugin}ImageFile")(io.BytesIO(body))
    _check_size(picture.width, picture.height, limits)
    if (frames := getattr(picture, "n_frames", 1)) > 1:
        raise unreadable("image.animated", f"expected one picture, found an animation of {frames} frames")
    return picture


def _check_size(width: int, height: int, limits: Limits) -> None:
    limits.check("elements", width * height)
    # Pillow holds four bytes for a pixel, and a pointer for a row.
    limits.check("decompressed_bytes", (4 * width + 8) * height)


def _check_chunks(png: bytes, limits: Limits) -> None:
    """Pillow skips the pixels' checksums, and allocates an animation's canvas on opening."""
    start, kind, budget = 8, b"", Budget(limits)
    while kind != b"IEND":
        budget.spend(parts=1)
        kind, end = png[start + 4 : start + 8], start + 8 + int.from_bytes(png[start : start + 4], "big")
        if zlib.crc32(memoryview(png)[start + 4 : end]).to_bytes(4, "big") != png[end : end + 4]:
            raise ValueError(f"the chunk at byte {start} is cut short or damaged")
        if kind == b"IHDR":
            width, height = struct.unpack_from(">II", png, start + 8)
            _check_size(width, height, limits)
        start = end + 4


def _to_8_bits(picture: Any) -> Any:
    """Pillow scales 16-bit colour by keeping the high byte, but would clip 16-bit grey."""
    if not picture.mode.startswith("I"):
        return picture.convert("RGBA") if "transparency" in picture.info else picture
    from PIL.Image import fromarray

    grey = np.asarray(picture)
    is_opaque = grey != picture.info.get("transparency", -1)
    return fromarray(np.dstack([(grey >> 8).astype(np.uint8), is_opaque * np.uint8(255)]))


def _layout(shape: tuple[int, ...] | None, height: int, width: int) -> tuple[int, int | None]:
    """The number of channels that a declared shape asks for, and their axis if they have one."""
    if shape is None or len(shape) not in (3, 4):
        return (1, None) if shape and len(shape) == 2 else (3, -1)
    first, middle, last = shape[-3:]
    choices: list[tuple[int, int | None, tuple[int, int]]] = []
    if last in _MODES:
        choices.append((last, -1, (first, middle)))
    if first in _MODES:
        choices.append((first, 0, (middle, last)))
    if first == -1 and last != -1:  # the open axis is the batch, unless the shape has another
        choices.append((1, None, (middle, last)) if len(shape) == 3 else (3, 0, (middle, last)))
    fitting = [each for each in choices if each[2][0] in (-1, height) and each[2][1] in (-1, width)]
    return (fitting or choices)[0][:2] if choices else (3, -1)


def _to_pixels(array: Array) -> Array:
    pixels = array[0] if array.ndim == 4 and len(array) == 1 else array
    if pixels.ndim == 3 and pixels.shape[2] not in _MODES:
        pixels = np.moveaxis(pixels, 0, -1)
    if pixels.ndim == 3 and pixels.shape[2] == 1:
        pixels = pixels[..., 0]
    if not pixels.size or pixels.ndim < 2 or pixels.shape[2:] not in ((), (3,), (4,)):
        raise CannotHold(f"it holds one picture, and the prediction has the shape {list(array.shape)}")
    try:
        return np.ascontiguousarray(cast(pixels, "uint8"))
    except Misfit as misfit:
        raise CannotHold(f"it holds pixels: {misfit.problem}") from None
