"""Tiny networks for pictures and sound, against transformers' own pipelines."""

import io
import json
from base64 import b64encode
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers as hf
from PIL import Image

from mimeserve import RequestError
from mimeserve.handler.hosts.local import LocalModel
from mimeserve.handler.loaders.adapters import adapt_pyfunc
from mimeserve.handler.media.huggingface import sounds as media_sounds
from mimeserve.testing import Client
from tests.support.media_models import (
    PICTURES,
    SMALL,
    VIT,
    WAV2VEC2,
    WHISPER,
    close_to,
    pillow_processor,
    png,
    with_script,
)
from tests.support.models import JSON, check_error
from tests.support.sounds import sound_file, tone

SOUNDS = [tone(0.5), tone(0.8, pitch=2000)]


def as_json(files, **parameters):
    inputs = {"inputs": [b64encode(each).decode() for each in files]}
    return json.dumps(inputs | ({"parameters": parameters} if parameters else {}))


@pytest.fixture(scope="module")
def detector(save):
    config = hf.YolosConfig(image_size=[32, 64], num_detection_tokens=4, initializer_range=0.3, **SMALL)
    processor = pillow_processor("Yolos")(size={"shortest_edge": 32, "longest_edge": 1024})
    return save(hf.YolosForObjectDetection, config, processor)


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


def with_ids(files, **parameters):
    records = [{"id": row, "file": b64encode(each).decode()} for row, each in enumerate(files)]
    return json.dumps({"inputs": records, "parameters": parameters})


def test_keep_beside_the_best_labels(classifier):
    direct = hf.pipeline("image-classification", classifier)(PICTURES, top_k=2)
    expected = [
        {"id": row}
        | {f"{key}_{rank}": each[key] for rank, each in enumerate(close_to(best), 1) for key in each}
        for row, best in enumerate(direct)
    ]
    with Client(classifier) as client:
        assert client.post(with_ids(map(png, PICTURES), top_k=2), JSON, f"{JSON}; keep=id").json() == expected
        one = with_ids([png(PICTURES[0])], top_k=2)
        assert client.post(one, JSON, f"{JSON}; keep=id").json() == expected[:1]
        assert (
            client.post(one.replace("[", "").replace("]", ""), JSON, f"{JSON}; keep=id").json() == expected[0]
        )
        reply = client.post(one, JSON, "text/csv; keep=id")
        assert reply.body.startswith(b"id,label_1,score_1,label_2,score_2\n0,")
        check_error(
            client.post(png(PICTURES[0]), None, f"{JSON}; top_k=2"), 406, "output.unavailable", "ranks"
        )


def test_keep_beside_any_number_of_objects(detector):
    direct = hf.pipeline("object-detection", detector)
    thresholds = [0, 1, 0]
    found = [direct(picture, threshold=each) for picture, each in zip(PICTURES, thresholds, strict=True)]
    records = json.loads(with_ids(map(png, PICTURES)))["inputs"]
    body = [
        record | {"parameters": {"threshold": each}} for record, each in zip(records, thresholds, strict=True)
    ]
    with Client(detector) as client:
        rows = client.post(json.dumps(body), JSON, f"{JSON}; keep=id").json()
        assert client.post(json.dumps(body), JSON, "application/x-parquet; keep=id").status == 200
    assert [row["count"] for row in rows] == [4, 0, 4]
    edges = [each[3]["box"]["xmax"] if each else None for each in found]
    assert repr([row["box_xmax_4"] for row in rows]) == repr(edges)  # a null makes no float of an integer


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
    folder = save(hf.ViTModel, VIT, pillow_processor("ViT")(size={"height": 32, "width": 32}))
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
    with Client(save(hf.ResNetForImageClassification, config, pillow_processor("ConvNext")())) as client:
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


