"""What an `input_fn` or MLflow hands to a transformers pipeline, which we have not read ourselves."""

import re
from base64 import b64encode
from collections.abc import Callable, Mapping
from typing import Any

from ....serializers.values import Text
from ..attachments import attachments
from ..base import Input

# In the names of the classes that read files. One that was made without `pipeline()` has no task to go by.
_OF_SOUND = re.compile("AudioClassification|SpeechRecognition")
_OF_PICTURES = re.compile("Image|Video|Visual|Document|Object|Depth|MaskGeneration|Keypoint|AnyToAny")
_FILE_KEY = re.compile("(image|video|audio)s?(_url)?|url|path|base64|inputs")


def has_inputs(given: Input) -> bool:
    """Whether it is the object that the toolkit's own `predict_fn` takes, as clients send it."""
    return isinstance(data := given.value.data, dict) and "inputs" in data


def open_inputs(given: Input) -> tuple[Any, Mapping[str, Any]]:
    """The input and its parameters."""
    data = given.value.data
    if has_inputs(given):
        return data["inputs"], data.get("parameters") or given.params
    return data, given.params


def location_guard(pipeline: object) -> Callable[[object], Any]:
    """A pipeline of pictures or sound would open a client's text, but not bytes or a data URL."""
    names = " ".join(
        kind.__name__ for kind in type(pipeline).__mro__ if kind.__module__.startswith("transformers.")
    )
    is_of_sound = bool(_OF_SOUND.search(names))
    if not (is_of_sound or _OF_PICTURES.search(names)):
        return lambda data: data

    def safe(item: object, is_file: bool = True) -> object:
        if isinstance(item, list | tuple):
            return type(item)(safe(each, is_file) for each in item)
        if isinstance(item, Mapping):
            return {key: safe(each, bool(_FILE_KEY.fullmatch(str(key)))) for key, each in item.items()}
        if not (is_file and isinstance(item, str) and (sent := attachments(Text(item)))):
            return item
        content = sent.files[0].content
        return content if is_of_sound else f"data:image/*;base64,{b64encode(content).decode()}"

    return safe


def refuse_locations(pipeline: Any) -> None:
    """For a pipeline that another library calls. Each item passes through `preprocess`, which opens it."""
    preprocess, safe = pipeline.preprocess, location_guard(pipeline)
    pipeline.preprocess = lambda item, **options: preprocess(safe(item), **options)
