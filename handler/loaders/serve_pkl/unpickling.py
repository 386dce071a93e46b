"""Read serve.pkl with stand-ins for the SDK's classes. The real ones move between its versions."""

import pickle
import sys
from pathlib import Path
from typing import IO, Any

from ...common.errors import LoadError
from ...config.environment import Environment
from . import integrity, references

_DEFAULT_TYPE = "application/custom"


class InferenceSpec:
    """The base of the user's class, which brings `load` and `invoke`."""

    def preprocess(self, input_data: Any) -> Any:
        return input_data

    def postprocess(self, predictions: Any) -> Any:
        return predictions


class CustomPayloadTranslator:
    """The base of the user's class, which brings the two methods that these call."""

    serialize_payload_to_bytes: Any
    deserialize_payload_from_stream: Any

    def __init__(self, content_type: str = _DEFAULT_TYPE, accept_type: str = _DEFAULT_TYPE) -> None:
        self._content_type, self._accept_type = content_type, accept_type

    def serialize(self, payload: Any, content_type: str = _DEFAULT_TYPE) -> Any:
        return self.serialize_payload_to_bytes(payload)

    def deserialize(self, stream: IO[bytes], content_type: str = _DEFAULT_TYPE) -> Any:
        return self.deserialize_payload_from_stream(stream)

    CONTENT_TYPE = property(lambda self: getattr(self, "_content_type", _DEFAULT_TYPE))
    ACCEPT = property(lambda self: getattr(self, "_accept_type", _DEFAULT_TYPE))


class SchemaBuilder:
    sample_input: Any
    sample_output: Any


_STAND_INS = {
    "InferenceSpec": InferenceSpec,
    "CustomPayloadTranslator": CustomPayloadTranslator,
    "SchemaBuilder": SchemaBuilder,
    "Framework": str.lower,  # an enum is pickled as a call with its value
}


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes], borrowed: set[tuple[str, str]]) -> None:
        super().__init__(file)
        self._borrowed = borrowed

    def find_class(self, module: str, name: str) -> Any:
        if not references.is_sdk_module(module) or (module, name) in self._borrowed:
            return super().find_class(module, name)
        # The rest are the SDK's serializers, of which only the names matter.
        return _STAND_INS.get(name) or type(name, (), {})


def read(path: Path, environment: Environment) -> Any:
    """One open file is both checked and read, and never held in memory whole."""
    with path.open("rb") as file:
        integrity.verify(file, path.with_name("metadata.json"), environment.serve_key)
        file.seek(0)
        found = references.scan(file)
        if found.has_bytecode:
            _require_same_python(environment.built_with_python)
        file.seek(0)
        try:
            return _Unpickler(file, found.sdk_objects).load()
        except ModuleNotFoundError as error:
            raise LoadError(
                f"serve.pkl needs the module {error.name}, which is not installed: "
                "list its package in code/requirements.txt, or put its source in code/"
            ) from error


def _require_same_python(built: str) -> None:
    """Another version's bytecode may crash the interpreter, or run and mean something else."""
    running = f"{sys.version_info.major}.{sys.version_info.minor}"
    if built and built.split(".")[:2] != running.split("."):
        raise LoadError(
            f"serve.pkl holds code compiled by Python {built} (LOCAL_PYTHON), and this is Python {running}: "
            "build the artifact with the image's version"
        )
