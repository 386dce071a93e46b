"""The setting `image` against torchvision's own transforms, detectors and segmenters."""

import io
import json
import random

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from torchvision import models, transforms
from torchvision.models.detection.transform import resize_boxes

from mimeserve.testing import Client
from tests.support.models import JSON, make_folder
from tests.support.pictures import MEAN, STD, picture, text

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


def as_tensor(file, size):
    return transforms.ToTensor()(transforms.Resize(size)(Image.open(io.BytesIO(file))))


@pytest.mark.parametrize("is_scripted", [True, False])
def test_a_detector(tmp_path, is_scripted):
    torch.manual_seed(0)
    options = {"weights_backbone": None, "num_classes": 3, "min_size": 64, "box_detections_per_img": 5}
    detector = models.detection.fasterrcnn_mobilenet_v3_large_320_fpn(**options).eval()
    config = {"handler": {"image": {"resize": 64, "boxes": "boxes"}}}
    make_folder(tmp_path, detector if is_scripted else None, config=config)
    if not is_scripted:
        torch.save(detector, tmp_path / "model.pt")
    sizes = [(120, 160), (90, 50)]
    files = [picture(*size) for size in sizes]
    with Client(tmp_path) as client:
        reply = client.post(json.dumps(list(map(text, files))), JSON).json()
    for file, size, found in zip(files, sizes, reply[1] if is_scripted else reply, strict=True):
        tensor = as_tensor(file, 64)
        with torch.no_grad():
            (expected,) = detector([tensor])
        assert found["labels"] == expected["labels"].tolist() != []
        np.testing.assert_allclose(
            found["boxes"], resize_boxes(expected["boxes"], tensor.shape[1:], size), atol=1e-3
        )


def test_a_segmenter(tmp_path, serve):
    torch.manual_seed(0)
    segmenter, file = models.segmentation.lraspp_mobilenet_v3_large(weights_backbone=None), picture(48, 100)
    torch.optim.swa_utils.update_bn(
        [as_tensor(file, [64, 64])[None]], segmenter
    )  # or one class would fill it
    logits = segmenter.eval()(as_tensor(file, [64, 64])[None])["out"]
    expected = torch.nn.functional.interpolate(logits, (48, 100), mode="bilinear")[0].argmax(0)
    folder = make_folder(
        tmp_path, segmenter, config={"handler": {"image": {"resize": [64, 64], "mask": "out"}}}
    )
    reply = serve(folder).post(file, "image/png", "image/png")
    np.testing.assert_array_equal(Image.open(io.BytesIO(reply.body)), expected)
    assert len(expected.unique()) > 1
