"""Photographs, sent as a camera saves them, to models on real servers."""

import io
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.datasets import load_sample_image
from torch import nn

from mimeserve.archives.packaging import package
from tests.support.models import JSON, check_error, make_folder
from tests.support.pictures import FORM, STEPS, by_hand, classifier, form, picture, text


@pytest.fixture(scope="module")
def model():
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(3, 4, 5, stride=4), nn.ReLU(), nn.AdaptiveAvgPool2d(3), nn.Flatten())


@pytest.fixture(scope="module")
def endpoint(torchserve, model, tmp_path_factory):
    root = tmp_path_factory.mktemp("images")
    config = {"handler": {"input": {"tensor": {"dtype": "float32", "shape": [-1, 3, -1, -1]}}}}
    package(make_folder(root / "model", model, config=config), root / "photos.mar")
    with torchserve.model("photos", root / "photos.mar") as endpoint:
        yield endpoint


@pytest.fixture(scope="module")
def jpeg():
    """Stored on its side, with the EXIF tag that stands it up."""
    exif, buffer = Image.Exif(), io.BytesIO()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(load_sample_image("china.jpg"))).save(buffer, "JPEG", exif=exif)
    return buffer.getvalue()


@pytest.mark.parametrize("content_type", ["image/jpeg", "application/x-image", "application/octet-stream"])
def test_a_jpeg_gives_what_its_pixels_give(endpoint, model, jpeg, content_type):
    upright = np.rot90(np.asarray(Image.open(io.BytesIO(jpeg))), -1).copy()
    expected = model(torch.from_numpy(upright).permute(2, 0, 1)[None].float())[0]
    reply = endpoint.post(jpeg, content_type, JSON)
    assert reply.status == 200, reply.body
    np.testing.assert_allclose(reply.json(), expected.tolist(), rtol=1e-4, atol=1e-4)


def test_half_a_jpeg_is_refused(endpoint, jpeg):
    check_error(endpoint.post(jpeg[: len(jpeg) // 2], "image/jpeg"), 400, "image.corrupt", "truncated")


@pytest.mark.parametrize("host", ["torchserve", "asgi"])
def test_labels_for_pictures_of_any_size(request, tmp_path, host):
    files = [picture(format="JPEG"), picture(40, 13), picture(9, 9, "TIFF")]
    best = classifier()(torch.from_numpy(np.stack(list(map(by_hand, files))))).softmax(1).max(1)
    expected = [
        pytest.approx({"label_1": "abcdef"[label], "probability_1": probability}, abs=1e-5)
        for probability, label in zip(best.values.tolist(), best.indices.tolist(), strict=True)
    ]
    settings = {"image": STEPS, "top_k": 1, "merge_batches": True}
    config = {"batchSize": 4, "maxBatchDelay": 20, "handler": settings}
    names = json.dumps(dict(enumerate("abcdef")))
    folder = make_folder(tmp_path / "model", classifier(), config=config, index_to_name_json=names)
    with ExitStack() as stack:
        if host == "asgi":
            endpoint = request.getfixturevalue("asgi")(folder).endpoint()
        else:
            package(folder, archive := tmp_path / "labels.mar")
            endpoint = stack.enter_context(request.getfixturevalue("torchserve").model("labels", archive))
        with ThreadPoolExecutor(3) as pool:
            assert [reply.json() for reply in pool.map(endpoint.post, files)] == expected
        for fields in ("cab", "aaa"):
            assert endpoint.post(form(files, fields), FORM).json() == expected
        assert endpoint.post(json.dumps(list(map(text, files))), JSON).json() == expected
        assert endpoint.post(json.dumps(text(files[0])), JSON).json() == expected[0]
        check_error(
            endpoint.post(form([files[0], files[0][:-30]], "aa"), FORM), 400, "image.corrupt", "part 2"
        )
        check_error(endpoint.post('{"inputs": "cat.jpg"}', JSON), 422, "input.url_or_path", "never opened")
