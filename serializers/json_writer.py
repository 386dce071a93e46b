"""Values as JSON text."""

import json
from typing import Any

import numpy as np

from . import digits
from .arrays import Array
from .base import Options
from .errors import CannotHold
from .shaping import describe
from .table import Table

_strict = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode


def dump(value: Any, options: Options) -> bytes:
    literal = options.choice("nonfinite", "null", "literal") == "literal"
    return _write(value, literal).encode()


def _write(value: Any, literal: bool) -> str:
    if isinstance(value, np.ndarray):
        return _write_array(value, literal)
    if isinstance(value, Table):
        return "[" + ",".join(write_records(value, literal)) + "]"
    try:
        return _strict(value)
    except (TypeError, ValueError):  # an array or a NaN somewhere inside
        pass
    if isinstance(value, float):
        return json.dumps(value) if literal else "null"
    if isinstance(value, dict):
        return "{" + ",".join(f"{_strict(key)}:{_write(item, literal)}" for key, item in value.items()) + "}"
    if isinstance(value, (list, tuple)):
        return "[" + ",".join(_write(item, literal) for item in value) + "]"
    raise CannotHold(f"the prediction, or a part of it, is {describe(value)}")


def _write_array(array: Array, literal: bool) -> str:
    if array.dtype.kind not in "biuf":
        return _write(digits.items(array).tolist(), literal)
    template, items = digits.cells(array)
    for length in reversed(array.shape):
        template = "[" + ",".join([template] * length) + "]"
    text = template.format(*items)
    if "n" not in text:
        return text
    if literal:
        return text.replace("nan", "NaN").replace("inf", "Infinity")
    return text.replace("nan", "null").replace("-inf", "null").replace("inf", "null")


def write_records(table: Table, literal: bool) -> list[str]:
    if len(set(table.labels)) < len(table.columns):
        raise CannotHold("records need distinct keys, and the prediction has two columns of one name")
    keys = (_strict(name).replace("%", "%%") for name in table.labels)
    template = "{" + ",".join(f"{key}:%s" for key in keys) + "}"
    columns = [_write_column(column, literal) for column in table.columns]
    return [template % row for row in zip(*columns, strict=True)]


def _write_column(column: Array, literal: bool) -> list[str]:
    if column.dtype.kind in "biuf":
        return _write_array(column, literal)[1:-1].split(",") if column.size else []
    return [_write(item, literal) for item in digits.items(column).tolist()]
