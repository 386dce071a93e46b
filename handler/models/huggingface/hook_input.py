"""What an `input_fn` or MLflow hands to a transformers pipeline, which we have not read ourselves."""

import re
from base64 import b64encode
from collections.abc import Mapping
from typing import Any

from ....serializers.values import Text
from ..attachments import attachments
from ..base import Input

# In the names of the classes that read files. One that was made without `pipeline()` has no task to go by.
_OF_SOUND = re.compile("AudioClassification|SpeechRecognition")
_OF_PICTURES = re.compile("Image|Video|Visual|Document|Object|Depth|MaskGeneration|Keypoint|AnyToAny")
_FILE_KEY = re.compile("(image|video|audio)s?(_url)?|url|path|base64|inputs")


def open_inputs(given: Input) -> tuple[Any, Mapping[str, Any]]:
    """The input and its parameters. They may be in the object that the toolkit's own `predict_fn` takes."""
    data = given.value.data
    if isinstance(data, dict) and "inputs" in data:
        return data["inputs"], data.get("parameters") or given.params
    return data, given.params


def _with_no_locations(pipeline: object, data: object) -> Any:
    """A pipeline of pictures or sound would open a client's text, unless it is bytes or a data URL."""
    names = " ".join(
        kind.__name__ for kind in type(pipeline).__mro__ if kind.__module__.startswith("transformers.")
    )
    if not (_OF_SOUND.search(names) or _OF_PICTURES.search(names)):
        return data

    def safe(item: object, is_file: bool = True) -> object:
        if isinstance(item, list | tuple):
            return type(item)(safe(each, is_file) for each in item)
        if isinstance(item, Mapping):
            return {key: safe(each, bool(_FILE_KEY.fullmatch(str(key)))) for key, each in item.items()}
        if not (is_file and isinstance(item, str) and (sent := attachments(Text(item)))):
            return item
        content = sent.files[0].content
        return content if _OF_SOUND.search(names) else f"data:image/*;base64,{b64encode(content).decode()}"

    return safe(data)


def refuse_locations(pipeline: Any) -> None:
    """For a pipeline that another library calls. Each item passes through `preprocess`, which opens it."""
    preprocess = pipeline.preprocess
    pipeline.preprocess = lambda item, **options: preprocess(_with_no_locations(pipeline, item), **options)
