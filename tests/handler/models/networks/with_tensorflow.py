"""SavedModels answer as their own signatures do. `make tensorflow` runs these tests, and CI does not."""

import json
import shutil
from base64 import b64encode

import numpy as np
import pytest
import tensorflow as tf
import torch

from mimeserve.archives.packaging import package
from mimeserve.handler.common.errors import LoadError
from mimeserve.handler.models.networks.saved_model import placed_on
from mimeserve.testing import Client
from tests.support.folders import write
from tests.support.models import CSV, JSON, check_error, npy
from tests.support.saved_models import ROWS, export_keras, save, save_words, signature

WORDS = {"word": ["café", "007"], "scale": [2, 0.5]}
RECORDS = [{"word": "café", "scale": 2}, {"word": "007", "scale": 0.5}]
SCORED = {"id": [2, 1], "score": [16, -1], "word": ["café!", "007!"]}
SCORED_ROWS = [{"id": 2, "score": 16, "word": "café!"}, {"id": 1, "score": -1, "word": "007!"}]


def post(client, document=None, **keys):
    return client.post(json.dumps(keys if document is None else document), JSON)


def as_float32(reply):
    return np.float32(reply).tolist()


@pytest.fixture(scope="module")
def dense(tmp_path_factory):
    return export_keras(tmp_path_factory.mktemp("dense"))


@pytest.fixture(scope="module")
def scores(dense):
    return signature(dense, rows=ROWS)["output_0"]


@pytest.fixture(scope="module")
def words(tmp_path_factory):
    return save_words(tmp_path_factory.mktemp("words"), tmp_path_factory.mktemp("scratch"))


@pytest.mark.parametrize("place", [".", "1", "saved", "saved/3", "export/Servo/1"])
def test_layouts_load_and_travel(dense, scores, tmp_path, place):
    shutil.copytree(dense, tmp_path / "model" / place)
    package(tmp_path / "model", tmp_path / "model.tar.gz")
    for source in ("model", "model.tar.gz"):
        assert as_float32(post(Client(tmp_path / source), ROWS).json()) == scores


def test_the_highest_version_is_served_unless_one_is_named(dense, scores, tmp_path):
    shutil.copytree(dense, tmp_path / "9")
    newest = signature(export_keras(tmp_path / "10", seed=1), rows=ROWS)["output_0"]
    assert as_float32(post(Client(tmp_path), ROWS).json()) == newest != scores
    write(tmp_path, {"model-config.yaml": "handler: {model_file: '9'}"})
    assert as_float32(post(Client(tmp_path), ROWS).json()) == scores


def test_formats_and_envelopes(dense, scores):
    client = Client(dense)
    assert as_float32(client.post("1,2,3\n4,5,6.5\n", CSV).json()) == scores
    reply = client.post(npy(ROWS), "application/x-npy", "application/x-npy")
    assert reply.body == npy(scores, "float32")
    assert as_float32(post(client, signature_name="", instances=ROWS).json()["predictions"]) == scores
    assert as_float32(post(client, signature_name="serve", inputs={"rows": ROWS}).json()["outputs"]) == scores
    assert np.allclose(post(client, samples=ROWS).json()["predictions"], scores, atol=1e-6)
    tensor = {"name": "rows", "shape": [2, 3], "datatype": "FP32", "data": ROWS}
    (output,) = post(client, inputs=[tensor]).json()["outputs"]
    assert (output["datatype"], as_float32(np.reshape(output["data"], output["shape"]))) == ("FP32", scores)
    check_error(post(client, [[1, 2]]), 422, "input.shape", "[-1, 3]")


