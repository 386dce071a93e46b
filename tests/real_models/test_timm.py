"""Folders that timm has saved, against timm itself."""

import io
import json

import numpy as np
import pytest
import timm
import torch
from PIL import Image, ImageOps
from timm.models._hub import save_for_hf

from mimeserve.archives.packaging import package
from mimeserve.handler.hosts.local import LocalModel
from mimeserve.testing import Client
from tests.support.models import JSON, NPY, check_error, make_folder, npy
from tests.support.pictures import picture, text
from tests.support.servers import AsgiServer

LABELS, PNG = ["cat", "dog", "owl"], "image/png"
(TURNED := Image.Exif())[0x0112] = 6
FILES = [picture(120, 170), picture(90, 40, "JPEG", exif=TURNED), picture(50, 60, mode="L")]


def save(folder, config=None, is_safe=True, **arguments):
    torch.manual_seed(0)
    network = timm.create_model("test_vit", **{"num_classes": 3, **arguments}).eval()
    save_for_hf(network, folder, config, safe_serialization=is_safe)
    return network


def tensors_for(network, files, mode="RGB"):
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    pictures = (ImageOps.exif_transpose(Image.open(io.BytesIO(file))).convert(mode) for file in files)
    return torch.stack(list(map(transform, pictures)))


def outputs_of(network, files, mode="RGB"):
    return network(tensors_for(network, files, mode)).detach()


def assert_answers(endpoint, network, labels):
    logits = outputs_of(network, FILES)
    np.testing.assert_allclose(endpoint.post(FILES[0], PNG).json(), logits[0], atol=1e-4)
    reply = endpoint.post(json.dumps(list(map(text, FILES))), JSON, f"{JSON}; top_k=1").json()
    assert reply == [
        {"label_1": labels(row.argmax().item()), "probability_1": pytest.approx(row.max().item(), abs=1e-4)}
        for row in logits.softmax(1)
    ]


@pytest.mark.parametrize("is_safe", [True, False], ids=["safetensors", "bin"])
def test_a_tiny_model(tmp_path, is_safe):
    network = save(tmp_path, {"label_names": LABELS}, is_safe)
    with Client(tmp_path) as client:
        assert_answers(client, network, LABELS.__getitem__)
        logits = outputs_of(network, FILES)
        assert client.post(FILES[0], PNG, f"{JSON}; output=label").json() == {
            "label": LABELS[logits[0].argmax()]
        }
        np.testing.assert_allclose(
            client.post(npy(tensors_for(network, FILES)), NPY).json(), logits, atol=1e-4
        )
        check_error(client.post(npy(np.zeros((1, 3, 160, 160), "u1")), NPY), 422, "input.dtype")
        check_error(client.post(npy(np.zeros((1, 2, 160, 160), "f4")), NPY), 422, "model.refused")
        check_error(client.post(picture(1, 60_000), PNG), 413, "limit.elements", "after resizing")
        check_error(client.post('"/tmp/cat.jpg"', JSON), 422, "input.url_or_path")


def test_an_archive_on_both_servers(tmp_path, torchserve):
    network = save(tmp_path / "saved", {"label_names": LABELS})
    package(tmp_path / "saved", archive := tmp_path / "tiny.mar")
    with AsgiServer(archive) as server:
        assert_answers(server.endpoint(), network, LABELS.__getitem__)
    with torchserve.model("tiny", archive) as endpoint:
        assert_answers(endpoint, network, LABELS.__getitem__)


def test_a_model_from_the_hub(download, serve):
    folder = download("timm/resnet18.a1_in1k")
    network = timm.create_model(f"local-dir:{folder}", pretrained=True).eval()
    assert_answers(serve(folder), network, timm.data.ImageNetInfo().index_to_description)


@pytest.mark.parametrize(("arguments", "mode"), [({"num_classes": 0}, "RGB"), ({"in_chans": 1}, "L")])
def test_embeddings_and_grey_pictures(tmp_path, arguments, mode):
    network = save(tmp_path, **arguments)
    saved = timm.create_model(f"local-dir:{tmp_path}", pretrained=True)
    expected = network(tensors_for(saved, FILES[:1], mode)).detach()[0]
    with Client(tmp_path) as client:
        np.testing.assert_allclose(client.post(FILES[0], PNG).json(), expected, atol=1e-4)


def test_settings_and_names_come_before_the_configuration(tmp_path):
    network = save(tmp_path, {"label_names": LABELS})
    config = {"handler": {"image": {}, "output": ["label", "score"]}}
    make_folder(tmp_path, config=config, index_to_name_json=json.dumps(dict(enumerate("abc"))))
    file = picture(160, 160)
    logits = network(torch.tensor(np.array(Image.open(io.BytesIO(file)))).permute(2, 0, 1)[None] / 255)[0]
    with Client(tmp_path) as client:
        label, *scores = client.post(file, PNG).json().values()
    assert (label, scores) == ("abc"[logits.argmax()], pytest.approx(logits.tolist(), abs=1e-4))


def test_merged_requests(tmp_path):
    network = save(tmp_path)
    model = LocalModel(make_folder(tmp_path, config={"handler": {"merge_batches": True}}))
    replies = model([model.request(file, {"Content-Type": "application/x-image"}) for file in FILES])
    np.testing.assert_allclose(
        [json.loads(each.body) for each in replies], outputs_of(network, FILES), atol=1e-4
    )
