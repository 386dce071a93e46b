"""Pictures with more than 8 bits for a value, read without losing any."""

import io
import sys
from typing import TYPE_CHECKING, Any

import numpy as np

from ..values.arrays import Array
from .pictures import bad_depth, bits_of, require_known_range, turned

if TYPE_CHECKING:
    from PIL.Image import Image as Picture

_PLANES, _EXTRA_SAMPLES, _SAMPLE_FORMAT = 284, 338, 339
_LUMA = (0.299, 0.587, 0.114)


def keeps_depth(picture: "Picture", body: bytes, dtype: str | None) -> bool:
    """Whether it has more than 8 bits, and a model of this dtype can take them."""
    return dtype not in ("uint8", "int8", "bool") and bits_of(picture, body) > 8


def white_of(picture: "Picture", body: bytes) -> int:
    """The value of full brightness."""
    require_known_range(picture)
    return (1 << bits_of(picture, body)) - 1


def deep_pixels(picture: "Picture", body: bytes, channels: int) -> Array:
    """The values of a picture that is not loaded yet, as [H, W, C] and turned as its EXIF says."""
    pixels = _grey(picture, body) if len(picture.getbands()) == 1 else _colour(picture, body)
    colours, alpha = np.split(pixels, [1 if pixels.shape[2] < 3 else 3], axis=2)
    if channels == 1:
        return colours if colours.shape[2] == 1 else np.rint(colours @ _LUMA).astype(pixels.dtype)[..., None]
    planes = [np.broadcast_to(colours, (*pixels.shape[:2], 3))]
    if channels == 4 and not alpha.size:
        is_opaque = (colours != picture.info.get("transparency", -1)).any(axis=2, keepdims=True)
        alpha = (is_opaque * white_of(picture, body)).astype(pixels.dtype)
    return np.concatenate([*planes, alpha] if channels == 4 else planes, axis=2)


def _grey(picture: "Picture", body: bytes) -> Array:
    if picture.format != "TIFF" or picture.mode.startswith("I;16"):
        return np.asarray(turned(picture)).astype(np.uint16)[..., None]
    if body.startswith(b"MM") and picture.info.get("compression") != "raw":  # Pillow swaps its bytes twice
        raise bad_depth("a TIFF of such values to be little-endian or uncompressed", "neither")
    is_unsigned = picture.getexif().get(_SAMPLE_FORMAT, 1) in (1, (1,))
    grey = np.array(picture)[..., None]
    return grey.view(np.uint32) if is_unsigned else grey


def _colour(picture: "Picture", body: bytes) -> Array:
    """Read 16-bit colour in two passes: Pillow keeps the high bytes, or the low ones if told to swap."""
    tags = picture.getexif() if picture.format == "TIFF" else {}
    if picture.mode == "CMYK" or tags.get(_PLANES) == 2 or tags.get(_EXTRA_SAMPLES) in (1, (1,)):
        raise bad_depth("16-bit colour as plain RGB or RGBA", "CMYK, separate planes or premultiplied alpha")
    again: Any = type(picture)(io.BytesIO(body))  # type: ignore[call-arg]
    arguments = again.tile[0][3]
    layout = arguments if isinstance(arguments, str) else arguments[0]
    if layout == "LA;16B":  # its four bytes fit in one pixel
        return _read_as(again, "RGBA").view(">u2").astype(np.uint16)
    is_little = layout.endswith("L") or (layout.endswith("N") and sys.byteorder == "little")
    low = _read_as(again, layout[:-1] + ("B" if is_little else "L"))
    pixels: Array = np.asarray(turned(picture)).astype(np.uint16) << 8 | low
    return pixels


def _read_as(picture: Any, layout: str) -> Array:
    for place, tile in enumerate(picture.tile):
        arguments = layout if isinstance(tile[3], str) else (layout, *tile[3][1:])
        picture.tile[place] = getattr(tile, "_make", tuple)((*tile[:3], arguments))  # named from Pillow 11
    return np.asarray(turned(picture))
