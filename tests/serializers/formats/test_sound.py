import io
import json
from base64 import b64encode

import numpy as np
import pytest
import soundfile
import torch

from mimeserve import CannotHold, Options, RequestError
from mimeserve.serializers.formats.sound import Sound, Wav
from mimeserve.serializers.limits import Limits
from mimeserve.testing import Client
from tests.support.models import JSON, check_error, make_folder
from tests.support.sounds import sound_file, tone

AT_16K = Options(sample_rate=16_000)
KINDS = [("WAV", "PCM_16"), ("WAV", "PCM_24"), ("WAV", "FLOAT"), ("FLAC", None), ("OGG", "VORBIS")]
KINDS += [("OGG", "OPUS"), ("MP3", None)]


def refusal(body, options=AT_16K):
    with pytest.raises(RequestError) as caught:
        Sound().decode(body, options)
    return caught.value


@pytest.mark.parametrize("kind", KINDS, ids=str)
def test_channels_are_averaged_and_resampled(kind):
    stereo = np.stack([tone(rate=48_000), tone(rate=48_000, pitch=1000)], axis=1)
    (samples,) = Sound().decode(sound_file(stereo, 48_000, *kind), AT_16K)
    assert (samples.dtype, samples.shape) == (np.float32, (8000,))
    error = np.abs(samples - (tone() + tone(pitch=1000)) / 2)[500:-500].max()
    assert error < (0.05 if kind[0] in ("OGG", "MP3") else 1e-4)


@pytest.mark.parametrize("kind", KINDS, ids=str)
def test_a_cut_anywhere_is_refused(kind):
    body = sound_file(tone(2) + np.random.default_rng(0).uniform(-0.1, 0.1, 32_000), 16_000, *kind)
    for end in [*range(12, len(body), len(body) // 40), len(body) - 2]:
        error = refusal(body[:end])
        assert (error.status, error.type) == (400, "sound.corrupt"), end
        assert "cut short" in error.message


def test_a_wav_from_a_pipe_is_read_to_its_end():
    body = sound_file(tone())
    assert Sound().decode(body[:40] + b"\xff" * 4 + body[44:], AT_16K).shape == (1, 8000)


@pytest.mark.parametrize(
    ("body", "code", "words"),
    [
        (sound_file(tone(0)), "sound.empty", "no samples"),
        (b"\x1aE\xdf\xa3 is WebM", "sound.bad_header", "expected WAV, FLAC, Ogg or MP3"),
        (sound_file([0, np.nan], subtype="FLOAT"), "sound.corrupt", "sample 1 is not a finite"),
        (sound_file([[0, 3], [0, -32767.0]], subtype="FLOAT"), "sound.corrupt", "to 1, but -32767"),
        (sound_file(tone(), 1), "sound.corrupt", "sample rate"),
        (sound_file(tone(), format="OGG") * 2, "sound.corrupt", "second stream"),
        (sound_file(tone(5), format="MP3") * 3, "sound.corrupt", "longer than its first frame says"),
    ],
    ids=range(7),
)
def test_refusals(body, code, words):
    error = refusal(body)
    assert (error.status, error.type) == (400, code)
    assert words in error.message


@pytest.mark.parametrize(("shape", "rate"), [(1001, 16_000), ((501, 2), 48_000), (501, 8000)])
def test_the_length_is_bounded_in_all_channels_and_after_resampling(shape, rate):
    error = refusal(sound_file(np.zeros(shape), rate, "FLAC"), AT_16K._replace(limits=Limits(elements=1000)))
    assert (error.status, error.type) == (413, "limit.elements")


STEREO = np.stack([tone(), -tone()], axis=1)


@pytest.mark.parametrize(
    ("prediction", "expected", "rate"),
    [
        (tone()[None, None], tone(), 16_000),
        (STEREO, STEREO, 16_000),
        (STEREO.T[None], STEREO, 16_000),
        (np.array([-1.0, 0, 1]), [-1, 0, 1], 16_000),
        (np.array([-16384, 0, 8192], np.int16), [-0.5, 0, 0.25], 16_000),
        ({"audio": tone(), "sampling_rate": 22_050}, tone(), 22_050),
    ],
)
def test_writing(prediction, expected, rate):
    samples, found = soundfile.read(io.BytesIO(Wav().encode(prediction, AT_16K)))
    assert found == rate
    np.testing.assert_allclose(samples, expected, atol=2**-15)


@pytest.mark.parametrize("prediction", [tone() * 3, np.array([np.nan]), np.zeros((3, 9)), np.arange(9), "a"])
def test_what_wav_cannot_hold(prediction):
    with pytest.raises(CannotHold):
        Wav().encode(prediction, AT_16K)


@pytest.mark.parametrize("shape", [None, [-1], [-1, -1], [-1, 1, -1], [-1, -1, 1]], ids=str)
def test_a_torch_model_hears_and_answers(tmp_path, shape):
    declared = {"input": {"tensor": {"dtype": "float32", "shape": shape}}} if shape else {}
    with Client(
        make_folder(tmp_path, torch.nn.ReLU(), config={"handler": {"sample_rate": 8000, **declared}})
    ) as client:
        for name in ("audio/x-audio", "audio/mpeg", "application/octet-stream"):
            reply = client.post(sound_file(tone(), format="FLAC"), name, "audio/wav")
            samples, rate = soundfile.read(io.BytesIO(reply.body))
            assert (rate, reply.content_type) == (8000, "audio/wav")
            np.testing.assert_allclose(samples[200:-200], tone(rate=8000).clip(0)[200:-200], atol=1e-3)


def test_a_torch_model_reads_base64(tmp_path):
    short, long = (b64encode(sound_file(each, subtype="FLOAT")).decode() for each in ([0.5, -1], [0.0] * 3))
    with Client(
        make_folder(tmp_path, torch.nn.ReLU(), config={"handler": {"sample_rate": 16_000}})
    ) as client:
        assert client.post(json.dumps({"inputs": short}), JSON).json() == [[0.5, 0]]
        reply = client.post(json.dumps({"instances": [{"b64": short}] * 2}), JSON)
        assert reply.json() == {"predictions": [[0.5, 0]] * 2}
        assert client.post("[[2, -1]]", JSON).json() == [[2, 0]]
        check_error(client.post(json.dumps([short, long]), JSON), 422, "input.ragged", "$[1]")
        check_error(client.post('"speech.wav"', JSON), 422, "input.url_or_path")


def test_no_rate_is_guessed(tmp_path):
    with Client(make_folder(tmp_path, torch.nn.ReLU())) as client:
        check_error(client.post(sound_file(tone()), "audio/wav"), 415, "media.unsupported", "sample_rate")
        check_error(
            client.post("[0.5]", "application/json", "audio/wav"), 406, "media.cannot_hold", "sample_rate"
        )