def test_several_inputs_and_outputs(words):
    assert signature(words, **WORDS) == SCORED | {"word": [each.encode() for each in SCORED["word"]]}
    client = Client(words)
    assert post(client, WORDS).json() == SCORED
    assert client.post("scale,word\n2,café\n0.5,007\n", CSV).json() == SCORED
    assert post(client, signature_name="serving_default", inputs=WORDS).json() == {"outputs": SCORED}
    assert post(client, signature_name="", instances=RECORDS).json() == {"predictions": SCORED_ROWS}
    samples = [{"word": [each["word"]], "scale": [each["scale"]]} for each in RECORDS]
    assert [each["score"] for each in post(client, samples=samples).json()["predictions"]] == [[16], [-1]]
    assert post(client, samples=RECORDS).json()["predictions"] == SCORED_ROWS
    tensors = [
        {"name": name, "shape": [2], "datatype": datatype, "data": WORDS[name]}
        for name, datatype in (("word", "BYTES"), ("scale", "FP32"))
    ]
    assert {each["name"]: each["data"] for each in post(client, inputs=tensors).json()["outputs"]} == SCORED


def test_variables_and_assets_travel(tmp_path):
    package(save_words(tmp_path / "model", tmp_path), tmp_path / "words.mar")
    shutil.rmtree(tmp_path / "model")
    assert post(Client(tmp_path / "words.mar"), WORDS).json() == SCORED


@pytest.mark.parametrize("word", [None, 7, "\ud800"])
def test_a_string_is_text_or_bytes(words, word):
    reply = post(Client(words), WORDS | {"word": ["good", word]})
    check_error(reply, 422, "input.not_text", "$.word[1]")


def test_bytes(tmp_path):
    def echo(data):
        return {"copy": data, "copy_bytes": data, "size": tf.strings.length(data)}

    client = Client(save(tmp_path, echo, data=([None], tf.string)))
    binary, text = ({"b64": b64encode(each).decode()} for each in (b"\xff\x00\x00", "é".encode()))
    assert post(client, signature_name="", instances=[binary, text, "é"]).json()["predictions"] == [
        {"copy": binary, "copy_bytes": binary, "size": 3},
        *[{"copy": "é", "copy_bytes": text, "size": 2}] * 2,
    ]
    assert client.post(b"\xff\x00\x00", "file-path/raw-bytes").json()["size"] == 3
    assert client.post("007\n1.50\n", CSV).json()["copy"] == ["007", "1.50"]
    assert client.post("a, b", "text/plain").json()["copy"] == "a, b"
    write(tmp_path, {"model-config.yaml": "handler: {raw_bytes: true}"})
    picture = tf.io.encode_png(tf.zeros([2, 2, 3], tf.uint8)).numpy()
    assert Client(tmp_path).post(picture, "image/png").json()["copy_bytes"] == b64encode(picture).decode()


def test_inputs_keep_names_that_python_cannot_spell(tmp_path):
    specs = dict.fromkeys(["my/x", "in-B"], ([None], tf.float32))
    client = Client(save(tmp_path, lambda left, right: left - right, **specs))
    assert post(client, {"in-B": [1], "my/x": [3]}).json() == [2]


@pytest.mark.parametrize(
    ("dtype", "sent"),
    [
        ("int64", 2**62 + 1),
        ("uint8", 255),
        ("bool", True),
        ("float16", 0.5),
        ("bfloat16", 1.5),
        ("float64", 0.1),
    ],
)
@pytest.mark.parametrize("shape", [None, [], [None]])
def test_dtypes_and_shapes(tmp_path, dtype, sent, shape):
    sent = sent if shape == [] else [sent]
    client = Client(save(tmp_path, lambda x: x, x=(shape, dtype)))
    assert post(client, signature_name="", inputs=sent).json() == {"outputs": sent}
    assert post(client, signature_name="", inputs=["x"]).status == 422


def test_a_request_chooses_its_signature(words):
    client, weights = Client(words), signature(words, "weigh", ids=[2, 0])["weight"]
    assert post(client, signature_name="weigh", instances=[2, 0]).json() == {"predictions": weights}
    assert post(client, signature_name="weigh", inputs={"ids": [2, 0]}).json() == {"outputs": weights}
    check_error(post(client, signature_name="weigh", inputs=[0.5]), 422, "input.not_an_integer")
    for name in ("other", ["weigh"]):
        reply = post(client, signature_name=name, inputs=[0])
        check_error(reply, 422, "input.parameters", "'serving_default', 'weigh'")


