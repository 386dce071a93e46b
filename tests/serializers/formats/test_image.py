import io
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

from mimeserve import encode
from tests.support.bodies import assert_same, read, refusal

ANY = "application/x-image"
RGBA = np.random.default_rng(0).integers(0, 256, (6, 8, 4), np.uint8)
RGB = RGBA[..., :3]
GREY = np.asarray(Image.fromarray(RGB).convert("L"))


def save(picture, format="PNG", **settings):
    buffer = io.BytesIO()
    (Image.fromarray(picture) if isinstance(picture, np.ndarray) else picture).save(
        buffer, format, **settings
    )
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        *((shape, RGB) for shape in (None, (-1, -1, -1), (6, 8, 3), (-1, -1, -1, 3), (1, 224, 224, 3))),
        *((shape, RGB.transpose(2, 0, 1)) for shape in ((3, -1, -1), (-1, 3, 6, 8), (-1, -1, 6, 8))),
        ((-1, 6, 8, 4), RGBA),
        ((-1, 1, 6, 8), GREY[None]),
        ((6, 8, 1), GREY[..., None]),
        ((-1, 6, 8), GREY),
        ((6, 8), GREY),
    ],
)
def test_the_declared_shape_decides(shape, expected):
    assert_same(read(save(RGBA), shape=shape), expected)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_rotation(format, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    body = save(RGB, format, exif=exif)
    # Not from the body itself, since Pillow 10 would turn a TIFF twice.
    expected = Image.fromarray(np.asarray(Image.open(io.BytesIO(save(RGB, format)))))
    expected.getexif()[0x0112] = orientation
    assert_same(read(body, ANY), np.asarray(ImageOps.exif_transpose(expected)))
    assert read(body, ANY).shape == ((8, 6, 3) if orientation > 4 else (6, 8, 3))


def test_colour_modes():
    palette = Image.new("P", (2, 1))
    palette.putpalette([9, 8, 7, 1, 2, 3])
    palette.putpixel((1, 0), 1)
    assert read(save(palette, transparency=0), shape=(1, 2, 4)).tolist() == [[[9, 8, 7, 0], [1, 2, 3, 255]]]
    cyan = Image.new("CMYK", (1, 1), (255, 0, 0, 0))
    assert read(save(cyan, "JPEG", quality=100)).tolist() == [[[0, 255, 255]]]
    assert_same(read(save(GREY.astype(np.uint16) * 257), dtype="uint8"), np.dstack([GREY] * 3))
    assert_same(read(save(GREY > 99), shape=(6, 8)), (GREY > 99) * np.uint8(255))


def huge(format):
    body = save(RGB, format, exif=b"Exif\0\0II*\0\x08\0\0\0\0\0\0\0\0\0")
    if format == "JPEG":
        return body.replace(b"\x08\0\x06\0\x08", b"\x08\xf0\0\xf0\0")
    if format == "WEBP":
        return body[:24] + b"\xff\xff\0" * 2 + body[30:]
    header = b"IHDR" + b"\0\1\0\0" * 2 + body[24:29]
    return body[:12] + header + zlib.crc32(header).to_bytes(4, "big") + body[33:]


def with_scans(count, side=8):
    body = save(RGB, "JPEG", progressive=True)
    body = body.replace(b"\x08\0\x06\0\x08", b"\x08" + side.to_bytes(2, "big") * 2)
    last = body[body.rindex(b"\xff\xda") : -2]
    return body[:-2] + last * (count - body.count(b"\xff\xda")) + body[-2:]


def test_what_follows_a_jpeg_has_no_scans():
    """Phones put a video there."""
    body = save(RGB, "JPEG", progressive=True)
    assert_same(read(body + b"\xff\xda\0\2" * 200), np.asarray(Image.open(io.BytesIO(body))))


@pytest.mark.parametrize("format", ["GIF", "BMP", "TIFF"])
def test_formats_that_are_only_read(format):
    for content_type in (f"image/{format.lower()}", ANY, "application/octet-stream"):
        assert_same(read(save(RGB, format), content_type), RGB)
    assert refusal(encode, RGB, f"image/{format.lower()}") == (406, "media.not_acceptable")


MOVING = {"save_all": True, "append_images": [Image.fromarray(255 - RGB)]}
REFUSALS = {
    **{f"cut {each}": (save(RGB, each)[:-20], 400, "image.corrupt") for each in ("JPEG", "PNG", "WEBP")},
    **{f"huge {each}": (huge(each), 413, "limit.elements") for each in ("JPEG", "PNG", "WEBP")},
    **{f"moving {each}": (save(RGB, each, **MOVING), 400, "image.animated") for each in ("PNG", "WEBP")},
    **{each: (save(RGB, each), 400, "image.bad_header") for each in ("EPS", "PPM")},
    **{f"cut {each}": (save(RGB, each)[:-20], 400, "image.corrupt") for each in ("GIF", "BMP", "TIFF")},
    **{f"moving {each}": (save(RGB, each, **MOVING), 400, "image.animated") for each in ("GIF", "TIFF")},
    "huge GIF": (b"GIF89a" + b"\xff" * 4 + save(RGB, "GIF")[10:], 413, "limit.elements"),
    "huge BMP": (save(RGB, "BMP").replace(b"\x08\0\0\0\x06\0\0\0", b"\0\0\1\0" * 2), 413, "limit.elements"),
    "many scans": (with_scans(101), 413, "limit.parts"),
    "scans of a large picture": (with_scans(100, 5000), 413, "limit.elements"),
}


@pytest.mark.parametrize(("body", "status", "code"), REFUSALS.values(), ids=REFUSALS)
def test_refusals(body, status, code):
    assert refusal(read, body, ANY) == (status, code)


def test_floats_have_no_range_to_narrow():
    assert refusal(read, save(GREY.astype("f4"), "TIFF"), ANY, dtype="uint8") == (400, "image.bad_depth")


@pytest.mark.parametrize("accept", ["image/png", "image/webp", "image/*"])
def test_lossless_replies(accept):
    for value, pixels in [(RGB, RGB), (RGBA, RGBA), (RGB.transpose(2, 0, 1)[None].astype("f4"), RGB)]:
        assert_same(np.asarray(Image.open(io.BytesIO(encode(value, accept)[0]))), pixels)


def test_jpeg_reply():
    picture = Image.open(io.BytesIO(encode(GREY, "image/jpeg")[0]))
    assert picture.format == "JPEG"
    np.testing.assert_allclose(np.asarray(picture, float), GREY, atol=12)


@pytest.mark.parametrize("value", [RGB / 255, RGB.astype(int) + 255, RGBA, np.zeros((2, 6, 8, 3)), [1], "a"])
def test_what_is_no_jpeg(value):
    assert refusal(encode, value, "image/jpeg") == (406, "media.cannot_hold")


def test_wildcards_give_no_image():
    assert encode(RGB, "image/jpeg, */*")[1] == "application/json"
    assert refusal(encode, RGB, ANY) == (406, "media.not_acceptable")
