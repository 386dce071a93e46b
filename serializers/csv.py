"""CSV: always rows by columns."""

import csv
import io
from typing import Any

from .arrays import Array, to_column
from .base import Options, Serializer
from .csv_cells import read_number
from .csv_writer import dump
from .errors import Misfit, RequestError, quote, unreadable
from .text import to_text


class Csv(Serializer):
    media_type = "text/csv"
    aliases = ("application/csv",)
    is_text = True

    def decode(self, body: bytes, options: Options) -> Array:
        rows = _rows(body, options)
        if not rows:
            raise unreadable("body.empty", "the body is empty but for white space")
        width = len(rows[0][1])
        numbers = []
        for row, cells in rows:
            if len(cells) != width:
                raise unreadable(
                    "csv.ragged", f"row {row}: expected {width} cells, found {len(cells)}", row=row
                )
            for column, cell in enumerate(cells, 1):
                try:
                    numbers.append(read_number(cell))
                except ValueError:
                    message = f"row {row}, column {column}: expected a number, found {quote(cell)}"
                    raise unreadable("csv.not_a_number", message, row=row, column=column) from None
        return to_column(numbers).reshape(-1, width)

    def locate(self, misfit: Misfit, body: bytes, options: Options) -> RequestError:
        if len(misfit.path) != 2:
            return misfit
        row, column = _rows(body, options)[int(misfit.path[0])][0], int(misfit.path[1]) + 1
        message = f"row {row}, column {column}: {misfit.problem}"
        return RequestError(message, type=misfit.type, location={"row": row, "column": column})

    def encode(self, value: Any, options: Options) -> bytes:
        return dump(value, options)


def _rows(body: bytes, options: Options) -> list[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(to_text(body, options), newline=""), strict=True)
    return [(row, cells) for row, cells in enumerate(reader, 1) if cells]
