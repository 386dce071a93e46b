"""Keeping transformers from opening a client's text as a path or a URL.

Anyone may make a pipeline or a processor and call it, so the guard is on the functions that do the opening.
Outside a request, they work as they always do.
"""

import inspect
import re
import sys
from base64 import b64encode
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial, wraps
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from ....serializers.errors import Misfit, RequestError, quote
from ....serializers.values import Text
from ...usercode.own_files import Serving, serving_now
from ..attachments import attachments

Function = Callable[..., Any]

# A path such as "data/cat" is valid base64 too. A file that is shorter than this has one of these starts.
_SHORT_TEXT = 256
_STARTS = re.compile(rb"\x89PNG|GIF8|RIFF|BM|\xff\xd8\xff|II[*+]\0|MM\0[*+]|P[1-6f]\s|\0\0\x01\0")


def is_own_file(text: str) -> bool:
    serving = serving_now()
    return serving is not None and serving.owns(text) and Path(text).is_file()


def _content(text: str, serving: Serving) -> bytes | None:
    """The file that the text holds in base64, or None for a location of the script's own."""
    if serving.owns(text):
        return None
    with suppress(Misfit):
        content = sent.files[0].content if (sent := attachments(Text(text))) else b""
        if len(text) > _SHORT_TEXT or _STARTS.match(content):
            return content
    message = f"a URL or a path is never opened: send the file, or its base64, in place of {quote(text)}"
    raise RequestError(message, type="input.url_or_path")


def _as_picture(content: bytes) -> str:
    """The picture as a data URL, since transformers would try bare base64 as a path first."""
    return f"data:image/*;base64,{b64encode(content).decode()}"


def _refused(content: bytes) -> None:
    message = f"expected the decoded sound or video, found a file of {len(content):,} bytes in base64"
    raise RequestError(message, type="input.not_a_file")


def _opening(convert: Callable[[bytes], object], function: Function) -> Function:
    """Guards a function whose first argument, after any `self`, is opened if it is text."""
    names = list(inspect.signature(function).parameters)
    at = int(names[0] == "self")

    def safe(given: object) -> object:
        if isinstance(given, str) and (serving := serving_now()):
            return given if (content := _content(given, serving)) is None else convert(content)
        if isinstance(given, dict) and convert is _as_picture:  # a sound's dict may name where it came from
            return {key: safe(each) for key, each in given.items()}
        return given

    @wraps(function)
    def guarded(*arguments: Any, **named: Any) -> Any:
        if len(arguments) > at:
            arguments = (*arguments[:at], safe(arguments[at]), *arguments[at + 1 :])
        elif names[at] in named:
            named[names[at]] = safe(named[names[at]])
        return function(*arguments, **named)

    return guarded


def _validating(function: Function) -> Function:
    """Guards MLflow's check of a path, whose error would reveal whether a file exists."""

    @wraps(function)
    def guarded(text: str) -> object:
        return _content(text, serving) if (serving := serving_now()) else function(text)

    return guarded


def _guessing(function: Function) -> Function:
    """Guards sentence-transformers, which reads a text as a picture or a sound if such a file exists."""

    @wraps(function)
    def guarded(text: str, extensions: tuple[str, ...]) -> object:
        if (serving := serving_now()) and text.lower().endswith(extensions):
            return " " not in text or serving.owns(text)
        return function(text, extensions)

    return guarded


def _running(function: Function) -> Function:
    """Guards the parameter `custom_generate`, which names a folder or a repository whose code is run."""

    @wraps(function)
    def guarded(model: Any, pretrained_model_name_or_path: object = None, *more: Any, **named: Any) -> Any:
        serving, folder = serving_now(), str(pretrained_model_name_or_path)
        if (
            serving
            and folder != model.name_or_path
            and not serving.may_run(folder, "custom_generate/generate.py")
        ):
            message = f"code is never loaded from a URL or a path, found custom_generate: {quote(folder)}"
            raise RequestError(message, type="input.url_or_path")
        return function(model, pretrained_model_name_or_path, *more, **named)

    return guarded


_picture, _sound, _other = (partial(_opening, each) for each in (_as_picture, bytes, _refused))
# By module. Each version of a library has only some of these.
_GUARDS: dict[str, dict[str, Callable[[Function], Function]]] = {
    "transformers.image_utils": {
        "load_image": _picture,
        "load_image_as_tensor": _picture,
        "load_video": _other,
    },
    "transformers.image_processing_base": {"ImageProcessingMixin.fetch_images": _picture},
    "transformers.audio_utils": dict.fromkeys(
        ("load_audio", "load_audio_as", "load_audio_librosa", "load_audio_torchcodec"), _other
    ),
    "transformers.video_utils": {"load_video": _other},
    "transformers.generation.utils": {"GenerationMixin.load_custom_generate": _running},
    "transformers.pipelines.audio_classification": {"AudioClassificationPipeline.preprocess": _sound},
    "transformers.pipelines.automatic_speech_recognition": {
        "AutomaticSpeechRecognitionPipeline.preprocess": _sound
    },
    "transformers.pipelines.zero_shot_audio_classification": {
        "ZeroShotAudioClassificationPipeline.preprocess": _sound
    },
    "transformers.pipelines.video_classification": {"VideoClassificationPipeline.preprocess": _other},
    "sentence_transformers.base.modality": {"_is_media_url_or_path": _guessing},
    "mlflow.transformers": {"_TransformersWrapper._validate_str_input_uri_or_file": _validating},
}


def _guard(module: ModuleType, name: str) -> list[tuple[Function, Function]]:
    """Returns each function that it has replaced, with the new one."""
    replaced = []
    for dotted, guard in _GUARDS[name].items():
        class_name, _, attribute = dotted.rpartition(".")
        owner: Any = vars(module).get(class_name) if class_name else module
        if owner is not None and (found := vars(owner).get(attribute)):
            new = guard(getattr(owner, attribute))
            setattr(owner, attribute, staticmethod(new) if isinstance(found, staticmethod) else new)
            replaced.append((found, new))
    return replaced


class _GuardOnImport:
    """Guards each module when it is imported. Importing them all in advance would take seconds."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        if name not in _GUARDS or not (spec := PathFinder.find_spec(name, path)) or not spec.loader:
            return None
        loader: Any = spec.loader
        run = loader.exec_module

        def exec_module(module: ModuleType) -> None:
            run(module)
            if module.__name__ == name:  # the loader of a zip file serves other modules too
                _guard(module, name)

        loader.exec_module = exec_module
        return spec


@cache
def guard_libraries() -> None:
    sys.meta_path.insert(0, _GuardOnImport())
    for name in _GUARDS.keys() & sys.modules.keys():
        for old, new in _guard(sys.modules[name], name):
            for module in list(sys.modules.values()):  # those that have imported the function by its name
                members = vars(module) if issubclass(type(module), ModuleType) else {}
                members.update({key: new for key, each in list(members.items()) if each is old})


def refuse_locations(pipeline: Any, folders: Sequence[Path] = ()) -> None:
    """Guard a served pipeline outside our requests too, since the SageMaker toolkit calls hooks by itself."""
    guard_libraries()
    for step in ("preprocess", "forward"):
        setattr(pipeline, step, partial(_as_request, getattr(pipeline, step), folders))


def _as_request(step: Function, folders: Sequence[Path], *arguments: Any, **named: Any) -> Any:
    if serving_now():
        return step(*arguments, **named)
    with Serving(folders, ()):
        return step(*arguments, **named)
