"""Each model against transformers' own pipeline."""

import io
import json
import subprocess
from base64 import b64encode
from pathlib import Path

import numpy as np
import pytest
import sklearn.datasets
import soundfile
import soxr
from transformers import pipeline

from mimeserve.serializers.base import is_installed
from mimeserve.testing import Client
from tests.support.models import JSON, check_error
from tests.support.sounds import sound_file

PHOTOS = [Path(sklearn.datasets.__file__).parent / "images" / name for name in ("china.jpg", "flower.jpg")]
SENTENCE = "Please open the window and close the door."
STORY = " ".join(
    f"On {day} the children walked to the river, and they came home in the evening with their mother."
    for day in ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"]
)


def speak(text):
    """As WAV at 22,050 Hz."""
    command = ["espeak-ng", "--stdout", "-v", "en-us", "-s", "140", text]
    return subprocess.run(command, capture_output=True, check=True).stdout


def at_16k(body):
    return soxr.resample(*soundfile.read(io.BytesIO(body), dtype="float32"), 16_000)


def as_json(files, **parameters):
    return json.dumps({"inputs": [b64encode(each).decode() for each in files], "parameters": parameters})


def plain(result):
    return json.loads(json.dumps(result))


def close_to(results):
    return [each | {"score": pytest.approx(each["score"], abs=1e-4)} for each in results]


def test_resnet(download, serve):
    folder = download("microsoft/resnet-50")
    endpoint, direct = serve(folder), pipeline("image-classification", folder)
    assert endpoint.post(PHOTOS[1].read_bytes(), "image/x-image").json() == close_to(direct(str(PHOTOS[1])))
    reply = endpoint.post(as_json(map(Path.read_bytes, PHOTOS), top_k=2), JSON).json()
    assert reply == [close_to(direct(str(photo), top_k=2)) for photo in PHOTOS]
    check_error(endpoint.post(json.dumps({"inputs": str(PHOTOS[0])}), JSON), 422, "input.url_or_path")


def test_whisper(download, serve):
    folder = download("openai/whisper-tiny")
    endpoint, direct = serve(folder), pipeline("automatic-speech-recognition", folder)
    short, long = speak(SENTENCE), speak(STORY + " That is the end.")
    assert endpoint.post(short, "audio/x-audio").json() == direct(at_16k(short))
    for format, name in [("FLAC", "audio/flac"), ("OGG", "audio/ogg"), ("MP3", "audio/mpeg")]:
        body = sound_file(*soundfile.read(io.BytesIO(short)), format)
        assert "close the door" in endpoint.post(body, name).json()["text"]
    expected = direct(at_16k(short), return_timestamps=True, generate_kwargs={"language": "english"})
    reply = endpoint.post(as_json([short], return_timestamps=True, language="english"), JSON)
    assert reply.json() == [plain(expected)]
    check_error(endpoint.post(as_json([short], language="elvish"), JSON), 422, "input.parameters", "elvish")
    assert len(at_16k(long)) > 40 * 16_000
    reply = endpoint.post(long, "audio/wav").json()
    assert reply == {"text": direct(at_16k(long), return_timestamps=True)["text"]}
    assert "Monday" in reply["text"]
    assert "the end" in reply["text"]


def test_wav2vec2(download):
    folder, speech = download("facebook/wav2vec2-base-960h"), speak(SENTENCE)
    direct = pipeline("automatic-speech-recognition", folder)
    with Client(folder) as client:
        assert client.post(speech, "audio/wav").json() == direct(at_16k(speech))
        (reply,) = client.post(as_json([speech], return_timestamps="word"), JSON).json()
    assert reply == plain(direct(at_16k(speech), return_timestamps="word"))
    assert "THE" in reply["text"]


def test_dinov2(download):
    folder = download("facebook/dinov2-small")
    expected = [pipeline("image-feature-extraction", folder)(str(photo), pool=True)[0] for photo in PHOTOS]
    with Client(folder) as client:
        reply = client.post(as_json(map(Path.read_bytes, PHOTOS)), JSON, "application/x-npy")
    np.testing.assert_allclose(np.load(io.BytesIO(reply.body)), expected, atol=1e-4)


@pytest.mark.skipif(
    not is_installed("timm"), reason="this model's backbone is timm's, which needs torchvision"
)
def test_detr(download):
    folder = download("facebook/detr-resnet-50")
    expected = pipeline("object-detection", folder)(str(PHOTOS[0]), threshold=0.1)
    with Client(folder) as client:
        assert client.post(as_json([PHOTOS[0].read_bytes()], threshold=0.1), JSON).json() == [
            close_to(expected)
        ]
    assert expected
