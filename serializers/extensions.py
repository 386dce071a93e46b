"""The format that a file's name suggests."""

from pathlib import PurePath

_TYPES = {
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


def type_of_file(name: str) -> str | None:
    """None leaves the format to be recognised by its first bytes."""
    return _TYPES.get(PurePath(name).suffix.lower())
