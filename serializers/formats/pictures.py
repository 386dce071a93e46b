"""Opening a picture with Pillow, within the limits."""

import io
import re
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import TYPE_CHECKING

import numpy as np

from ..budget import Budget, failing_as
from ..errors import RequestError, quote, unreadable
from ..limits import Limits, check_count, too_large

if TYPE_CHECKING:
    from PIL.Image import Image as Picture

MODES = {1: "L", 3: "RGB", 4: "RGBA"}
"""By the number of channels."""
_STARTS = re.compile(
    rb"(?P<Jpeg>\xff\xd8\xff)|(?P<Png>\x89PNG\r\n\x1a\n)|(?P<WebP>RIFF....WEBP)|(?P<Gif>GIF8[79]a.*?\0)"
    rb"|(?P<Bmp>BM.{12}[\x0c-\x7c]\0\0\0)|(?P<Tiff>II[*+]\0|MM\0[*+])",
    re.DOTALL,
)
_MARKER = re.compile(rb"\xff[\xc0-\xcf\xd9-\xfe]")
_USUAL_SCANS, _MOST_SCANS = 20, 100  # encoders write 6 to 18
_ORIENTATION, _BITS, _TILE_WIDTH, _TILE_HEIGHT = 274, 258, 322, 323
_TURNS = {
    2: "FLIP_LEFT_RIGHT",
    3: "ROTATE_180",
    4: "FLIP_TOP_BOTTOM",
    5: "TRANSPOSE",
    6: "ROTATE_270",
    7: "TRANSVERSE",
    8: "ROTATE_90",
}


def plugin_of(body: bytes) -> str | None:
    """Pillow's name for the format."""
    return start.lastgroup if (start := _STARTS.match(body, 0, 1200)) else None


@contextmanager
def opened(body: bytes, budget: Budget) -> Iterator["Picture"]:
    """The picture, with no pixel read yet. A failure to read them inside the block is a 400."""
    if (plugin := plugin_of(body)) is None:
        message = f"byte 0: expected a JPEG, PNG, WebP, GIF, BMP or TIFF image, found {quote(body[:12])}"
        raise unreadable("image.bad_header", message, byte=0)
    from PIL.Image import DecompressionBombError

    with failing_as("image.corrupt", f"a whole {plugin.upper()} image"):
        try:
            yield _open(body, plugin, budget)
        except DecompressionBombError:
            raise too_large("elements", budget.limits.elements) from None


def is_on_its_side(picture: "Picture") -> bool:
    """Whether `upright` will swap its width and height. A TIFF's are swapped already."""
    return picture.format != "TIFF" and picture.getexif().get(_ORIENTATION) in (5, 6, 7, 8)


def upright(picture: "Picture", channels: int) -> "Picture":
    """Its pixels, in 8 bits and turned as its EXIF says. They are copied only if they change."""
    require_known_range(picture)
    spare_bits = 4 if picture.format == "TIFF" and picture.getexif().get(_BITS) in (12, (12,)) else 8
    picture = _to_8_bits(turned(picture), spare_bits)
    return picture if picture.mode == MODES[channels] else picture.convert(MODES[channels])


def turned(picture: "Picture") -> "Picture":
    from PIL.Image import Transpose

    picture.load()  # which turns a TIFF
    turn = None if picture.format == "TIFF" else _TURNS.get(picture.getexif().get(_ORIENTATION, 1))
    return picture.transpose(Transpose[turn]) if turn else picture


def bits_of(picture: "Picture", body: bytes) -> int:
    """The bits of each value in the file. Pillow's mode does not tell, since it has no deep colour."""
    if picture.format == "TIFF":
        return int(np.max(picture.getexif().get(_BITS, 1)))
    return body[body.index(b"IHDR") + 12] if picture.format == "PNG" else 8


def require_known_range(picture: "Picture") -> None:
    if picture.format == "TIFF" and picture.mode in ("I", "F"):
        raise bad_depth("unsigned pixels of up to 16 bits", "ones of no known range")


def bad_depth(expected: str, found: str) -> RequestError:
    return unreadable("image.bad_depth", f"expected {expected}, found {found}: send an array")


