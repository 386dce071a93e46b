import io
import json
from base64 import encodebytes, urlsafe_b64encode

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from onnx import TensorProto, helper
from PIL import Image

from mimeserve import decode
from mimeserve.handler.common.errors import LoadError
from mimeserve.testing import Client
from tests.support.models import CSV, JSON, check_error, make_folder, npy, read_settings
from tests.support.pictures import FORM, STEPS, by_hand, classifier, form, picture, text

NPY, PARQUET, LINES = "application/x-npy", "application/vnd.apache.parquet", "application/jsonlines"
FILES = [picture(format="JPEG"), picture(31, 13), picture(9, 9, "GIF")]
TEXTS = list(map(text, FILES))
EXPECTED = np.stack(list(map(by_hand, FILES)))
NAMES = json.dumps(dict(enumerate("abcdef")))


def graph(path, shape, dtype=TensorProto.FLOAT, **settings):
    """An ONNX model that answers with its input."""
    ends = [[helper.make_tensor_value_info(name, dtype, shape)] for name in "xy"]
    made = helper.make_graph([helper.make_node("Identity", ["x"], ["y"])], "same", *ends)
    model = helper.make_model(made, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    (make_folder(path, config={"handler": settings}) / "model.onnx").write_bytes(model.SerializeToString())
    return Client(path)


@pytest.fixture(scope="module", params=["torch", "onnx", "onnx of one picture"])
def echo(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("m")
    if request.param == "torch":
        return Client(make_folder(path, torch.nn.Identity(), config={"handler": {"image": STEPS}}))
    return graph(path, ["n" if request.param == "onnx" else 1, 3, 8, 8], image=STEPS)


def array(client, body, content_type=JSON):
    reply = client.post(body if isinstance(body, bytes) else json.dumps(body), content_type, NPY)
    assert reply.status == 200, reply.body
    return decode(reply.body, NPY)


def close(found, expected):
    assert np.shape(found) == np.shape(expected)
    np.testing.assert_allclose(found, expected, atol=1e-5)


def parquet(**columns):
    pq.write_table(pa.table(columns), buffer := io.BytesIO())
    return buffer.getvalue()


def v2(shape, name="x"):
    return {"inputs": [{"name": name, "shape": shape, "datatype": "BYTES", "data": TEXTS}]}


ALONE = {
    **{each: (FILES[0], each) for each in ("image/jpeg", "application/octet-stream", "file-path/raw-bytes")},
    "form": (form(FILES[:1], "a"), FORM),
    "base64": (TEXTS[0], JSON),
    "in lines": (encodebytes(FILES[0]), "text/plain"),
    "for URLs": (urlsafe_b64encode(FILES[0]).decode().rstrip("="), JSON),
    "data URL": (f"data:image/jpeg;base64,{TEXTS[0]}", JSON),
    "b64": ({"b64": TEXTS[0]}, JSON),
    "named": ({"image": TEXTS[0]}, JSON),
    "Hugging Face": ({"inputs": TEXTS[0]}, JSON),
}
SEVERAL = {
    "form": (form(FILES, "cab"), FORM),
    "form of one name": (form(FILES, "aaa"), FORM),
    "list": (TEXTS, JSON),
    "named list": ({"images": TEXTS}, JSON),
    "lines": ("\n".join(json.dumps({"image": each}) for each in TEXTS).encode(), LINES),
    "Hugging Face": ({"inputs": TEXTS, "parameters": {}}, JSON),
    "KServe": ({"instances": [{"data": each} for each in TEXTS]}, JSON),
    "TF Serving rows": ({"signature_name": "", "instances": [{"x": {"b64": each}} for each in TEXTS]}, JSON),
    "TF Serving": ({"signature_name": "", "inputs": [{"b64": each} for each in TEXTS]}, JSON),
    "MLflow split": ({"dataframe_split": {"columns": ["image"], "data": [[each] for each in TEXTS]}}, JSON),
    "MLflow records": ({"dataframe_records": [{"image": each} for each in TEXTS]}, JSON),
    "V2": (v2([3]), JSON),
    "V2 column": (v2([3, 1], "other"), JSON),
    "Parquet": (parquet(image=FILES), PARQUET),
}


@pytest.mark.parametrize(("body", "content_type"), ALONE.values(), ids=ALONE)
def test_one_picture(echo, body, content_type):
    close(array(echo, body, content_type), EXPECTED[0])


@pytest.mark.parametrize(("body", "content_type"), SEVERAL.values(), ids=SEVERAL)
def test_several_pictures(echo, body, content_type):
    close(array(echo, body, content_type), EXPECTED)


def test_v2_binary(echo):
    tail = b"".join(len(each).to_bytes(4, "little") + each for each in FILES)
    tensor = {"name": "x", "shape": [3], "datatype": "BYTES", "parameters": {"binary_data_size": len(tail)}}
    head = json.dumps({"inputs": [tensor]}).encode()
    reply = echo.post(head + tail, headers={"Inference-Header-Content-Length": str(len(head))})
    close(reply.json()["outputs"][0]["data"], EXPECTED.ravel())


def test_photographs_as_they_come(echo):
    (exif := Image.Exif())[0x0112] = 6
    files = [picture(mode=mode) for mode in ("1", "L", "LA", "P", "RGBA")]
    files += [picture(format="JPEG", mode="CMYK"), picture(format="JPEG", exif=exif, progressive=True)]
    files += [picture(format=each) for each in ("BMP", "TIFF", "WEBP")]
    close(array(echo, list(map(text, files))), list(map(by_hand, files)))
    grey = np.asarray(Image.open(io.BytesIO(files[1])))
    for format in ("PNG", "TIFF"):
        Image.fromarray(grey.astype(np.uint16) * 257).save(deep := io.BytesIO(), format)
        close(array(echo, deep.getvalue(), None), by_hand(files[1]))


def test_a_tensor_is_ready_for_the_model(echo):
    close(array(echo, npy(EXPECTED[:1]), NPY), EXPECTED[:1])
    close(array(echo, EXPECTED[:1].tolist()), EXPECTED[:1])
    check_error(echo.post(npy(EXPECTED[:1] > 0, np.uint8), NPY), 422, "input.dtype", "uint8 pixels")


@pytest.mark.parametrize(
    ("second", "status", "code", "words"),
    [
        (TEXTS[0][:50] + "*", 400, "input.bad_base64", "'*' at character 50"),
        (TEXTS[0][:49], 400, "input.bad_base64", "cut short"),
        (text(FILES[0][:-30]), 400, "image.corrupt", "truncated"),
        (text(b"words"), 400, "image.bad_header", "words"),
        (None, 422, "input.not_a_file", "null"),
        *(
            (each, 422, "input.url_or_path", "never opened")
            for each in ("http://127.0.0.1:9/cat", "file:///cat", "/data/cat", "cat.jpg", "../cat", "C:\\cat")
        ),
    ],
)
def test_a_bad_item_is_named(echo, second, status, code, words):
    reply = echo.post(json.dumps({"instances": [TEXTS[0], second]}), JSON)
    check_error(reply, status, code, "$.instances[1]", words)


def test_the_limits_hold_for_a_whole_request(serve):
    client = serve(torch.nn.Identity(), config={"handler": {"image": STEPS, "max_elements": 4000}})
    large = text(picture(50, 50))
    assert client.post(json.dumps([large]), JSON).status == 200
    check_error(client.post(json.dumps([large] * 2), JSON), 413, "limit.elements", "$[1]", "before it")
    check_error(client.post(json.dumps({"samples": [large] * 2}), JSON), 413, "limit.elements")
    check_error(client.post(picture(1, 100)), 413, "limit.elements", "1,000 by 10 pixels")


@pytest.mark.parametrize(
    ("shape", "dtype", "mode", "arrange"),
    [
        (["n", 5, 7, 3], TensorProto.UINT8, "RGB", lambda pixels: pixels),
        (["n", 1, 5, 7], TensorProto.FLOAT, "L", lambda pixels: pixels[None] / 255),
        (["n", 5, 7], TensorProto.DOUBLE, "L", lambda pixels: pixels / 255),
        ([3, 5, 7], TensorProto.INT32, "RGB", lambda pixels: pixels.transpose(2, 0, 1)),
        ([1, 5, 7, 4], TensorProto.FLOAT, "RGBA", lambda pixels: pixels / 255),
    ],
)
def test_the_graph_knows_its_input(tmp_path, shape, dtype, mode, arrange):
    client = graph(tmp_path, shape, dtype, image={})
    images = (Image.open(io.BytesIO(each)).convert(mode).resize((7, 5), Image.BILINEAR) for each in FILES)
    expected = [arrange(np.asarray(each)) for each in images]
    close(array(client, TEXTS), expected)
    close(array(client, TEXTS[1]), expected[1])


def test_pictures_keep_their_sizes_and_a_crop_pads(serve):
    unscaled = {"rescale": False, "layout": "NHWC"}
    pixels = [np.asarray(Image.open(io.BytesIO(each)).convert("RGB")) for each in FILES]
    client = serve(torch.nn.Identity(), config={"handler": {"image": unscaled}})
    assert client.post(json.dumps(TEXTS), JSON).json() == [each.tolist() for each in pixels]
    client = serve(torch.nn.Identity(), config={"handler": {"image": unscaled | {"crop": [12, 4]}}})
    close(array(client, TEXTS[2]), np.pad(pixels[2][:, 2:6], [(1, 2), (0, 0), (0, 0)]))


def test_fast_decode_is_close(serve):
    (exif := Image.Exif())[0x0112] = 8
    Image.open(io.BytesIO(picture(4, 6))).resize((400, 240)).save(file := io.BytesIO(), "JPEG", exif=exif)
    client = serve(torch.nn.Identity(), config={"handler": {"image": STEPS | {"fast_decode": True}}})
    assert 0 < abs(array(client, file.getvalue(), None) - by_hand(file.getvalue())).max() < 0.1


@pytest.mark.parametrize(
    "steps", [{"size": 8}, {"resize": 0}, {"crop": 9}, {"std": 0}, {"mean": [1, 2]}, {"layout": "NHWC"}]
)
def test_a_bad_setting_stops_the_load(tmp_path, steps):
    with pytest.raises(LoadError, match=f"(?i){next(iter(steps))}|channels"):
        graph(tmp_path, ["n", 3, 8, 8], image=steps)


def test_a_handler_keeps_its_own_keys():
    config = {"handler": {"top_k": 50, "image": {"resize": 1}}}
    assert read_settings(config, {}, has_handler=True) == read_settings({}, {})


def ranked(count=2):
    best = classifier()(torch.from_numpy(EXPECTED)).softmax(1).topk(count)
    return [["abcdef"[each] for each in row] for row in best.indices.tolist()], best.values.tolist()


@pytest.mark.parametrize("last", [(), (torch.nn.Softmax(1),), (torch.nn.LogSoftmax(1),)])
def test_top_k_takes_one_softmax(serve, last):
    config = {"handler": {"image": STEPS, "top_k": 2}}
    client = serve(classifier(*last), config=config, index_to_name_json=NAMES)
    labels, probabilities = ranked()
    records = client.post(json.dumps(TEXTS), JSON).json()
    assert [[each["label_1"], each["label_2"]] for each in records] == labels
    close([[each["probability_1"], each["probability_2"]] for each in records], probabilities)
    assert client.post(FILES[0]).json() == pytest.approx(records[0], abs=1e-6)


def test_top_k_in_each_format_and_by_request(serve):
    config = {"handler": {"image": STEPS, "top_k": 2}}
    client = serve(classifier(), config=config, index_to_name_json=NAMES)
    labels = [row[1] for row in ranked()[0]]
    for accept in (CSV, PARQUET, NPY):
        reply = client.post(parquet(id=[7, 8, 9], image=FILES), PARQUET, f"{accept}; keep=id")
        table = decode(reply.body, f"{accept}; header=present")
        assert table.names == ["id", "label_1", "probability_1", "label_2", "probability_2"]
        assert (table.columns[0].tolist(), table.columns[3].tolist()) == ([7, 8, 9], labels)
    assert client.post(json.dumps({"id": 7, "image": TEXTS[0]}), JSON, f"{JSON}; keep=id").json()["id"] == 7
    assert len(client.post(FILES[0], None, f"{JSON}; top_k=99").json()) == 12
    close(
        client.post(FILES[0], None, f"{JSON}; top_k=").json(),
        classifier()(torch.tensor(EXPECTED))[0].tolist(),
    )
    check_error(client.post(FILES[0], None, f"{JSON}; top_k=-1"), 400, "media.bad_parameter")


def test_top_k_of_a_model_that_adds_the_batch_axis(serve):
    module = torch.jit.trace(
        torch.nn.Sequential(torch.nn.Unflatten(0, (1, 3)), classifier()), torch.ones(3, 8, 8)
    )
    config = {"handler": {"image": STEPS | {"layout": "CHW"}, "top_k": 1}}
    records = serve(module, config=config, index_to_name_json=NAMES).post(json.dumps(TEXTS), JSON).json()
    assert [[each["label_1"]] for each in records] == ranked(1)[0]


def test_top_k_does_not_guess(serve):
    config = {"handler": {"image": STEPS, "top_k": 1}}
    check_error(
        serve(classifier(torch.nn.Sigmoid()), config=config).post(FILES[0]),
        406,
        "output.unavailable",
        "logits",
    )
    config["handler"]["logits"] = False
    reply = serve(classifier(torch.nn.Sigmoid()), config=config).post(FILES[0]).json()
    close(reply["probability_1"], classifier(torch.nn.Sigmoid())(torch.tensor(EXPECTED))[0].max().item())


def test_top_k_of_an_estimator(serve):
    code = """
        from sklearn.linear_model import LogisticRegression

        def model_fn(model_dir):
            return LogisticRegression().fit([[0], [1], [2]], ["low", "middle", "high"])
    """
    (record,) = serve(inference=code, config={"handler": {"top_k": 2}}).post("[[9]]", JSON).json()
    assert (record["label_1"], record["label_2"]) == ("high", "middle")


def test_merged_pictures_share_a_pass(serve, monkeypatch):
    model = serve(classifier(), config={"handler": {"image": STEPS, "top_k": 2, "merge_batches": True}}).model
    bodies = [(FILES[0], None), (json.dumps(TEXTS).encode(), JSON), (FILES[0][:-30], None), (FILES[1], None)]
    requests = [model.request(body, {"Content-Type": kind or "", "Accept": CSV}) for body, kind in bodies]
    alone = [model([each])[0] for each in requests]
    adapter, sizes = model.service.pipeline.model, []
    predict = adapter.predict
    monkeypatch.setattr(adapter, "predict", lambda given: sizes.append(given.rows) or predict(given))
    merged = model(requests)
    assert max(sizes) == 5
    assert [each.status for each in merged] == [200, 200, 400, 200]
    for place in (0, 1, 3):
        close(*(decode(each[place].body, f"{CSV}; header=present").to_matrix() for each in (merged, alone)))
