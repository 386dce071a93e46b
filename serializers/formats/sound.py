"""WAV, FLAC, Ogg and MP3, as one channel of float32 samples at the model's rate."""

import io
import math
import re
import wave
from collections.abc import Mapping

import numpy as np

from ..base import Options, Serializer
from ..budget import Budget, failing_as
from ..errors import CannotHold, RequestError, quote, unreadable
from ..room import require_room
from ..values import from_prediction
from ..values.arrays import Array
from .sound_ends import MP3_START, check_mp3, check_ogg, check_wav

_STARTS = {
    "WAV": re.compile(rb"(?s)RIFF....WAVE"),
    "FLAC": re.compile(rb"fLaC[\0\x80]"),
    "Ogg": re.compile(rb"OggS\0"),
    "MP3": MP3_START,
}
_RATES = range(1000, 768_001)  # the resampler's time and memory grow with the ratio of two rates
_UNKNOWN_LENGTH = 2**62
_LOUDEST = 100
_NO_RATE = "the model's sample rate is not known: set handler.sample_rate in model-config.yaml"


class Sound(Serializer):
    """Any of the four is read under any of their names, since files are often misnamed."""

    media_type = "audio/x-audio"
    kind = ""

    def recognises(self, body: bytes) -> bool:
        return _kind_of(body) == self.kind

    def decode(self, body: bytes, options: Options) -> Array | bytes:
        if options.wants == "files":
            return body
        if not options.sample_rate:
            raise RequestError(_NO_RATE, 415, type="media.unsupported")
        samples = read_sound(body, options.sample_rate, Budget(options.limits))
        return with_channel(samples, options.shape) if options.shape else samples[None]


class Flac(Sound):
    media_type, aliases, kind = "audio/flac", ("audio/x-flac",), "FLAC"


class Ogg(Sound):
    media_type, aliases, kind = "audio/ogg", ("application/ogg", "audio/opus", "audio/vorbis"), "Ogg"


class Mp3(Sound):
    media_type, aliases, kind = "audio/mpeg", ("audio/mp3", "audio/x-mpeg", "audio/x-mpeg-3"), "MP3"


class Wav(Sound):
    media_type, aliases, kind = "audio/wav", ("audio/x-wav", "audio/wave", "audio/vnd.wave"), "WAV"

    def encode(self, value: object, options: Options) -> bytes:
        if not (rate := options.sample_rate):
            raise CannotHold(_NO_RATE)
        if isinstance(value, bytes) and self.recognises(value):
            return value
        if isinstance(value, Mapping) and value.keys() == {"audio", "sampling_rate"}:
            value, rate = value["audio"], np.asarray(value["sampling_rate"]).tolist()
            if rate not in _RATES:
                raise CannotHold(f"it needs a sample rate, and the prediction's is {quote(rate)}")
        frames = _to_frames(from_prediction(value).as_array())
        require_room(2 * frames.size, options.room)
        buffer = io.BytesIO()
        with wave.open(buffer, "wb") as file:
            file.setparams((frames.shape[1], 2, int(rate), len(frames), "NONE", ""))
            file.writeframes(frames.tobytes())
        return buffer.getvalue()


def read_sound(body: bytes, rate: int, budget: Budget) -> Array:
    """The mean of the file's channels at `rate`, from -1 to 1."""
    if not body:
        raise unreadable("sound.empty", "expected sound, found an empty file")
    if (kind := _kind_of(body)) is None:
        message = f"byte 0: expected WAV, FLAC, Ogg or MP3 sound, found {quote(body[:12])}"
        raise unreadable("sound.bad_header", message, byte=0)
    try:
        import soundfile
        import soxr
    except ImportError as error:
        message = f"the server needs the package {error.name}: install mimeserve[sound]"
        raise RequestError(message, 415, type="media.missing_package") from None

    stream = io.BytesIO(body)
    with failing_as("sound.corrupt", f"a whole {kind} file"):
        if check := {"WAV": check_wav, "Ogg": check_ogg}.get(kind):
            check(body)
        try:
            with soundfile.SoundFile(stream) as file:
                promised, own_rate = file.frames, file.samplerate
                _check_header(promised, file.channels, own_rate, rate, budget)
                frames = file.read(promised, "float32", always_2d=True)
        except soundfile.LibsndfileError as error:  # its own text has the address of an object
            raise ValueError(f"it is cut short or damaged ({error.error_string.strip('.')})") from None
        has_length = kind != "MP3" or check_mp3(body, stream.tell())
        if has_length and len(frames) < promised:
            raise ValueError(f"it is cut short after {len(frames):,} of its {promised:,} samples")
        _check_range(frames)
    samples: Array = frames.mean(axis=1)
    samples = samples if own_rate == rate else soxr.resample(samples, own_rate, rate)
    if not samples.size:
        raise unreadable("sound.empty", f"expected sound, found a {kind} file with no samples")
    return samples


def with_channel(samples: Array, shape: tuple[int, ...] | None) -> Array:
    """With an axis for its one channel, if the declared shape has one beside the batch."""
    if shape is None or len(shape) != 3:
        return samples
    return samples[:, None] if shape[-1] == 1 else samples[None]


def _kind_of(body: bytes) -> str | None:
    return next((kind for kind, start in _STARTS.items() if start.match(body)), None)


def _check_header(frames: int, channels: int, own_rate: int, rate: int, budget: Budget) -> None:
    if own_rate not in _RATES:
        raise ValueError(f"its sample rate, {own_rate:,}, is not from {_RATES[0]:,} to {_RATES[-1]:,}")
    if frames >= _UNKNOWN_LENGTH:
        raise ValueError("its header gives no length, as when it is written to a pipe: write it to a file")
    most = max(frames * channels, math.ceil(frames * rate / own_rate))
    budget.spend(most, 4 * most)


def _check_range(frames: Array) -> None:
    """Refuse samples far outside -1 to 1, which are likely integers that were never scaled."""
    if not -_LOUDEST <= frames.min(initial=0) <= frames.max(initial=0) <= _LOUDEST:
        place, channel = divmod(int((np.abs(frames) <= _LOUDEST).argmin()), frames.shape[1])
        found = frames[place, channel]
        raise ValueError(f"sample {place:,} is not a finite number from -1 to 1, but {found:g}")


def _to_frames(array: Array) -> Array:
    """16-bit samples, as time by channels."""
    frames = np.atleast_2d(array.squeeze())
    if frames.ndim > 2 or not frames.size or min(frames.shape) > 2:
        raise CannotHold(
            f"it holds one or two channels, and the prediction has the shape {list(array.shape)}"
        )
    frames = frames.T if len(frames) <= 2 else frames
    if frames.dtype == np.int16:
        return frames
    if frames.dtype.kind != "f":
        raise CannotHold(f"it holds floats or int16, and the prediction is {frames.dtype}")
    if not (peak := np.abs(frames).max()) <= 1:
        raise CannotHold(f"it holds samples from -1 to 1, and the prediction reaches {peak}")
    return np.rint(frames.astype(np.float32) * 32768).clip(max=32767).astype(np.int16)
