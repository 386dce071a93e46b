"""Boxes and masks come back in the coordinates of the picture that was sent."""

import io
import json

import numpy as np
import onnx
import pytest
import torch
from PIL import Image

from mimeserve.handler.common.errors import LoadError
from mimeserve.handler.hosts.local import LocalModel
from mimeserve.testing import Client
from tests.support.models import JSON, NPY, check_error, make_folder, npy
from tests.support.pictures import picture, text

PNG = "image/png"
BOX = [300, 100, 399, 199]


class Locator(torch.nn.Module):
    """The corners of a white rectangle on black, to a part of a pixel."""

    def forward(self, pictures):
        edges = []
        for shades in (pictures[:, 0].amax(1), pictures[:, 0].amax(2)):
            length = shades.sum(1)
            middle = (shades * (torch.arange(shades.shape[1]) + 0.5)).sum(1) / length
            edges += [middle - length / 2, middle + length / 2]
        return torch.stack([edges[0], edges[2], edges[1], edges[3]], 1)


class Detector(torch.nn.Module):
    """It takes and gives what torchvision's detectors do once they are scripted."""

    def __init__(self):
        super().__init__()
        self.locator = Locator()

    def forward(self, images: list[torch.Tensor]):
        losses: dict[str, torch.Tensor] = {}
        return losses, [{"boxes": self.locator(each[None]), "other": torch.ones(1, 4)} for each in images]


class Segmenter(torch.nn.Module):
    def __init__(self, classes=5):
        super().__init__()
        torch.manual_seed(0)
        self.head = torch.nn.Conv2d(3, classes, 2, stride=2)

    def forward(self, pictures):
        logits = self.head(pictures - 0.5)
        return {"out": logits, "aux": logits[:, :1], "classes": logits.argmax(1)}


def scene(box=BOX, size=(640, 480), format="PNG", is_turned=False):
    image, exif = Image.new("RGB", size), Image.Exif()
    image.paste("white", box)
    if is_turned:
        image, exif[0x0112] = image.transpose(Image.Transpose.ROTATE_90), 6
    image.save(file := io.BytesIO(), format, exif=exif, quality=100)
    return file.getvalue()


def folder_of(path, module=None, inference=None, settings=None, **image):
    return make_folder(path, module, inference, {"handler": {"image": image, **(settings or {})}})


def giving(path, result, **image):
    script = f"from numpy import *\nmodel_fn = lambda folder: None\npredict_fn = lambda data, model: {result}"
    return Client(folder_of(path, inference=script, **image))


def logits_of(module, file):
    image = Image.open(io.BytesIO(file))
    pixels = torch.tensor(np.array(image.resize((32, 32), Image.BILINEAR))).permute(2, 0, 1)[None] / 255
    logits = module(pixels)["out"].detach()
    return torch.nn.functional.interpolate(logits, image.size[::-1], mode="bilinear")[0].numpy()


def pixels_of(reply):
    assert (reply.status, reply.content_type) == (200, PNG), reply.body
    return np.array(Image.open(io.BytesIO(reply.body)))


@pytest.mark.parametrize(
    "steps",
    [
        {},
        {"resize": [320, 320]},
        {"resize": 256, "crop": 224},
        {"resize": 120, "crop": 200},
        {"resize": 120, "fast_decode": True},
        {"resize": [320, 320], "crop": [300, 200]},
    ],
)
def test_a_box_comes_back_where_it_was(tmp_path, steps):
    with Client(folder_of(tmp_path, Locator(), boxes=0, **steps)) as client:
        for is_turned in (False, True):
            for format in ("PNG", "JPEG"):
                reply = client.post(scene(format=format, is_turned=is_turned), "application/x-image")
                np.testing.assert_allclose(reply.json(), [BOX], atol=0.45)
        # An array is the model's own input, so nothing is moved.
        assert client.post(npy(np.ones((1, 3, 2, 4), "f4")), NPY).json() == [[0, 0, 4, 2]]


