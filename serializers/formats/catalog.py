"""The built-in formats, and the registry that is in force."""

from contextvars import ContextVar
from typing import Any

import numpy as np

from ..base import Options, Serializer, whole
from ..media import parse_media_type
from ..registries import Registry
from ..values import from_prediction
from ..values.sparse import SparseValue
from .arrow.ipc import ArrowFile, ArrowStream
from .arrow.parquet import Parquet
from .binary import RawBytes
from .csv.serializer import Csv, Tsv
from .image import Bmp, Gif, Image, Jpeg, Png, Tiff, ToolkitImage, WebP
from .json.document import Json
from .json.events import EventStream
from .json.lines import JsonLines
from .libsvm import Libsvm
from .numpy.npy import Npy
from .numpy.npz import Npz
from .numpy.tensor_pt import TensorPt
from .plain_text import PlainText
from .safetensors import Safetensors
from .sound import Flac, Mp3, Ogg, Sound, Wav

# The order breaks ties when Accept allows several formats.
_shared = Registry(
    [
        *(Json(), Csv(), Npy(), JsonLines(), TensorPt(), PlainText(), Tsv(), RawBytes()),
        *(Npz(), Safetensors(), Parquet(), ArrowStream(), ArrowFile(), Libsvm()),
        *(Png(), Jpeg(), WebP(), Image(), ToolkitImage(), Gif(), Bmp(), Tiff()),
        *(Wav(), Flac(), Ogg(), Mp3(), Sound()),
    ],
    unlisted=[EventStream()],
)

_NO_OPTIONS = Options()

# A model sets its own copy here while it loads and while it answers.
active: ContextVar[Registry] = ContextVar("registry", default=_shared)


class ActiveRegistry:
    """The formats of the model that is loading or answering, or else of the process."""

    def register(self, serializer: Serializer, *, replace: bool = False) -> None:
        active.get().register(serializer, replace=replace)

    @property
    def decoders(self) -> list[Serializer]:
        return active.get().decoders

    @property
    def encoders(self) -> list[Serializer]:
        return active.get().encoders


registry = ActiveRegistry()


def decode(body: bytes | bytearray | memoryview | str, content_type: str | None = None) -> Any:
    """The value in `body`. Raises `RequestError`."""
    formats = active.get()
    name, params = parse_media_type(content_type or "")
    if isinstance(body, str):
        body, params = body.encode(errors="surrogatepass"), {**params, "charset": "utf-8"}
    elif not isinstance(body, bytes):
        body = bytes(memoryview(body))
    value = formats.read(formats.decoder(name, body), body, Options(params) if params else _NO_OPTIONS)
    if isinstance(value, SparseValue):
        return value.data
    return value.copy() if isinstance(value, np.ndarray) and not value.flags.writeable else value


def encode(value: object, accept: str | None = None) -> tuple[bytes, str]:
    """`value` in the best format that the `Accept` header allows, and that format's type."""
    formats = active.get()
    body, label = formats.write(from_prediction(value), formats.offers(accept or ""), _NO_OPTIONS)
    return body if type(body) is bytes else whole(body), label
