"""The transformers pipelines that take sound."""

from abc import abstractmethod
from types import MappingProxyType
from typing import Any

import numpy as np

from ....serializers.budget import Budget
from ....serializers.errors import Misfit, last_line, quote_all
from ....serializers.formats.sound import read_sound
from ....serializers.values import Value
from ....serializers.values.arrays import Array
from ...models.base import Device, Input, as_numbers
from ...models.huggingface.text.lengths import SEND_LESS
from .base import (
    COUNT,
    FLAG,
    OF_CLASSIFIERS,
    Item,
    MediaPipeline,
    Parameter,
    check_parameters,
    number,
    one_of,
)

_GENERATION = {
    "language": Parameter("a language's name or code", lambda found: isinstance(found, str)),
    "task": one_of("transcribe", "translate"),
    "num_beams": Parameter("an integer from 1 to 10", lambda found: COUNT.allows(found) and found <= 10),
    "max_new_tokens": COUNT,
    "temperature": number(0, 2),
}
# In seconds. The memory of a network like Wav2Vec2 grows with the length that it takes at once.
_LONGEST_WHOLE, _CHUNK = 120, 30


class SoundPipeline(MediaPipeline):
    medium = "sound"

    def __init__(self, native: Any, device: Device = None) -> None:
        super().__init__(native, device)
        self.rate: int = native.feature_extractor.sampling_rate

    def from_file(self, content: bytes, budget: Budget) -> Array:
        return read_sound(content, self.rate, budget)

    def from_numbers(self, value: Value) -> tuple[Array, bool]:
        expected = f"expected a sound file, or one channel of samples from -1 to 1 at {self.rate:,} Hz"
        if len(names := value.members() or ()) > 1:
            raise Misfit("input.names", f"{expected}, found the names {quote_all(names)}")
        samples = as_numbers(next(iter((value.members() or {"": value}).values())), "float32")
        # Rows of two samples are surely the frames of stereo sound.
        if samples.ndim not in (1, 2) or samples.shape[-1] <= 2 or not samples.size:
            raise Misfit("input.shape", f"{expected}, found the shape {list(samples.shape)}")
        if not (peak := np.abs(samples).max()) <= 2:  # resampling overshoots a little
            raise Misfit("input.out_of_range", f"{expected}, found one of size {peak}")
        return np.atleast_2d(samples), samples.ndim == 1

    def for_merging(self, given: Input) -> Input | None:
        """Sounds are never merged, since padding one would change its result."""
        return None

    def run(self, items: list[Item], params: dict[str, Any]) -> list[Any] | Array:
        return [self._blaming_shortness(item, params) for item in items]

    def _blaming_shortness(self, item: Item, params: dict[str, Any]) -> object:
        try:
            return self.answer(item.content, params)
        except (RuntimeError, AssertionError) as error:  # a window of the network is longer than the sound
            if (seconds := len(item.content) / self.rate) > 0.5:
                raise
            problem = f"the model refused a sound of only {seconds:.3g} seconds: {last_line(error)}"
            raise Misfit("model.refused", problem, item.path) from None

    @abstractmethod
    def answer(self, samples: Array, params: dict[str, Any]) -> object: ...


class SoundClassifier(SoundPipeline):
    parameters = MappingProxyType({**OF_CLASSIFIERS, "truncation": FLAG})

    @property
    def _most_samples(self) -> int:
        """The longest input that the processor reads. Some drop the rest in silence."""
        processor = self.native.feature_extractor
        if type(processor).__name__ == "ASTFeatureExtractor":  # it counts frames of 400 samples, 160 apart
            return int(processor.max_length) * 160 + 399
        return getattr(processor, "n_samples", _LONGEST_WHOLE * self.rate)

    def run(self, items: list[Item], params: dict[str, Any]) -> list[Any] | Array:
        own, most = dict(params), self._most_samples
        cuts = own.pop("truncation", self.truncates)
        for item in items:
            if len(item.content) > most and not cuts:
                lengths = f"{most / self.rate:g} seconds, found {len(item.content) / self.rate:g}"
                raise Misfit("input.too_long", f"expected at most {lengths}: {SEND_LESS}", item.path)
        return super().run(items, own)

    def answer(self, samples: Array, params: dict[str, Any]) -> object:
        return self.native(samples[: self._most_samples], **params)


class Ctc(SoundPipeline):
    parameters = MappingProxyType(
        {"return_timestamps": one_of("word", "char", False), "chunk_length_s": number(1, _LONGEST_WHOLE)}
    )

    def answer(self, samples: Array, params: dict[str, Any]) -> object:
        in_chunks = {"chunk_length_s": _CHUNK} if len(samples) > _LONGEST_WHOLE * self.rate else {}
        return self.native(samples, **in_chunks | {name: each for name, each in params.items() if each})


class Whisper(SoundPipeline):
    def __init__(self, native: Any, device: Device = None) -> None:
        super().__init__(native, device)
        self.parameters = {
            "return_timestamps": one_of(True, False, "word"),
            "return_language": FLAG,
            "chunk_length_s": number(1, native.feature_extractor.chunk_length),  # it would cut longer ones
            "generate_kwargs": Parameter("an object", lambda found: isinstance(found, dict)),
            **_GENERATION,
        }

    def answer(self, samples: Array, params: dict[str, Any]) -> object:
        own = dict(params)
        check_parameters(generation := own.pop("generate_kwargs", {}), _GENERATION)
        generation = generation | {name: own.pop(name) for name in _GENERATION if name in own}
        # Whisper needs timestamps to transcribe a sound that is longer than one window.
        is_long = len(samples) > self.native.feature_extractor.n_samples and "chunk_length_s" not in own
        if not is_long or own.get("return_timestamps"):
            return self.native(samples, generate_kwargs=generation, **own)
        result = self.native(samples, generate_kwargs=generation, **own | {"return_timestamps": True})
        return result if own.get("return_language") else {"text": result["text"]}