@pytest.mark.parametrize("resize", [[320, 320], 240], ids=["one size", "two sizes"])
def test_each_picture_has_its_own_coordinates(tmp_path, resize):
    boxes = [BOX, [10, 20, 50, 90]]
    body = json.dumps([text(scene()), text(scene(boxes[1], (100, 200)))])
    with Client(folder_of(tmp_path / "array", Locator(), boxes=0, resize=resize)) as client:
        np.testing.assert_allclose(client.post(body, JSON).json(), [[box] for box in boxes], atol=0.1)
        samples = json.dumps({"samples": json.loads(body)})
        found = client.post(samples, JSON).json()["predictions"]
        np.testing.assert_allclose(np.reshape(found, (2, 4)), boxes, atol=0.1)
    with Client(folder_of(tmp_path / "dicts", Detector(), boxes="boxes", resize=resize)) as client:
        _, records = client.post(body, JSON).json()
    np.testing.assert_allclose([each["boxes"][0] for each in records], boxes, atol=0.1)
    assert [each["other"] for each in records] == [[[1] * 4]] * 2


@pytest.mark.parametrize(
    ("declared", "box", "expected"),
    [
        ({}, [10, 20, 30, 60], [60, 40, 100, 120]),
        ({"box_format": "xywh"}, [10, 20, 20, 40], [60, 40, 40, 80]),
        ({"box_format": "cxcywh"}, [20, 40, 20, 40], [80, 80, 40, 80]),
        ({"box_format": "yxyx"}, [20, 10, 60, 30], [40, 60, 120, 100]),
        ({"box_units": "fractions"}, [0, 0, 1, 0.5], [1 / 6, 0, 5 / 6, 0.5]),
    ],
)
def test_box_formats(tmp_path, declared, box, expected):
    result = f"[{{'box': {box}, 'label': 'cat'}}] * 2"
    with giving(tmp_path, result, boxes="box", resize=80, crop=80, **declared) as client:
        assert (
            client.post(picture(160, 240), PNG).json()
            == [{"box": pytest.approx(expected), "label": "cat"}] * 2
        )


@pytest.mark.parametrize(
    ("result", "output", "words"),
    [
        ("ones((1, 6, 21))", 0, "4 numbers for each box"),
        ("[ones((3, 4)), ones((3, 4))]", 0, "several outputs or the parts of one"),
        ("{'box': ones((1, 4)), 'warnings': []}", "boxes", "the outputs 'box'"),
        ("{'box': ones((2, 4))}", "boxes", "the outputs 'box'"),
        ("(ones((2, 4)), 1)", 2, "last is 1"),
    ],
)
def test_outputs_that_are_not_as_declared(tmp_path, result, output, words):
    with giving(tmp_path, result, boxes=output) as client:
        check_error(client.post(json.dumps([text(picture())] * 2), JSON), 500, "server.failed", words)


@pytest.mark.parametrize("count", [0, 1, 2])
@pytest.mark.parametrize(
    ("result", "output", "expected"),
    [
        ("{'b': ones((K, 4)), 's': ones(K)}", "b", lambda k: {"b": [[2] * 4] * k, "s": [1] * k}),
        ("{'b': ones((1, K, 4))}", "b", lambda k: {"b": [[2] * 4] * k}),
        ("[{'b': [1, 1, 1, 1]}] * K", "b", lambda k: [{"b": [2] * 4}] * k),
        ("[[{'b': [1, 1, 1, 1]}] * K]", "b", lambda k: [{"b": [2] * 4}] * k),
        ("{'n': 1, 'all': [{'b': ones(4)}] * K}", "b", lambda k: {"n": 1, "all": [{"b": [2] * 4}] * k}),
        ("[[1, 1, 1, 1]] * K", 0, lambda k: [[2] * 4] * k),
        ("[ones((1, K, 4)), ones((1, K, 4))]", 0, lambda k: [[[2] * 4] * k, [[1] * 4] * k]),
        ("[ones(K), ones((K, 4))]", 1, lambda k: [[1] * k, [[2] * 4] * k]),
        ("ones((1, K, 6))", 0, lambda k: [[2, 2, 2, 2, 1, 1]] * k),
    ],
)
def test_the_form_does_not_depend_on_the_number_of_boxes(tmp_path, result, output, expected, count):
    with giving(tmp_path, result.replace("K", str(count)), boxes=output, resize=[4, 4]) as client:
        assert client.post(picture(8, 8), PNG).json() == expected(count)