@pytest.mark.filterwarnings("ignore:At least one mel filter")
@pytest.mark.parametrize("kind", ["ast", "whisper", "wav2vec2"])
def test_a_classifier_cuts_sound_only_when_asked(save, kind, monkeypatch):
    monkeypatch.setattr(media_sounds, "_LONGEST_WHOLE", 1)
    ast = hf.ASTConfig(max_length=32, num_mel_bins=16, initializer_range=0.3, **SMALL)
    config, processor, most = {
        "ast": (ast, hf.ASTFeatureExtractor(max_length=32, num_mel_bins=16), 5519),
        "whisper": (WHISPER, hf.WhisperFeatureExtractor(chunk_length=1), 16_000),
        "wav2vec2": (WAV2VEC2, hf.Wav2Vec2FeatureExtractor(), 16_000),
    }[kind]
    folder = save(hf.AutoModelForAudioClassification.from_config, config, processor)
    fits, long = (sound_file(tone(2)[:count], subtype="FLOAT") for count in (most, most + 1))
    expected = close_to(hf.pipeline("audio-classification", folder)(tone(2)[:most]))
    with Client(folder) as client:
        assert client.post(fits, "audio/wav").json() == expected
        check_error(client.post(as_json([fits, long]), JSON), 422, "input.too_long", "[1]", "truncation")
        assert client.post(as_json([long], truncation=True), JSON).json() == [expected]
    monkeypatch.setenv("MIMESERVE_TRUNCATION", "true")
    with Client(folder) as client:
        assert client.post(long, "audio/wav").json() == expected
        check_error(client.post(as_json([long], truncation=False), JSON), 422, "input.too_long")


def test_whisper_hears_past_its_window(whisper):
    direct, long = hf.pipeline("automatic-speech-recognition", whisper), tone(3.5)
    options = {"generate_kwargs": {"max_new_tokens": 6, "num_beams": 1}}
    with Client(whisper) as client:

        def ask(samples, **more):
            return client.post(
                as_json([sound_file(samples, subtype="FLOAT")], **options, **more), JSON
            ).json()

        assert ask(SOUNDS[0]) == [direct(SOUNDS[0], **options)]
        whole = json.loads(json.dumps(direct(long, return_timestamps=True, **options)))
        assert ask(long, return_timestamps=True) == [whole]
        assert ask(long) == [{"text": whole["text"]}]
        assert len(whole["text"]) > len(ask(long[:16_000])[0]["text"])


def test_ctc_reads_a_long_sound_in_chunks_to_its_end(ctc):
    samples, lengths = np.random.default_rng(0).uniform(-1, 1, 121 * 16_000).astype(np.float32), []
    with (
        Client(ctc) as client,
        torch.nn.modules.module.register_module_forward_pre_hook(
            lambda module, given: (
                lengths.append(given[0].shape[-1]) if type(module) is torch.nn.Conv1d else None
            )
        ),
    ):
        (reply,) = client.post(as_json([sound_file(samples)], return_timestamps="char"), JSON).json()
    assert max(lengths) == 30 * 16_000
    assert 120 < reply["chunks"][-1]["timestamp"][1] <= 121


def test_ctc(ctc):
    direct, good = hf.pipeline("automatic-speech-recognition", ctc), sound_file(SOUNDS[1], subtype="FLOAT")
    with Client(ctc) as client:
        assert client.post(good, "audio/x-audio").json() == direct(SOUNDS[1]) != {"text": ""}
        expected = json.dumps([direct(SOUNDS[1], return_timestamps="char")])
        assert client.post(as_json([good], return_timestamps="char"), JSON).json() == json.loads(expected)
        (row,) = client.post(with_ids([good], return_timestamps="char"), JSON, f"{JSON}; keep=id").json()
        first = json.loads(expected)[0]["chunks"][0]
        assert [row[f"chunks_timestamp_1_{end}"] for end in (0, 1)] == first["timestamp"]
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
    with with_script(ctc, tmp_path, script) as client:
        assert client.post(body := sound_file(tone()), "audio/wav").json() == len(body)


def test_an_input_fn_may_return_a_pillow_image(classifier, tmp_path):
    script = (
        "import io, PIL.Image\ndef input_fn(body, kind): return {'inputs': PIL.Image.open(io.BytesIO(body))}"
    )
    with with_script(classifier, tmp_path, script) as client:
        reply = client.post(png(PICTURES[0]), "image/png")
    assert reply.json() == close_to(hf.pipeline("image-classification", classifier)(PICTURES[0]))


