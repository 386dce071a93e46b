"""Values as CSV text."""

from typing import Any

import numpy as np

from . import digits
from .arrays import Array
from .base import Options
from .errors import CannotHold
from .shaping import as_matrix, as_table


def dump(value: Any, options: Options) -> bytes:
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        return _write_matrix(as_matrix(value, options.rows)).encode()
    columns = [_write_column(column) for column in as_table(value, options.rows).columns]
    try:
        return "".join((",".join(row) or '""') + "\n" for row in zip(*columns, strict=True)).encode()
    except UnicodeEncodeError:
        raise CannotHold("the prediction holds text that is not valid Unicode") from None


def _write_matrix(matrix: Array) -> str:
    field, items = digits.cells(matrix)
    return ((",".join([field] * matrix.shape[1]) + "\n") * len(matrix)).format(*items)


def _write_column(column: Array) -> list[str]:
    if column.dtype.kind in "biuf":
        return _write_matrix(column[:, None]).splitlines()
    return [_write_cell(item) for item in digits.items(column).tolist()]


def _write_cell(item: Any) -> str:
    if not isinstance(item, str):
        if not isinstance(item, (int, float, type(None))):
            raise CannotHold(f"a cell holds a number or text, and the prediction has a {type(item).__name__}")
        return "" if item is None else str(item).lower()
    if any(mark in item for mark in ',"\r\n') or item != item.strip():
        return '"' + item.replace('"', '""') + '"'
    return item