def test_without_a_default_signature(tmp_path):
    assert post(Client(save_words(tmp_path / "one", tmp_path, weigh="weigh")), [2]).json() == [8]
    client = Client(save_words(tmp_path / "two", tmp_path, score="score", weigh="weigh"))
    assert post(client, signature_name="score", instances=RECORDS).json() == {"predictions": SCORED_ROWS}
    check_error(post(client, [2]), 422, "input.parameters", "signature_name", "'score', 'weigh'")
    tf.saved_model.save(tf.Module(), str(tmp_path / "none"))
    with pytest.raises(LoadError, match="has no signature"):
        Client(tmp_path / "none")


def test_an_invalid_argument_is_the_clients_fault(words):
    reply = post(Client(words), signature_name="weigh", inputs=[0, 9])
    check_error(reply, 422, "model.refused")
    assert reply.json()["error"] == "the model refused the input: indices[1] = 9 is not in [0, 3)"


def test_another_failure_is_the_models(tmp_path):
    missing = str(tmp_path / "missing")
    client = Client(save(tmp_path, lambda x: x + tf.io.read_file(missing), x=([None], tf.string)))
    assert post(client, ["a"]).status == 500


def test_a_graph_of_tensorflow_1(tmp_path):
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        left, right = (v1.placeholder(tf.float32, [None, 3]) for _ in range(2))
        weights = v1.get_variable("weights", [3, 2])
        session.run(weights.initializer)
        sums, inputs = (left - right) @ weights, {"z/left-1": left, "right": right}
        expected = session.run(sums, {left: ROWS, right: ROWS[::-1]}).tolist()
        v1.saved_model.simple_save(session, str(tmp_path / "1"), inputs, {"sums": sums})
    assert as_float32(post(Client(tmp_path), {"z/left-1": ROWS, "right": ROWS[::-1]}).json()) == expected


def test_merged_batches(tmp_path):
    def count(word):
        numbers = tf.strings.to_number(word)
        return {"number": numbers, "word": word, "batch": tf.fill(tf.shape(word), tf.size(word))}

    write(
        save(tmp_path, count, word=([None], tf.string)),
        {"model-config.yaml": "handler: {merge_batches: true}"},
    )
    model = Client(tmp_path).model

    def answer(*batches):
        bodies = [json.dumps({"signature_name": "serving_default", "inputs": each}) for each in batches]
        return model([model.request(body.encode(), {"Content-Type": JSON}) for body in bodies])

    assert [json.loads(each.whole())["outputs"] for each in answer(["1"], ["2", "03"])] == [
        {"number": [1], "word": ["1"], "batch": [3]},
        {"number": [2, 3], "word": ["2", "03"], "batch": [3, 3]},
    ]
    assert [each.status for each in answer(["1"], ["two"], ["3"])] == [200, 422, 200]


HOOKS = {
    "model_fn": "def model_fn(model_dir): return tf.saved_model.load(model_dir)",
    "input_fn": "def input_fn(body, content_type): return tf.constant(json.loads(body), tf.float64)",
    "predict_fn": "def predict_fn(data, model): return model.serve(data.numpy())",
}


@pytest.mark.parametrize("hook", HOOKS)
def test_hooks(dense, scores, tmp_path, hook):
    folder = shutil.copytree(dense, tmp_path / "model")
    write(folder, {"code/inference.py": f"import json\nimport tensorflow as tf\n{HOOKS[hook]}"})
    assert as_float32(post(Client(folder), ROWS).json()) == scores


def test_cortex_hooks(words, tmp_path):
    program = (
        "def pre_inference(sample, metadata): return {'word': [sample['text'].lower()], 'scale': [2]}\n"
        "def post_inference(prediction, metadata): return float(prediction['score'][0])\n"
    )
    client = Client(write(shutil.copytree(words, tmp_path / "model"), {"code/inference.py": program}))
    assert post(client, samples=[{"text": "GOOD"}, {"text": "007"}]).json()["predictions"] == [1, -4]


@pytest.mark.parametrize("device", ["cpu", "cuda:1"])
def test_a_build_without_gpus_uses_the_cpu(device):
    with placed_on(torch.device(device)):
        assert (tf.constant(1.0) + 1).device.endswith("CPU:0")
