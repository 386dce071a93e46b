"""Values as CSV text."""

from typing import Any

import numpy as np

from . import digits, fast_write
from .arrays import Array
from .base import Options
from .csv_layout import decimal_param, delimiter_param, header_param
from .errors import CannotHold
from .shaping import as_matrix, as_table, require_line_per_row
from .text import to_utf8


def dump(value: Any, options: Options) -> bytes:
    decimal = decimal_param(options) or "."
    delimiter = delimiter_param(options) or (";" if decimal == "," else ",")
    has_header = header_param(options) and not options.line_per_row
    if (
        isinstance(value, np.ndarray)
        and value.dtype.kind in "biuf"
        and not has_header
        and decimal != delimiter
    ):
        matrix = as_matrix(value, options.rows)
        body = _write_matrix(matrix)
        require_line_per_row(len(matrix), options)
        if (delimiter, decimal) != (",", "."):
            body = body.translate(bytes.maketrans(b",.", (delimiter + decimal).encode()))
        return body
    table = as_table(value, options.rows)
    require_line_per_row(len(table), options)
    rows = [table.labels] if has_header else []
    rows += map(list, zip(*(_write_column(column, decimal) for column in table.columns), strict=True))
    # A lone empty cell is quoted, or it would be an empty line.
    return to_utf8(
        "".join(
            (delimiter.join(_quote(cell, delimiter, options) for cell in row) or '""') + "\n" for row in rows
        )
    )


def _write_matrix(matrix: Array) -> bytes:
    if body := fast_write.write_rows(matrix):
        return body
    field, items = digits.cells(matrix)
    return ((",".join([field] * matrix.shape[1]) + "\n") * len(matrix)).format(*items).encode()


def _write_column(column: Array, decimal: str) -> list[str]:
    if column.dtype.kind in "biuf":
        return _write_matrix(column[:, None]).decode().replace(".", decimal).splitlines()
    return [_write_item(item, decimal) for item in digits.items(column).tolist()]


def _write_item(item: Any, decimal: str) -> str:
    if isinstance(item, np.ndarray) and item.ndim == 0:
        return _write_column(item[None], decimal)[0]
    if isinstance(item, (int, float)):
        return str(item).lower().replace(".", decimal)
    if item is None or isinstance(item, str):
        return item or ""
    raise CannotHold(f"a cell holds a number or text, and the prediction has a {type(item).__name__}")


def _quote(cell: str, delimiter: str, options: Options) -> str:
    has_break = "\n" in cell or "\r" in cell
    if has_break and options.line_per_row:
        raise CannotHold("batch transform needs one line for each record, and a cell has a line break")
    if has_break or delimiter in cell or '"' in cell or cell != cell.strip():
        return '"' + cell.replace('"', '""') + '"'
    return cell
