"""The setting `image` against torchvision's own transforms. It is skipped where that is not installed."""

import io
import random

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps

from mimeserve.testing import Client
from tests.support.models import make_folder
from tests.support.pictures import MEAN, STD, picture

transforms = pytest.importorskip("torchvision.transforms")

KINDS = [("JPEG", "RGB"), ("JPEG", "L"), ("JPEG", "CMYK"), ("PNG", "RGBA"), ("PNG", "P"), ("PNG", "1")]
KINDS += [("GIF", "P"), ("BMP", "RGB"), ("TIFF", "RGB"), ("WEBP", "RGB")]


@pytest.mark.parametrize("seed", range(100))
def test_the_same_tensor(tmp_path, seed):
    chance = random.Random(seed)

    def size():
        return chance.choice([chance.randint(1, 80), [chance.randint(1, 80), chance.randint(1, 80)]])

    steps = {"resize": size(), "crop": size(), "mean": MEAN, "std": STD}
    steps["interpolation"] = chance.choice(["bilinear", "bicubic", "nearest", "lanczos", "box", "hamming"])
    reference = transforms.Compose(
        [
            transforms.Resize(steps["resize"], transforms.InterpolationMode(steps["interpolation"])),
            transforms.CenterCrop(steps["crop"]),
            transforms.ToTensor(),
            transforms.Normalize(MEAN, STD),
        ]
    )
    with Client(make_folder(tmp_path, torch.nn.Identity(), config={"handler": {"image": steps}})) as client:
        for format, mode in KINDS:
            (exif := Image.Exif())[0x0112] = chance.randint(1, 8)
            file = picture(chance.randint(1, 200), chance.randint(1, 200), format, mode, exif=exif)
            expected = reference(ImageOps.exif_transpose(Image.open(io.BytesIO(file))).convert("RGB"))
            found = np.load(io.BytesIO(client.post(file, None, "application/x-npy").body))
            np.testing.assert_array_equal(found, expected.numpy(), strict=True)
