"""Media types: parsing `Content-Type` and `Accept`, and the type that a file's name suggests."""

import re
from collections.abc import Mapping
from functools import lru_cache
from pathlib import PurePath
from types import MappingProxyType
from typing import NamedTuple

_TOKEN = r"[a-z0-9!#$%&'*+.^_`|~-]{1,127}"
_NAME = re.compile(f"{_TOKEN}/{_TOKEN}")
_QUOTED = r'"(?:[^"\\]|\\.)*"'
# People write `delimiter=;` and `decimal=,` without the quotes that HTTP asks for.
_BARE_MARK = r"(?:(?<=delimiter=)|(?<=decimal=))[;,]"
_PARAMETER = re.compile(rf";\s*([^\s;=]+)\s*=\s*({_QUOTED}|{_BARE_MARK}|[^;]*)", re.IGNORECASE)
_RANGE = re.compile(rf"(?:(?<==){_QUOTED}|{_BARE_MARK}|[^,])+", re.IGNORECASE)

_BY_EXTENSION = {
    ".arrow": "application/vnd.apache.arrow.file",
    ".arrows": "application/vnd.apache.arrow.stream",
    ".bmp": "image/bmp",
    ".csv": "text/csv",
    ".feather": "application/vnd.apache.arrow.file",
    ".flac": "audio/flac",
    ".gif": "image/gif",
    ".jpeg": "image/jpeg",
    ".jpg": "image/jpeg",
    ".json": "application/json",
    ".jsonl": "application/jsonlines",
    ".mp3": "audio/mpeg",
    ".ndjson": "application/jsonlines",
    ".npy": "application/x-npy",
    ".npz": "application/x-npz",
    ".ogg": "audio/ogg",
    ".parquet": "application/vnd.apache.parquet",
    ".png": "image/png",
    ".safetensors": "application/x-safetensors",
    ".tif": "image/tiff",
    ".tiff": "image/tiff",
    ".tsv": "text/tab-separated-values",
    ".txt": "text/plain",
    ".wav": "audio/wav",
    ".webp": "image/webp",
}


class MediaType(NamedTuple):
    name: str
    """`type/subtype` in lower case."""
    params: Mapping[str, str]

    @property
    def is_valid(self) -> bool:
        return _NAME.fullmatch(self.name) is not None


class MediaRange(NamedTuple):
    name: str
    params: Mapping[str, str]
    weight: float


@lru_cache(maxsize=256)
def parse_media_type(header: str) -> MediaType:
    name = header.partition(";")[0]
    params = {key.lower(): _unquote(value.strip()) for key, value in _PARAMETER.findall(header, len(name))}
    return MediaType(name.strip().lower(), MappingProxyType(params))


def parse_accept(header: str) -> list[MediaRange]:
    """The header's ranges in order, without the malformed ones."""
    ranges = []
    for text in _RANGE.findall(header):
        media = parse_media_type(text)
        if media.name == "*":
            media = media._replace(name="*/*")
        params = dict(media.params)
        try:
            weight = float(params.pop("q", 1))
        except ValueError:
            continue
        if media.is_valid and 0 <= weight <= 1:
            ranges.append(MediaRange(media.name, params, weight))
    return ranges


def _unquote(value: str) -> str:
    if len(value) > 1 and value[0] == value[-1] == '"':
        return re.sub(r'\\(["\\])', r"\1", value[1:-1])
    return value


def type_of_file(name: str) -> str | None:
    """None leaves the format to be recognised by its first bytes."""
    return _BY_EXTENSION.get(PurePath(name).suffix.lower())
