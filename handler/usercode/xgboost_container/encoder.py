"""The container's `encoder` module, with its names for functions and parameters."""

import json
from typing import Any

import numpy as np

from ....serializers.errors import RequestError, quote
from ....serializers.formats import catalog
from ....serializers.media import parse_media_type


def csv_to_dmatrix(input: str | bytes, dtype: Any = None) -> Any:
    """There is no header, and an empty cell is missing."""
    lines = (input if isinstance(input, str) else input.decode()).strip("\r\n").splitlines()
    delimiter = next((mark for mark in ",\t;|: " if mark in lines[0]), ",")
    rows = [[cell or "nan" for cell in line.split(delimiter)] for line in lines]
    return _dmatrix(np.array(rows, dtype or float))


def libsvm_to_dmatrix(string_like: str | bytes) -> Any:
    return decode(string_like, "text/libsvm")


def recordio_protobuf_to_dmatrix(string_like: bytes) -> Any:
    return decode(string_like, "application/x-recordio-protobuf")


def decode(obj: str | bytes, content_type: str) -> Any:
    name = parse_media_type(content_type or "").name
    if name == "text/csv":
        return csv_to_dmatrix(obj)
    if name in ("text/libsvm", "text/x-libsvm"):
        return _dmatrix(catalog.decode(obj, content_type))
    message = f"cannot read {quote(name)}: set Content-Type to text/csv or text/libsvm"
    raise RequestError(message, 415, type="media.unsupported")


def json_to_jsonlines(json_data: str | dict[str, Any]) -> bytes:
    """A line for each item of the object's only member."""
    (items,) = (json_data if isinstance(json_data, dict) else json.loads(json_data)).values()
    return "".join(f"{json.dumps(item)}\n" for item in items).encode()


def _dmatrix(rows: object) -> Any:
    import xgboost

    return xgboost.DMatrix(rows)
