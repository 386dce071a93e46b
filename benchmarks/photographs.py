"""Photographs"""

import io
import json
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from sklearn.datasets import load_sample_image

from benchmarks.report import Report
from benchmarks.timing import Contestant, take_turns
from mimeserve.testing import Client, Reply
from tests.support.models import make_folder
from tests.support.pictures import MEAN, STD

STEPS = {"resize": 256, "crop": 224, "mean": MEAN, "std": STD}
BY_HAND, OURS, FAST = "Pillow by hand", "`image`", "`image` with `fast_decode`"
TARGETS = {BY_HAND: None, OURS: 1, FAST: 3}


def photograph() -> bytes:
    """A small photograph, enlarged and given a sensor's noise, so that it is as long as a camera's file."""
    enlarged = Image.fromarray(load_sample_image("china.jpg")).resize((4000, 3000), Image.Resampling.BICUBIC)
    noise = np.random.default_rng(0).integers(-7, 8, (3000, 4000, 1), np.int16)
    pixels = np.clip(np.asarray(enlarged) + noise, 0, 255).astype(np.uint8)
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=90)
    return file.getvalue()


def by_hand(jpeg: bytes) -> np.ndarray:
    picture = Image.open(io.BytesIO(jpeg)).convert("RGB")
    picture = picture.resize((341, 256), Image.Resampling.BILINEAR).crop((58, 16, 282, 240))
    pixels = (np.asarray(picture, np.float32) / 255 - np.float32(MEAN)) / np.float32(STD)
    return np.ascontiguousarray(pixels.transpose(2, 0, 1))


def run(report: Report) -> None:
    jpeg, differences = photograph(), {}
    expected = by_hand(jpeg)

    def check(name: str, result: np.ndarray | Reply) -> None:
        found = np.load(io.BytesIO(result.body)) if isinstance(result, Reply) else result
        differences[name] = levels = abs(found - expected).transpose(1, 2, 0) * STD * 255
        assert levels.mean() < (2 if name == FAST else 0.001), (name, levels.mean())

    contestants = {BY_HAND: Contestant(partial(by_hand, jpeg), partial(check, BY_HAND))}
    with tempfile.TemporaryDirectory() as scratch:
        for name, steps in ((OURS, STEPS), (FAST, STEPS | {"fast_decode": True})):
            folder = Path(scratch, str(len(contestants)))
            client = Client(make_folder(folder, torch.nn.Identity(), config={"handler": {"image": steps}}))
            post = partial(client.post, jpeg, "image/jpeg", "application/x-npy")
            contestants[name] = Contestant(post, partial(check, name))
        results = take_turns(contestants, report.rounds(15))
    caption = (
        f"From a JPEG of 4,000 by 3,000 pixels and {len(jpeg) / 1e6:.1f} MB to a tensor, in process, with "
        f"`{json.dumps(STEPS)}`. Ours is a whole request and its reply. Differences are in levels of 255."
    )
    columns = ("Way", "Median ms", "Times faster", "Target", "Mean difference", "Largest difference")
    report.table(caption, *columns)
    for name, target in TARGETS.items():
        ratio, levels = results.ratio(BY_HAND, name), differences[name]
        verdict = report.at_least(f"a photograph with {name}", ratio, target)
        report.row(
            name, results.median(name) * 1e3, ratio, verdict, f"{levels.mean():.2f}", f"{levels.max():.0f}"
        )
