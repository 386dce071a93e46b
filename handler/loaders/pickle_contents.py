"""What a pickle holds, under any name, without running it."""

import bz2
import gzip
import io
import lzma
import pickle
import zlib
from pathlib import Path

_HEAD = 2**20
_UNPACKERS = {b"\x1f\x8b": gzip.open, b"BZh": bz2.open, b"\xfd7zXZ": lzma.open, b"]\0\0": lzma.open}
# Classes from these modules are data, not models. A label encoder only names the answers.
_DATA = (
    *("builtins.", "__builtin__.", "copyreg.", "copy_reg.", "_codecs.", "collections.", "datetime."),
    *("decimal.", "pathlib.", "argparse.", "types.", "numpy.", "scipy.sparse.", "pandas.", "pyarrow."),
    *("joblib.", "torch.", "sklearn.preprocessing._label."),
)


def pickled_class(path: Path) -> str:
    """The first class or function in a pickle that is more than data, if any. None of it is run."""
    try:
        _Inspector(io.BytesIO(_head(path))).load()
    except Exception as error:  # any other means that it is no pickle, or that joblib's arrays interrupt it
        return str(error) if isinstance(error, _Found) else ""
    return ""


def _head(path: Path) -> bytes:
    """The start of a pickle, which joblib may have compressed."""
    with path.open("rb") as file:
        start = file.peek(8)
        if unpack := next((each for magic, each in _UNPACKERS.items() if start.startswith(magic)), None):
            head: bytes = unpack(file).read(_HEAD)  # type: ignore[operator]
        elif start.startswith(b"x"):
            head = zlib.decompressobj().decompress(file.read(_HEAD), _HEAD)
        else:
            head = file.read(_HEAD)
    return head if head.startswith((pickle.PROTO, b"ccopy_reg\n")) else b""


class _Found(Exception):
    """Ends the reading at the first class that is not data."""


class _Anything(dict[object, object]):
    """A stand-in for every class of data, so that none of the pickle's code runs."""

    def __init__(self, *arguments: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        pass


class _Inspector(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        if not f"{module}.".startswith(_DATA):
            raise _Found(f"{module}.{name}")
        return _Anything
