"""Tables and rows, as envelopes spell them."""

from itertools import chain

from ...serializers.limits import MAX_PARTS, check_count
from ...serializers.values import SCALARS, DictValue, ListValue, Table, Value
from ...serializers.values.arrays import Path, to_column
from .base import Target, malformed, member


def require_list(value: Value, path: Path, of: str) -> Value:
    if not value.is_list or value.shape[:1] in ((), (0,)):
        raise malformed(path, f"a list of {of}", value)
    return value


def read_split(value: Value, path: Path, target: Target) -> Value:
    """pandas' `split` form: `data`, with optional `columns` and `index`. The index is not input."""
    if (frame := value.members()) is None:
        raise malformed(path, "an object with data and columns", value)
    rows = require_list(frame.get("data", Value(...)), (*path, "data"), "rows")
    names = member(frame, "columns")
    if names is None:
        return rows
    if not isinstance(names, list) or not names or not set(map(type, names)) <= {str, int}:
        raise malformed((*path, "columns"), "a list of names", names)
    check_count(len(names), MAX_PARTS, "columns in a table")
    labels: list[str] | None = list(map(str, names))
    if names == list(range(len(names))) and "0" not in target.names:
        labels = None  # pandas numbers the columns of a frame that has no names
    if rows.shape[1:] == (len(names),) and (table := rows.read_number_table(labels)) is not None:
        return table
    plain = rows.json()
    if len(names) == len(rows.shape) == 1 and set(map(type, plain)) <= SCALARS:
        return Table([to_column(plain)], labels)
    if set(map(type, plain)) != {list} or set(map(len, plain)) != {len(names)}:
        for index, row in enumerate(plain):
            if not isinstance(row, list) or len(row) != len(names):
                expected = f"a row of {len(names)} values, one for each column"
                raise malformed((*path, "data", index), expected, row)
    flat = list(chain.from_iterable(plain))
    cells = [flat[place :: len(names)] for place in range(len(names))]
    table = Table(list(map(to_column, cells)), labels)
    table.as_sent = dict(zip(labels or (), map(ListValue, cells), strict=False))
    return table


def stack_by_key(rows: Value, target: Target) -> Value:
    """Stack records of lists into named arrays. Records of single values stay as they are."""
    has_lists = not target.signature and any(each.is_list for each in (rows.first_record() or {}).values())
    return DictValue(fields) if has_lists and (fields := rows.fields()) else rows
