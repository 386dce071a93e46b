"""A model's example request, and the warm-up that runs it."""

import io
import json
import wave

import numpy as np

from ...serializers.base import Options, whole
from ...serializers.errors import RequestError
from ...serializers.media import type_of_file
from ...serializers.values import ListValue, Table, Text, Value, from_prediction
from ..common.errors import LoadError, log
from ..common.messages import Part, Request
from ..config.folder import Folder
from ..config.settings import Settings
from ..media.huggingface.base import MediaPipeline, Medium
from ..media.timm import TimmModel
from ..usercode.context import Context
from .first_use import prepare_libraries
from .runner import Pipeline
from .stages.base import Call
from .stages.media import takes_sounds


def example_file(folder: Folder, settings: Settings) -> Part | None:
    """The file that the settings name, or else example.json."""
    path = folder.path / (settings.example or "example.json")
    if path.is_file():
        return Part(path.read_bytes(), type_of_file(path.name) or "")
    if settings.example:
        raise LoadError(f"handler.example: there is no file {path}")
    return None


def make_up_example(pipeline: Pipeline) -> Part | None:
    """A request of the kind that the model takes, though it may still refuse it."""
    if (medium := medium_of(pipeline)) == "picture":
        return _picture(pipeline)
    if pipeline.signature and (sample := pipeline.signature.sample()) is not None:
        return _as_body(sample, pipeline)
    if medium == "sound":
        return _sound()
    is_ours = not (pipeline.hooks.reads or pipeline.hooks.predicts or pipeline.signature)
    sample = pipeline.model.sample() if is_ours and not pipeline.settings.keep else None
    return None if sample is None else Part(json.dumps(sample).encode(), "application/json")


def medium_of(pipeline: Pipeline) -> Medium:
    """Whether our own stages expect a picture, a sound or neither."""
    if pipeline.settings.image is not None:
        return "picture"
    if pipeline.hooks.reads or pipeline.hooks.predicts:
        return ""
    if isinstance(pipeline.model, TimmModel):
        return "picture"
    if isinstance(pipeline.model, MediaPipeline):
        return pipeline.model.medium
    return "sound" if takes_sounds(pipeline) else ""


def _picture(pipeline: Pipeline) -> Part | None:
    shades = np.indices((64, 64, 3), np.uint8).sum(0, np.uint8)
    return _written(from_prediction(shades), "image/png", pipeline)


def _sound() -> Part:
    """One second of a tone."""
    with wave.open(file := io.BytesIO(), "wb") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes((8000 * np.sin(np.arange(8000) / 3)).astype(np.int16).tobytes())
    return Part(file.getvalue(), "audio/wav")


def _as_body(sample: object, pipeline: Pipeline) -> Part | None:
    if sample is None:
        return None
    value = from_prediction(sample)
    if keep := pipeline.settings.keep:
        value = pipeline.selector.keeper.join(value, keep)
    is_text = isinstance(value, Text) and pipeline.model.reply_style.raw_text
    accept = "text/plain" if is_text else "application/json;nonfinite=literal, application/octet-stream"
    if isinstance(value, Table) and pipeline.signature is None:
        value = ListValue(value.to_records())
    return _written(value, accept, pipeline)


def _written(value: Value, accept: str, pipeline: Pipeline) -> Part | None:
    try:
        body, label = pipeline.formats.write(value, pipeline.formats.offers(accept), Options())
        return Part(whole(body), label)
    except (RequestError, TypeError):
        return None


def warm_up(pipeline: Pipeline) -> None:
    prepare_libraries(pipeline, medium_of(pipeline))
    example = example_file(pipeline.folder, pipeline.settings)
    # The example that an artifact records would not suit a hook that reads the body or predicts.
    if example is None and not (pipeline.hooks.reads or pipeline.hooks.predicts):
        example = _as_body(pipeline.model.example, pipeline)
    pipeline.example = example
    if example is None:
        return
    headers, context = {"content-type": example.content_type}, Context(pipeline.folder)
    # TorchScript profiles its first run, and optimises on the second.
    for _ in range(2):
        request = Request(example.body, headers, "warm-up", context.for_request(headers, "warm-up"))
        call = Call(request, pipeline)
        (response,) = pipeline.answer([call])
        response.whole()
        if response.error is not None:
            log.warning("mimeserve: the example failed at warm-up: %s", response.error.message)
            pipeline.stages.judge.is_broken = call.stage == pipeline.stages.predict.name
            return
        pipeline.example_prediction = call.prediction