@pytest.mark.parametrize("count", [1, 2])
def test_flat_boxes_are_not_shared_out_among_pictures(tmp_path, count):
    with giving(tmp_path, f"{{'b': ones(({count}, 4))}}", boxes="b", resize=[4, 4]) as client:
        reply = client.post(json.dumps([text(picture(side, side)) for side in (8, 12)]), JSON)
    assert reply.json() == [{"b": [[scale] * 4] * count} for scale in (2, 3)]


def test_finding_nothing(tmp_path):
    result = "[{'boxes': ones((0, 4)), 'masks': ones((0, 1, 8, 8))}]"
    with giving(tmp_path, result, boxes="boxes", mask="masks", resize=[8, 8]) as client:
        assert client.post(picture(), PNG).json() == {"boxes": [], "masks": []}


@pytest.mark.parametrize("classes", [5, 300])
def test_a_mask_has_the_size_of_its_picture(tmp_path, classes):
    module, files = Segmenter(classes), [picture(48, 64), picture(9, 7)]
    expected = [logits_of(module, file) for file in files]
    with Client(folder_of(tmp_path, module, mask="out", resize=[32, 32])) as client:
        found = pixels_of(client.post(files[0], PNG, PNG))
        np.testing.assert_array_equal(found, expected[0].argmax(0))
        assert (found.shape, found.max() > 255) == ((48, 64), classes > 256)
        in_envelope = json.dumps({"instances": [{"b64": text(files[0])}]})
        np.testing.assert_array_equal(pixels_of(client.post(in_envelope, JSON, "image/*")), found)
        both = json.dumps(list(map(text, files)))
        reply = client.post(both, JSON, f"{PNG}, {JSON}").json()
        check_error(client.post(both, JSON, PNG), 406, "output.unavailable", "one picture")
        check_error(client.post(files[0], PNG, "image/jpeg"), 406, "output.unavailable", PNG)
    for found, logits in zip(reply["out"], expected, strict=True):
        np.testing.assert_allclose(found, logits, atol=1e-5)
    assert np.shape(reply["aux"]) == (2, 1, 16, 16)


def test_classes_are_never_blended(tmp_path):
    with giving(tmp_path, "array([[[0, 9], [700, 0]]])", mask=0, resize=[2, 2]) as client:
        expected = np.kron([[0, 9], [700, 0]], np.ones((2, 3), int)).tolist()
        assert client.post(picture(4, 6), PNG).json() == expected
        assert pixels_of(client.post(picture(4, 6), PNG, PNG)).tolist() == expected


@pytest.mark.parametrize(
    ("scores", "logits", "expected"),
    [
        ([-3, 0.2], None, [0, 1]),
        ([0.2, 0.7], False, [0, 1]),
        ([0.2, 0.7], True, [1, 1]),
        ([0.2, 0.7], None, None),
    ],
)
def test_a_mask_of_one_score(tmp_path, scores, logits, expected):
    with giving(tmp_path, f"array([[[{scores}]]])", mask=0, settings={"logits": logits}) as client:
        reply = client.post(picture(1, 2), PNG, PNG)
    if expected:
        assert pixels_of(reply).tolist() == [expected]
    else:
        check_error(reply, 406, "output.unavailable", "set logits")


def test_a_mask_with_its_classes_last(tmp_path):
    with giving(tmp_path, "eye(5)[None, None, [4, 2]]", mask=0, layout="NHWC", mask_layout="HWC") as client:
        assert np.shape(client.post(picture(3, 4), PNG).json()) == (3, 4, 5)
        assert pixels_of(client.post(picture(3, 4), PNG, PNG)).tolist() == [[4, 4, 2, 2]] * 3


def test_only_the_png_fits_where_the_scores_pass_the_limits(tmp_path):
    settings = {"max_elements": 10_000}
    with Client(folder_of(tmp_path, Segmenter(), settings=settings, mask="out", resize=[32, 32])) as client:
        check_error(client.post(picture(48, 64), PNG), 413, "limit.elements", PNG)
        assert pixels_of(client.post(picture(48, 64), PNG, PNG)).shape == (48, 64)


