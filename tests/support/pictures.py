"""Pictures, and what a model should be given for them."""

import io
from base64 import b64encode

import numpy as np
import torch
from PIL import Image, ImageOps

MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
STEPS = {"resize": 10, "crop": 8, "mean": MEAN, "std": STD}
FORM = "multipart/form-data; boundary=boundary"


def picture(height=12, width=17, format="PNG", mode="RGB", **settings):
    pixels = np.random.default_rng([height, width]).integers(0, 256, (height, width, 4), np.uint8)
    buffer = io.BytesIO()
    Image.fromarray(pixels).convert(mode).save(buffer, format, **settings)
    return buffer.getvalue()


def by_hand(file):
    """`STEPS`, with Pillow alone."""
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(file))).convert("RGB")
    width, height = (int(10 * side / min(image.size)) for side in image.size)
    top, left = round((height - 8) / 2), round((width - 8) / 2)
    pixels = np.asarray(image.resize((width, height), Image.BILINEAR))[top : top + 8, left : left + 8]
    return ((pixels / 255 - MEAN) / STD).transpose(2, 0, 1).astype(np.float32)


def classifier(*last):
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * 8 * 8, 6), *last)


def text(file):
    return b64encode(file).decode()


def form(files, names):
    head = '--boundary\r\nContent-Disposition: form-data; name="{}"; filename="a"\r\n\r\n'
    parts = (head.format(name).encode() + file + b"\r\n" for name, file in zip(names, files, strict=True))
    return b"".join(parts) + b"--boundary--\r\n"
