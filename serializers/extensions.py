"""The format that a file's name suggests."""

from pathlib import PurePath

_TYPES = {
    ".csv": "text/csv",
    ".json": "application/json",
    ".npy": "application/x-npy",
    ".txt": "text/plain",
}


def type_of_file(name: str) -> str | None:
    """None leaves the format to be recognised by its first bytes."""
    return _TYPES.get(PurePath(name).suffix.lower())
