"""Tiny networks for pictures and sound, against transformers' own pipelines."""

import io
import json
import shutil
from base64 import b64encode

import numpy as np
import pytest
import torch
import transformers as hf
from PIL import Image

from mimeserve.handler.hosts.local import LocalModel
from mimeserve.testing import Client
from tests.models import JSON, check_error
from tests.sounds import sound_file, tone

SMALL = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
VIT = hf.ViTConfig(image_size=32, num_labels=7, initializer_range=0.3, **SMALL)
WAV2VEC2 = hf.Wav2Vec2Config(
    conv_dim=[8] * 7,
    num_conv_pos_embedding_groups=2,
    vocab_size=8,
    num_labels=3,
    initializer_range=0.3,
    **SMALL,
)
PICTURES = [
    Image.fromarray(np.random.default_rng(seed).integers(0, 256, (*size, 3), np.uint8))
    for seed, size in enumerate([(40, 60), (50, 3), (40, 60)])
]
SOUNDS = [tone(0.5), tone(0.8, pitch=2000)]


def png(picture):
    picture.save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()


def as_json(files, **parameters):
    inputs = {"inputs": [b64encode(each).decode() for each in files]}
    return json.dumps(inputs | ({"parameters": parameters} if parameters else {}))


def close_to(results):
    return [each | {"score": pytest.approx(each["score"], abs=1e-5)} for each in results]


@pytest.fixture(scope="module")
def save(tmp_path_factory):
    def save(kind, config, *parts):
        torch.manual_seed(0)
        folder = tmp_path_factory.mktemp("media")
        for part in (kind(config), *parts):
            part.save_pretrained(folder)
        return folder

    return save


@pytest.fixture(scope="module")
def classifier(save):
    return save(hf.ViTForImageClassification, VIT, hf.ViTImageProcessorPil(size={"height": 32, "width": 32}))


@pytest.fixture(scope="module")
def detector(save):
    config = hf.YolosConfig(image_size=[32, 64], num_detection_tokens=4, initializer_range=0.3, **SMALL)
    processor = hf.YolosImageProcessorPil(size={"shortest_edge": 32, "longest_edge": 1024})
    return save(hf.YolosForObjectDetection, config, processor)


@pytest.fixture(scope="module")
def ctc(save, tmp_path_factory):
    vocabulary = tmp_path_factory.mktemp("vocabulary") / "vocab.json"
    vocabulary.write_text(
        json.dumps({each: at for at, each in enumerate(["<pad>", "<s>", "</s>", "<unk>", *"|ABC"])})
    )
    return save(
        hf.Wav2Vec2ForCTC, WAV2VEC2, hf.Wav2Vec2FeatureExtractor(), hf.Wav2Vec2CTCTokenizer(vocabulary)
    )


def test_classifying_pictures(classifier):
    direct = hf.pipeline("image-classification", classifier)
    with Client(classifier) as client:
        assert client.post(png(PICTURES[0]), "image/png").json() == close_to(direct(PICTURES[0]))
        assert client.post(json.dumps(np.asarray(PICTURES[1]).tolist()), JSON).json() == close_to(
            direct(PICTURES[1])
        )
        reply = client.post(as_json(map(png, PICTURES), top_k=2), JSON)
        assert reply.json() == list(map(close_to, direct(PICTURES, top_k=2)))
        for wrong in ({"top_k": 0}, {"top_k": True}, {"timeout": 1}, {"images": "a.png"}):
            check_error(client.post(as_json([png(PICTURES[0])], **wrong), JSON), 422, "input.parameters")
        check_error(
            client.post(as_json([png(PICTURES[0]), png(PICTURES[0])[:99]]), JSON), 400, "image.corrupt", "[1]"
        )


def test_the_setting_top_k_is_a_default(classifier, monkeypatch):
    monkeypatch.setenv("MIMESERVE_TOP_K", "3")
    with Client(classifier) as client:
        assert len(client.post(png(PICTURES[0]), "image/x-image").json()) == 3
        assert len(client.post(as_json([png(PICTURES[0])], top_k=6), JSON).json()[0]) == 6


def test_detecting_objects(detector):
    expected = hf.pipeline("object-detection", detector)(PICTURES, threshold=0.1)
    with Client(detector) as client:
        assert client.post(as_json(map(png, PICTURES), threshold=0.1), JSON).json() == list(
            map(close_to, expected)
        )
    assert all(expected)


def test_embeddings_are_arrays(save):
    folder = save(hf.ViTModel, VIT, hf.ViTImageProcessorPil(size={"height": 32, "width": 32}))
    direct = hf.pipeline("image-feature-extraction", folder)
    with Client(folder) as client:
        for pool, parameters in [(True, {}), (False, {"pool": False})]:
            reply = client.post(as_json(map(png, PICTURES), **parameters), JSON, "application/x-npy")
            expected = np.concatenate(direct(PICTURES, pool=pool))
            np.testing.assert_allclose(np.load(io.BytesIO(reply.body)), expected, atol=1e-5)
        assert np.shape(client.post(png(PICTURES[0]), "image/png").json()) == (16,)