def test_merged_requests(tmp_path):
    module, files = Segmenter(), [picture(48, 64), picture(9, 7), picture(20, 20)]
    settings = {"merge_batches": True}
    model = LocalModel(folder_of(tmp_path / "mask", module, settings=settings, mask="out", resize=[32, 32]))
    replies = model([model.request(file, {"Content-Type": PNG, "Accept": PNG}) for file in files])
    assert len({each.seconds["predict"] for each in replies}) == 1  # they shared a pass
    for file, reply in zip(files, replies, strict=True):
        np.testing.assert_array_equal(pixels_of(reply), logits_of(module, file).argmax(0))
    model = LocalModel(folder_of(tmp_path / "box", Locator(), settings=settings, boxes=0, resize=[320, 320]))
    replies = model([model.request(scene(size=(side, 500)), {"Content-Type": PNG}) for side in (400, 640)])
    assert not model.info.takes_batches
    np.testing.assert_allclose([json.loads(each.body) for each in replies], [[BOX]] * 2, atol=0.1)


@pytest.mark.parametrize("outputs", ["float[1,3,4,4] mask", "float[2,4] boxes, float[1,3,4,4] mask"])
def test_the_named_outputs_of_onnx(tmp_path, outputs):
    graph = f"""<ir_version: 8, opset_import: ["": 17]> net (float[1,3,4,4] x) => ({outputs}) {{
        mask = Identity(x)
        boxes = Constant<value = float[2,4] {{0, 0, 4, 4, 1, 1, 2, 2}}>()
    }}"""
    onnx.save(onnx.parser.parse_model(graph), tmp_path / "model.onnx")
    declared = {"boxes": "boxes"} if "boxes" in outputs else {}
    with Client(folder_of(tmp_path, mask="mask", **declared)) as client:
        assert pixels_of(client.post(picture(8, 12), PNG, PNG)).shape == (8, 12)
        if declared:
            assert client.post(picture(8, 12), PNG).json()["boxes"] == [[0, 0, 12, 8], [3, 2, 6, 4]]
    with pytest.raises(LoadError, match=r"'out', and the model has .*mask"):
        LocalModel(folder_of(tmp_path, mask="out"))
    with pytest.raises(LoadError, match="no crop"):  # the signature would crop it
        LocalModel(folder_of(tmp_path, mask="mask", resize=4))


def test_one_box_is_not_taken_for_a_batch_axis(tmp_path):
    graph = """<ir_version: 8, opset_import: ["": 17]> net (float[1,3,4,4] x) => (float[found,4] boxes) {
        rows = Constant<value = int64[2] {-1, 4}>()
        all = Reshape(x, rows)
        columns = ReduceMax<axes = [1], keepdims = 0>(all)
        is_bright = Cast<to = 9>(columns)
        boxes = Compress<axis = 0>(all, is_bright)
    }"""
    onnx.save(onnx.parser.parse_model(graph), tmp_path / "model.onnx")
    image = Image.new("RGB", (4, 4))
    image.putpixel((2, 0), (255, 0, 0))
    image.save(file := io.BytesIO(), "PNG")
    with Client(folder_of(tmp_path, boxes="boxes")) as client:
        assert client.post(file.getvalue(), PNG).json() == [[0, 0, 1, 0]]
        assert client.post(json.dumps([text(file.getvalue())] * 2), JSON).json() == [[[0, 0, 1, 0]]] * 2


@pytest.mark.parametrize(
    ("image", "words"),
    [
        ({"mask": 0, "resize": 8, "crop": 8}, "no crop"),
        ({"mask": 0, "layout": "NHWC"}, "mask_layout"),
        ({"mask": 0, "boxes": 0}, "another output"),
        ({"boxes": True}, "name, or its position"),
        ({"boxes": 0, "box_format": "polar"}, "xyxy or xywh"),
        ({"box_format": "xywh"}, "the key boxes"),
    ],
)
def test_refusals_at_load(tmp_path, image, words):
    with pytest.raises(LoadError, match=words):
        LocalModel(folder_of(tmp_path, Locator(), **image))