def spend_on(width: int, height: int, budget: Budget) -> None:
    is_first = not budget.elements
    try:
        # Pillow holds four bytes for a pixel, and a pointer for a row.
        budget.spend(width * height, (4 * width + 8) * height)
    except RequestError as error:
        others = "" if is_first else ", with the pictures before it"
        error.message += f" in a picture of {width:,} by {height:,} pixels{others}"
        raise


def _open(body: bytes, plugin: str, budget: Budget) -> "Picture":
    """Open the picture with the Pillow plugin of its format, and with no other."""
    # These three allocate a canvas on opening.
    if plugin == "Png":
        _check_chunks(body, budget.limits)
    elif plugin == "Gif":
        width, height = struct.unpack_from("<HH", body, 6)
        spend_on(width, height, Budget(budget.limits))
    elif body.startswith(b"WEBPVP8X", 8):
        width, height = (int.from_bytes(body[at : at + 3], "little") + 1 for at in (24, 27))
        spend_on(width, height, Budget(budget.limits))
    kind = getattr(import_module(f"PIL.{plugin}ImagePlugin"), f"{plugin}ImageFile")
    picture: Picture = kind(io.BytesIO(body))
    spend_on(picture.width, picture.height, budget)
    if getattr(picture, "is_animated", False):
        several = "several pages" if plugin == "Tiff" else "an animation"
        raise unreadable("image.animated", f"expected one picture, found {several}: send each by itself")
    if plugin == "Jpeg":
        _check_scans(body, picture, budget)
    elif plugin == "Tiff":
        tags = picture.getexif()
        spend_on(tags.get(_TILE_WIDTH, 0), tags.get(_TILE_HEIGHT, 0), Budget(budget.limits))
    return picture


def _check_chunks(png: bytes, limits: Limits) -> None:
    """Check each chunk's checksum, which Pillow skips for pixels, and the declared size."""
    start, kind, budget = 8, b"", Budget(limits)
    while kind != b"IEND":
        budget.spend(parts=1)
        kind, end = png[start + 4 : start + 8], start + 8 + int.from_bytes(png[start : start + 4], "big")
        if zlib.crc32(memoryview(png)[start + 4 : end]).to_bytes(4, "big") != png[end : end + 4]:
            raise ValueError(f"the chunk at byte {start} is cut short or damaged")
        if kind == b"IHDR":
            width, height = struct.unpack_from(">II", png, start + 8)
            spend_on(width, height, Budget(limits))
        start = end + 4


def _check_scans(jpeg: bytes, picture: "Picture", budget: Budget) -> None:
    """Limit the scans of a JPEG. Each makes the decoder pass over the whole picture, however small it is."""
    scans, start = 0, 2
    while (marker := _MARKER.search(jpeg, start)) and marker[0] != b"\xff\xd9":
        budget.spend(parts=scans > 0)  # Pillow has read those before the first scan
        start = marker.end()
        if marker[0] == b"\xff\xda":
            if not (scans or picture.info.get("progressive")) and jpeg[start + 2] == len(picture.getbands()):
                return  # it is the only one that will be read
            scans += 1
            check_count(scans, _MOST_SCANS, "scans in a progressive JPEG")
        start += int.from_bytes(jpeg[start : start + 2], "big")
    try:
        budget.spend(picture.width * picture.height * max(scans - _USUAL_SCANS, 0) // _USUAL_SCANS)
    except RequestError as error:
        error.message += f" in the {scans} scans of a progressive JPEG"
        raise


def _to_8_bits(picture: "Picture", spare_bits: int) -> "Picture":
    """Pillow scales 16-bit colour by keeping the high byte, but would clip 16-bit grey."""
    if not picture.mode.startswith("I"):
        return picture.convert("RGBA") if "transparency" in picture.info else picture
    from PIL.Image import fromarray

    grey = np.asarray(picture)
    is_opaque = grey != picture.info.get("transparency", -1)
    return fromarray(np.dstack([(grey >> spare_bits).astype(np.uint8), is_opaque * np.uint8(255)]))