def test_hf_task_picks_the_task_and_no_random_pooler_answers(classifier, monkeypatch):
    monkeypatch.setenv("HF_TASK", "image-feature-extraction")
    (expected,) = hf.pipeline("image-feature-extraction", classifier)(PICTURES[0])
    with Client(classifier) as client:
        np.testing.assert_allclose(client.post(png(PICTURES[0]), "image/png").json(), expected, atol=1e-5)
        check_error(
            client.post(as_json([png(PICTURES[0])], pool=True), JSON), 422, "input.parameters", "pooling"
        )


def test_a_thin_picture_is_not_enlarged_past_the_limit(save):
    config = hf.ResNetConfig(embedding_size=4, hidden_sizes=[4], depths=[1])
    with Client(save(hf.ResNetForImageClassification, config, hf.ConvNextImageProcessorPil())) as client:
        check_error(client.post(png(Image.new("RGB", (1, 2000))), "image/png"), 413, "limit.elements")


@pytest.mark.parametrize("name", ["classifier", "detector"])
def test_merged_pictures_share_a_pass(name, request, monkeypatch):
    monkeypatch.setenv("MIMESERVE_MERGE_BATCHES", "true")
    model, sizes = LocalModel(request.getfixturevalue(name)), []
    sent = [(png(each), "image/png") for each in PICTURES] + [(as_json(map(png, PICTURES)).encode(), JSON)]
    requests = lambda: [model.request(body, {"Content-Type": kind}) for body, kind in sent]  # noqa: E731
    *alone, several = [json.loads(model([each])[0].body) for each in requests()]
    with torch.nn.modules.module.register_module_forward_pre_hook(
        lambda module, given: sizes.append(len(given[0])) if isinstance(module, torch.nn.Conv2d) else None
    ):
        merged = [json.loads(each.body) for each in model(requests())]
    assert merged == [*map(close_to, alone), list(map(close_to, several))]
    assert max(sizes) == (6 if name == "classifier" else 4)


def test_classifying_sound(save):
    folder = save(hf.Wav2Vec2ForSequenceClassification, WAV2VEC2, hf.Wav2Vec2FeatureExtractor())
    direct = hf.pipeline("audio-classification", folder)
    with Client(folder) as client:
        reply = client.post(as_json([sound_file(each, subtype="FLOAT") for each in SOUNDS], top_k=2), JSON)
        assert reply.json() == [close_to(direct(each, top_k=2)) for each in SOUNDS]
        assert client.post(json.dumps(SOUNDS[0].tolist()), JSON).json() == close_to(direct(SOUNDS[0]))


def test_ctc(ctc):
    direct, good = hf.pipeline("automatic-speech-recognition", ctc), sound_file(SOUNDS[1], subtype="FLOAT")
    with Client(ctc) as client:
        assert client.post(good, "audio/x-audio").json() == direct(SOUNDS[1]) != {"text": ""}
        expected = json.dumps([direct(SOUNDS[1], return_timestamps="char")])
        assert client.post(as_json([good], return_timestamps="char"), JSON).json() == json.loads(expected)
        for bad, status, code in [
            (b"", 400, "sound.empty"),
            (sound_file(tone(0)), 400, "sound.empty"),
            (good[:999], 400, "sound.corrupt"),
            (sound_file(tone(0.001)), 422, "model.refused"),
        ]:
            check_error(client.post(as_json([good, bad]), JSON), status, code, "[1]")


@pytest.mark.parametrize(
    ("name", "content"),
    [("ctc", sound_file(tone())), ("classifier", png(PICTURES[0]))],
    ids=["ctc", "classifier"],
)
def test_a_path_is_never_opened(name, content, request, tmp_path):
    (path := tmp_path / "file").write_bytes(content)
    with Client(request.getfixturevalue(name)) as client:
        for body, kind in [(str(path), "text/plain"), (json.dumps({"inputs": [path.as_uri()]}), JSON)]:
            check_error(client.post(body, kind), 422, "input.url_or_path")


@pytest.mark.parametrize(
    "script",
    [
        "def predict_fn(data, model):\n    return len(data['inputs'])",
        "def input_fn(body, kind):\n    return body\ndef predict_fn(data, model):\n    return len(data)",
    ],
    ids=["predict_fn", "input_fn"],
)
def test_a_hook_gets_the_bytes(ctc, tmp_path, script):
    folder = shutil.copytree(ctc, tmp_path / "model")
    (folder / "code").mkdir()
    (folder / "code" / "inference.py").write_text(script)
    with Client(folder) as client:
        assert client.post(body := sound_file(tone()), "audio/wav").json() == len(body)


def test_an_input_fn_may_return_a_pillow_image(classifier, tmp_path):
    folder = shutil.copytree(classifier, tmp_path / "model")
    (folder / "code").mkdir()
    script = (
        "import io, PIL.Image\ndef input_fn(body, kind): return {'inputs': PIL.Image.open(io.BytesIO(body))}"
    )
    (folder / "code" / "inference.py").write_text(script)
    with Client(folder) as client:
        reply = client.post(png(PICTURES[0]), "image/png")
    assert reply.json() == close_to(hf.pipeline("image-classification", classifier)(PICTURES[0]))