def test_each_line_may_have_parameters(classifier):
    direct, files = hf.pipeline("image-classification", classifier), map(png, PICTURES)
    records = [{"inputs": b64encode(each).decode()} for each in files]
    with Client(classifier) as client:

        def ask(*params):
            rows = [
                row | ({"parameters": own} if own else {}) for row, own in zip(records, params, strict=False)
            ]
            return client.post("\n".join(map(json.dumps, rows)), "application/jsonlines", JSON)

        for params in [({"top_k": 1}, {}, {"top_k": 2}), ({"top_k": 2},) * 3, ({"top_k": 1},)]:
            expected = [close_to(direct(each, **own)) for each, own in zip(PICTURES, params, strict=False)]
            assert ask(*params).json() == expected
        for wrong in ({"top_k": 0}, "top_k"):
            check_error(ask({}, wrong), 422, "input.parameters", "line 2")


def test_an_output_fn_gets_the_pipelines_own_result(classifier, tmp_path):
    direct = hf.pipeline("image-classification", classifier)
    script = "import json\ndef output_fn(result, accept): return json.dumps(result)"
    with with_script(classifier, tmp_path, script) as client:
        assert client.post(png(PICTURES[0]), "image/png").json() == close_to(direct(PICTURES[0]))
        assert client.post(as_json([png(PICTURES[0])]), JSON).json() == [close_to(direct(PICTURES[0]))]


def test_a_model_fns_pipeline_opens_no_path_from_a_request(classifier, tmp_path):
    (path := tmp_path / "file.png").write_bytes(png(PICTURES[0]))
    script = (
        "import json, transformers\ndef input_fn(body, kind): return json.loads(body)\n"
        "def model_fn(folder): return transformers.pipeline('image-classification', folder)"
    )
    expected = close_to(hf.pipeline("image-classification", classifier)(PICTURES[0]))
    with with_script(classifier, tmp_path, script) as client:
        assert client.post(as_json([path.read_bytes()]), JSON).json() == [expected]
        for inputs in (str(path), [str(path)], {"image": str(path)}):
            check_error(client.post(json.dumps({"inputs": inputs}), JSON), 422, "input.url_or_path")
        in_parameter = as_json([path.read_bytes()], images=str(path))
        check_error(client.post(in_parameter, JSON), 422, "input.url_or_path")


def test_a_scripts_own_pipeline_gets_the_path_that_its_input_fn_made(classifier, tmp_path):
    script = f"""
import pathlib, transformers
def model_fn(folder): return transformers.pipeline("image-classification", folder)
def input_fn(body, kind):
    (path := pathlib.Path({str(tmp_path)!r}, "upload.png")).write_bytes(body)
    return str(path)
"""
    with with_script(classifier, tmp_path, script) as client:
        reply = client.post(png(PICTURES[0]), "image/png")
    assert reply.json() == close_to(hf.pipeline("image-classification", classifier)(PICTURES[0]))


def test_our_pipeline_opens_no_path_that_an_input_fn_passes_on(classifier, tmp_path):
    (path := tmp_path / "file.png").write_bytes(png(PICTURES[0]))
    script = "import json\ndef input_fn(body, kind): return json.loads(body)"
    with with_script(classifier, tmp_path, script) as client:
        for inputs in (str(path), [str(path)], {"image": str(path)}):
            for body in (json.dumps(inputs), json.dumps({"inputs": inputs})):
                check_error(client.post(body, JSON), 422, "input.url_or_path")


def test_a_pipeline_inside_mlflow_opens_no_path(classifier, tmp_path):
    (path := tmp_path / "file.png").write_bytes(png(PICTURES[0]))
    direct = hf.pipeline("image-classification", classifier)
    expected = close_to(direct(PICTURES[0]))
    flavors = {"python_function": {"loader_module": "mlflow.transformers"}}
    adapt_pyfunc(
        SimpleNamespace(metadata=SimpleNamespace(flavors=flavors), get_raw_model=lambda: direct), None
    )
    assert direct([b64encode(path.read_bytes()).decode(), PICTURES[0]]) == [expected] * 2
    with pytest.raises(RequestError, match="never opened"):
        direct([str(path)])


def test_errors_say_what_was_sent(save):
    processor = pillow_processor("ConvNext")(size={"shortest_edge": 32})
    with Client(save(hf.ViTForImageClassification, VIT, processor)) as client:
        thin = png(Image.new("1", (1, 60_000)))
        check_error(
            client.post(thin, "image/png"), 413, "limit.elements", "resizing a picture of 1 by 60,000"
        )
        body = json.dumps({"file": b64encode(png(PICTURES[0])).decode(), "language": "en"})
        check_error(client.post(body, JSON), 422, "input.not_a_file", "$.language", "found 'en'")
