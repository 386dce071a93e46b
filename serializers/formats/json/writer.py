"""Values as JSON text."""

import base64
import json
from collections.abc import Iterable, Iterator

import numpy as np

from ...base import Options
from ...errors import CannotHold
from ...room import BLOCK, UNLIMITED, WIDEST_NUMBER, blocks, gather, require_room
from ...values import ArrayValue, Bytes, Table, Value, value_of
from ...values.arrays import Array
from ...values.numeral import Numeral
from ..numerals import digits, fast_write

_NOT_TEXT = {int, float, bool, type(None)}
_encoder = json.JSONEncoder(separators=(",", ":"), allow_nan=False, ensure_ascii=False)


def dump(value: object, options: Options) -> bytes:
    literal, room = _is_literal(options), options.room
    if type(value) is np.ndarray and value.dtype.kind in "biuf" and value.size * WIDEST_NUMBER <= room:
        return _write_numbers(value, literal)
    if room < UNLIMITED:
        require_room(_least_size(value), room)
    return _write(value, literal, room)


def dump_lines(rows: Iterable[object], whole: object, options: Options) -> bytes:
    """`whole` is the value that the rows are of."""
    literal, room = _is_literal(options), options.room
    require_room(_least_size(whole), room)
    return gather((_write(row, literal, room) + b"\n" for row in rows), room)


def dump_lines_at_once(value: Value, options: Options) -> bytes | None:
    """What `dump_lines` makes of a table or an array, but by columns. None if it must go row by row."""
    if not isinstance(value, (Table, ArrayValue)) or not value.shape or 0 in value.shape:
        return None
    literal, room = _is_literal(options), options.room

    def join(line_blocks: Iterator[list[bytes]]) -> bytes:
        require_room(_least_size(value.data), room)
        return gather((b"\n".join(lines) + b"\n" for lines in line_blocks), room)

    if isinstance(value, Table):
        return join(_records(value, literal))
    array = value.data
    if array.ndim == 1 and array.dtype.kind in "UO":
        return join(_write_column(array[rows], literal) for rows in blocks(len(array), 1))
    if array.dtype.kind not in "biuf" or array.ndim > 2 or array.size * WIDEST_NUMBER > room:
        return None
    between = b"," if array.ndim == 1 else b"],["
    return _write_numbers(array, literal)[1:-1].replace(between, between.replace(b",", b"\n")) + b"\n"


def _is_literal(options: Options) -> bool:
    return "nonfinite" in options.params and options.choice("nonfinite", "null", "literal") == "literal"


def _least_size(value: object) -> int:
    """A lower bound on the size of the value as JSON. It may raise `CannotHold`."""
    if type(value) is str or type(value) is bytes:
        return len(value)
    if type(value) in _NOT_TEXT:
        return 1
    if isinstance(value, np.ndarray):
        if value.dtype.kind == "O":
            return _least_size(value.ravel().tolist())
        if value.dtype.kind not in "biuf":
            digits.items(value.flat[:1])
        return max(2 * value.size - 1, 0)
    if isinstance(value, dict):
        return sum(map(_least_size, (*value, *value.values())))
    if isinstance(value, (list, tuple)):
        if (kinds := set(map(type, value))) <= _NOT_TEXT:
            return 2 * len(value)
        return len(value) + sum(map(len if kinds == {str} else _least_size, value))
    if isinstance(value, Table):
        keys = len(value) * sum(map(len, _keys(value)))
        return keys + sum(map(_least_size, value.columns))
    return len(_write(value, False, UNLIMITED))


def _write(value: object, literal: bool, room: int) -> bytes:
    if type(value) is Numeral:
        return value.text.encode()
    if isinstance(value, np.ndarray):
        return _write_array(value, literal, room)
    if isinstance(value, Table):
        return gather(_table_in_blocks(value, literal), room)
    if type(value) is not dict or np.ndarray not in map(type, value.values()):  # failing is slow
        try:
            return (None if literal else fast_write.write_plain(value)) or _write_plain(value)
        except (TypeError, ValueError):  # an array or a NaN somewhere inside
            pass
    if isinstance(value, bytes):
        return b'"%s"' % base64.b64encode(value)
    if isinstance(value, float):
        return json.dumps(value).encode() if literal else b"null"
    if isinstance(value, dict):
        return b"{%s}" % b",".join(
            [b"%s:%s" % (_write_plain(key), _write(item, literal, room)) for key, item in value.items()]
        )
    if isinstance(value, (list, tuple)):
        return b"[%s]" % b",".join(_write_each(value, literal, room))
    raise CannotHold(f"the prediction, or a part of it, is {value_of(value).describe()}")


