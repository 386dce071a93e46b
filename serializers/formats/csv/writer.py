"""Values as CSV text."""

from collections.abc import Iterable, Iterator

import numpy as np

from ...base import Options
from ...charsets import to_utf8
from ...errors import CannotHold
from ...room import WIDEST_NUMBER, blocks, gather, require_room
from ...values import ArrayValue, Table, Value
from ...values.arrays import Array
from ...values.numeral import Numeral
from ..numerals import digits, fast_write
from .formulas import escape_formulas
from .layout import decimal_param, delimiter_param, header_param


def dump(value: Value, options: Options) -> bytes:
    decimal = decimal_param(options) or "."
    delimiter = delimiter_param(options) or (";" if decimal == "," else ",")
    has_header = header_param(options) and not options.line_per_row
    is_plain = not has_header and decimal != delimiter
    if is_plain and isinstance(value, ArrayValue) and value.data.dtype.kind in "biuf":
        matrix = value.as_matrix(options.rows)
        options.require_line_per_row(len(matrix))
        if matrix.size * WIDEST_NUMBER <= options.room:
            body = _write_matrix(matrix)
        else:
            require_room(2 * matrix.size, options.room)
            body = gather(_in_blocks(matrix), options.room)
        if (delimiter, decimal) != (",", "."):
            body = body.translate(bytes.maketrans(b",.", (delimiter + decimal).encode()))
        return body
    table = Table.from_output(value, options.rows)
    options.require_line_per_row(len(table))
    cells = _Cells(delimiter, decimal, options)
    header = [list(map(cells.text, table.labels))] if has_header else []
    # Text is written first, since only it can turn out not to be writable.
    columns = [each if each.dtype.kind in "biuf" else cells.objects(each) for each in table.columns]
    least = sum(sum(map(len, each)) if isinstance(each, list) else len(each) for each in columns)
    require_room(least + len(table) * len(columns), options.room)

    def in_blocks() -> Iterator[bytes]:
        yield cells.lines(header)
        for rows in blocks(len(table), len(columns)):
            block = (each[rows] if isinstance(each, list) else cells.numbers(each[rows]) for each in columns)
            yield cells.lines(zip(*block, strict=True))

    return gather(in_blocks(), options.room)


def _in_blocks(matrix: Array) -> Iterator[bytes]:
    height, width = matrix.shape
    for rows in blocks(height, width, fewest=1):
        for cells in blocks(width, 1):  # only a lone row is ever cut
            text = _write_matrix(matrix[rows, cells])
            yield text if cells.stop >= width else text[:-1] + b","


def _write_matrix(matrix: Array) -> bytes:
    if body := fast_write.write_rows(matrix):
        return body
    field, items = digits.cells(matrix)
    return ((",".join([field] * matrix.shape[1]) + "\n") * len(matrix)).format(*items).encode()


class _Cells:
    """Writes the cells of one reply."""

    def __init__(self, delimiter: str, decimal: str, options: Options) -> None:
        self._delimiter, self._decimal, self._options = delimiter, decimal, options
        self._keeps_formulas = options.choice("formulas", "escape", "keep") == "keep"
        self._texts: dict[str, bytes] = {}
        """A cache, so that a repeated text is escaped and stored once."""

    def lines(self, rows: Iterable[Iterable[bytes]]) -> bytes:
        """A lone empty cell is quoted, or it would be an empty line."""
        return b"".join([(line or b'""') + b"\n" for line in map(self._delimiter.encode().join, rows)])

    def numbers(self, column: Array) -> list[bytes]:
        marks = bytes.maketrans(b",.", b"\n" + self._decimal.encode())
        cells = _write_matrix(column[None]).translate(marks).splitlines()
        return [self._quoted(cell.decode()) for cell in cells] if self._decimal == self._delimiter else cells

    def objects(self, column: Array) -> list[bytes]:
        items = digits.items(column).tolist()
        if set(map(type, items)) == {str} and "".join(distinct := set(items)).isalnum():
            # Letters and digits, as in most ids and labels, need no quotes and are no formula.
            cells = {text: text.encode() for text in distinct}
            return [cells[text] for text in items]
        return list(map(self._object, items))

    def text(self, text: str) -> bytes:
        if (cell := self._texts.get(text)) is None:
            safe = text if self._keeps_formulas else escape_formulas(text, delimiter=self._delimiter)
            cell = self._texts[text] = self._quoted(safe)
        return cell

    def _object(self, item: object) -> bytes:
        if isinstance(item, str):
            return self.text(item)
        if isinstance(item, np.ndarray) and item.ndim == 0:
            return (self.numbers if item.dtype.kind in "biuf" else self.objects)(item[None])[0]
        if isinstance(item, (int, float)):
            return self._quoted(str(item).lower().replace(".", self._decimal))
        if isinstance(item, Numeral):
            return self._quoted(item.text.replace(".", self._decimal))
        if item is None:
            return b""
        raise CannotHold(f"a cell holds a number or text, and the prediction has a {type(item).__name__}")

    def _quoted(self, cell: str) -> bytes:
        return to_utf8(_quote(cell, self._delimiter, self._options))


def _quote(cell: str, delimiter: str, options: Options) -> str:
    has_break = "\n" in cell or "\r" in cell
    if has_break and options.line_per_row:
        raise CannotHold("batch transform needs one line for each record, and a cell has a line break")
    if has_break or delimiter in cell or '"' in cell or cell != cell.strip():
        return '"' + cell.replace('"', '""') + '"'
    return cell
