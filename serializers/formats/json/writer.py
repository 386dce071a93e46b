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
from ..numerals import digits, fast_tables, fast_write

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


def dump_by_columns(value: Value, options: Options) -> bytes | None:
    """What `dump` makes of a table, unless the fast path declines."""
    if not isinstance(value, Table):
        return None
    records = _fast_records(value, b",", _is_literal(options), options.room - 1)
    return records and b"[%s]" % memoryview(records)[:-1]


def dump_lines_by_columns(value: Value, options: Options) -> bytes | None:
    """What `dump_lines` makes of a table or an array, unless the fast path declines."""
    if not isinstance(value, (Table, ArrayValue)) or not value.shape or 0 in value.shape:
        return None
    parts = value.parts if isinstance(value, Table) else [value]
    # One NaN changes how the floats that are written with it are spelled, and a line is written alone.
    if _is_literal(options) and not all(map(_is_finite, parts)):
        return None
    if isinstance(value, Table):
        return _fast_records(value, b"\n", False, options.room)
    if len(value.shape) == 1 and value.data.dtype.kind not in "biuf":
        return fast_tables.write_rows(parts, [b"", b"\n"], _spelling(False), options.room)
    array = value.data
    if array.dtype.kind not in "biuf" or array.ndim > 2 or array.size * WIDEST_NUMBER > options.room:
        return None
    between = b"," if array.ndim == 1 else b"],["
    body = _write_numbers(array, False)[1:-1].replace(between, between.replace(b",", b"\n")) + b"\n"
    return body if len(body) <= options.room else None


def _is_finite(part: Value) -> bool:
    return part.data.dtype.kind != "f" or bool(np.isfinite(part.data).all())


def _fast_records(table: Table, after: bytes, literal: bool, room: int) -> bytes | None:
    if len(table) < fast_tables.FEWEST_ROWS or not table.has_distinct_names:
        return None
    first, *others = (_write_plain(name) + b":" for name in table.labels)
    around = [b"{" + first, *(b"," + key for key in others), b"}" + after]
    return fast_tables.write_rows(table.parts, around, _spelling(literal), room)


def _spelling(literal: bool) -> fast_tables.Spelling:
    def numbers(column: Array) -> bytes:
        return _write_numbers(column, literal)[1:-1].replace(b",", b"\n")

    return fast_tables.Spelling(numbers, _write_plain, unusual=r'["\\\x00-\x1f]', quote=b'"')


def _is_literal(options: Options) -> bool:
    return "nonfinite" in options.params and options.choice("nonfinite", "null", "literal") == "literal"


def _least_size(value: object) -> int:
    """No more than the bytes that it will take, where a shared text counts each time. Or `CannotHold`."""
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
        return gather(_records(value, literal), room)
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


def _records(table: Table, literal: bool) -> Iterator[bytes]:
    template = b"{%s}" % b",".join(_write_plain(name).replace(b"%", b"%%") + b":%s" for name in _keys(table))
    # Dates are spelled alike all down a column.
    columns = [each if each.dtype.kind in "biuf" else digits.items(each) for each in table.columns]
    if not len(table):
        yield b"[]"
    for rows in blocks(len(table), len(columns)):
        cells = zip(*(_write_column(column[rows], literal) for column in columns), strict=True)
        records = b",".join([template % row for row in cells])
        yield b"".join((b"," if rows.start else b"[", records, b"]" * (rows.stop >= len(table))))


def _write_column(column: Array, literal: bool) -> list[bytes]:
    if column.dtype.kind in "biuf":
        return _write_numbers(column, literal)[1:-1].split(b",")
    return _write_each(column.tolist(), literal, UNLIMITED)


def _write_each(items: Iterable[object], literal: bool, room: int) -> list[bytes]:
    """Each is copied, since orjson leaves kilobytes of room behind even the shortest text."""
    return [bytes(memoryview(_write(item, literal, room))) for item in items]