def refuse_bytes(value: Value) -> None:
    """Bytes inside a prediction are base64, but one that is only bytes is left to be sent as it is."""
    if isinstance(value, Bytes):
        raise CannotHold("the prediction is bytes")


def _write_plain(value: object) -> bytes:
    # Half of a surrogate pair has no UTF-8, and Python's escape for it is JSON's too.
    return _encoder.encode(value).encode(errors="backslashreplace")


def _write_array(array: Array, literal: bool, room: int) -> bytes:
    if array.dtype.kind not in "biuf":
        return _write(digits.items(array).tolist(), literal, room)
    if array.size <= BLOCK or array.size * WIDEST_NUMBER <= room:
        return _write_numbers(array, literal)
    return gather(_in_blocks(array, literal, room), room)


def _in_blocks(array: Array, literal: bool, room: int) -> Iterator[bytes | memoryview]:
    width = array.size // len(array)
    for rows in blocks(len(array), width, fewest=1):
        yield b"," if rows.start else b"["
        if width > BLOCK:
            yield _write_array(array[rows.start], literal, room)
        else:
            yield memoryview(_write_numbers(array[rows], literal))[1:-1]
    yield b"]"


def _write_numbers(array: Array, literal: bool) -> bytes:
    if body := fast_write.write_array(array, finite_only=literal):
        return body
    template, items = digits.cells(array)
    for length in reversed(array.shape):
        template = "[" + ",".join([template] * length) + "]"
    body = template.format(*items).encode()
    if b"n" not in body:
        return body
    if literal:
        return body.replace(b"nan", b"NaN").replace(b"inf", b"Infinity")
    return body.replace(b"nan", b"null").replace(b"-inf", b"null").replace(b"inf", b"null")


def _keys(table: Table) -> list[str]:
    if not table.has_distinct_names:
        raise CannotHold("records need distinct keys, and the prediction has two columns of one name")
    return table.labels


def _table_in_blocks(table: Table, literal: bool) -> Iterator[bytes]:
    written = 0
    for block in _records(table, literal):
        opening = b"," if written else b"["
        written += len(block)
        yield b"".join((opening, b",".join(block), b"]" if written == len(table) else b""))
    if not written:
        yield b"[]"


def _records(table: Table, literal: bool) -> Iterator[list[bytes]]:
    """Each row as an object, a block of rows at a time."""
    template = b"{%s}" % b",".join(_write_plain(name).replace(b"%", b"%%") + b":%s" for name in _keys(table))
    # Dates are spelled alike all down a column.
    columns = [each if each.dtype.kind in "biuf" else digits.items(each) for each in table.columns]
    for rows in blocks(len(table), len(columns)):
        cells = zip(*(_write_column(column[rows], literal) for column in columns), strict=True)
        yield [template % row for row in cells]


def _write_column(column: Array, literal: bool) -> list[bytes]:
    if column.dtype.kind in "biuf":
        return _write_numbers(column, literal)[1:-1].split(b",")
    items = column.tolist()
    # With no escapes in a list of texts, each quote opens or closes one.
    if set(map(type, items)) == {str} and (texts := fast_write.write_plain(items)) and b"\\" not in texts:
        return [b'"%s"' % text for text in texts[2:-2].split(b'","')]
    return _write_each(items, literal, UNLIMITED)


def _write_each(items: Iterable[object], literal: bool, room: int) -> list[bytes]:
    """Each item as JSON. They are copied, since orjson allocates kilobytes for even the shortest."""
    return [bytes(memoryview(_write(item, literal, room))) for item in items]
