"""A picture of 16 bits reaches the model with all of them, if its dtype can take them."""

import struct
import zlib

import numpy as np
import pytest

from tests.support.models import NPY, read

GREY = np.array([[10, 300], [1000, 4095]], np.uint16)[..., None]
RGB = np.dstack([GREY, GREY + 1, 65535 - GREY])
both = pytest.mark.parametrize("pixels", [GREY, RGB], ids=["grey", "RGB"])
ECHO = """
    def model_fn(folder):
        return lambda pixels: pixels
"""


def png(pixels):
    """Pillow cannot write deep colour."""
    height, width, channels = pixels.shape
    head = struct.pack(">IIBB3x", width, height, 16, {1: 0, 3: 2}[channels])
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in pixels)
    chunks = (b"IHDR" + head, b"IDAT" + zlib.compress(rows), b"IEND")
    framed = (
        struct.pack(">I", len(each) - 4) + each + struct.pack(">I", zlib.crc32(each)) for each in chunks
    )
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def received(serve, pixels, **settings):
    reply = serve(inference=ECHO, config={"handler": settings}).post(png(pixels), "image/png", NPY)
    assert reply.status == 200, reply.body
    return read(reply.body, NPY)


@both
@pytest.mark.parametrize(("dtype", "lost_bits"), [("float32", 0), ("uint16", 0), ("uint8", 8)])
def test_a_declared_tensor(serve, pixels, dtype, lost_bits):
    tensor = {"dtype": dtype, "shape": list(pixels.shape)}
    assert received(serve, pixels, input={"tensor": tensor}) == (pixels >> lost_bits).tolist()


@both
@pytest.mark.parametrize(
    ("steps", "white"), [({}, 65535), ({"rescale": False}, 1), ({"dtype": "uint16"}, 1)], ids=str
)
def test_the_setting_image(serve, pixels, steps, white):
    steps = {"channels": pixels.shape[2], "layout": "NHWC", **steps}
    np.testing.assert_allclose(received(serve, pixels, image=steps), pixels / white, rtol=1e-6)


@both
def test_resizing_keeps_the_depth(serve, pixels):
    steps = {"channels": pixels.shape[2], "resize": 1, "interpolation": "box", "rescale": False}
    found = np.ravel(received(serve, pixels, image=steps))
    np.testing.assert_allclose(found, pixels.mean(axis=(0, 1)), atol=0.5)
