"""Arrow's columns to arrays and back. Import this only once pyarrow is known to be there."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from ...base import Options
from ...budget import Budget
from ...errors import quote, quote_all, unreadable
from ...values import Table, Value, from_prediction, value_of
from ...values.arrays import EXACT_INTEGERS, Array, to_column
from ...values.names import match_names
from ...values.texts import LEAST_ROWS, TextColumn
from ...values.typed import share_texts
from ...values.zones import in_zone

_OBJECT_SIZE = 56  # about what Python takes for a short string or list
_VIEWS = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}
_TEXTS = (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())
_NUMBERS = {kind.id for kind in (pa.int32(), pa.int64(), pa.float32(), pa.float64())}
_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)
_PACKED = (pa.DictionaryType, pa.RunEndEncodedType)


def read_batches(
    schema: Any, batches: Iterable[Any], options: Options, format: str, stored: Any = None
) -> Any:
    """A table, or with lists named arrays. `stored` is the schema before text was packed."""
    positions, budget = data_columns(schema, options, format), Budget(options.limits)
    chunks: list[list[Any]] = [[] for _ in positions]
    for batch in batches:
        batch.validate()
        for position, column in zip(positions, chunks, strict=True):
            column.append(batch.column(position))
            _weigh(column[-1], budget)
    fields = [schema.field(position) for position in positions]
    names = [field.name for field in fields]
    columns = [_read(column, field.type, options) for column, field in zip(chunks, fields, strict=True)]
    value: Value
    if all(len(column.shape) == 1 for column in columns):
        value = Table(columns, names)
    elif len(set(names)) < len(names):
        raise unreadable(f"{format}.bad_column", f"expected distinct column names, found {quote_all(names)}")
    else:
        value = value_of({name: column.data for name, column in zip(names, columns, strict=True)})
    kept = match_names(options.keep, names).values()
    value.as_sent = {
        field.name: from_prediction(
            pa.chunked_array(column, field.type).cast((stored or schema).types[position])
        )
        for position, column, field in zip(positions, chunks, fields, strict=True)
        if field.name in kept and not isinstance(field.type, _LISTS)
    }
    return value if kept or value.names else value.data


def data_columns(schema: Any, options: Options, format: str) -> list[int]:
    """The positions of all but pandas' index, which is data only if it is asked for by name."""
    index = [name for name in (schema.pandas_metadata or {}).get("index_columns", ()) if type(name) is str]
    dropped = set(index) - set(match_names([*options.columns, *options.keep], index).values())
    dropped |= unread_columns(schema, options)
    positions = [position for position, name in enumerate(schema.names) if name not in dropped]
    if not positions:
        raise unreadable(f"{format}.bad_column", "expected at least one column, found none")
    for field in map(schema.field, positions):
        if not _is_supported(field.type):
            expected = "expected numbers, text, bytes, dates or lists of them"
            message = f"column {quote(field.name)}: {expected}, found {quote(str(field.type))}"
            raise unreadable(f"{format}.bad_column", message, column=field.name)
    return positions


def unread_columns(schema: Any, options: Options) -> set[str]:
    """The columns of a type that cannot be read, if the model is known not to take them."""
    names = {field.name for field in schema if not _is_supported(field.type)}
    if not (names and options.columns):
        return set()
    return names - set(match_names([*options.columns, *options.keep], schema.names).values())


def _is_interval(kind: Any) -> bool:
    """As pandas writes one. It is a plain struct until pandas has registered its types."""
    kind = getattr(kind, "storage_type", kind)
    is_pair = types.is_struct(kind) and [field.name for field in kind] == ["left", "right"]
    return is_pair and all(field.type.id in _NUMBERS for field in kind)


def _is_period(kind: Any) -> bool:
    return type(kind).__name__ == "ArrowPeriodType"


def _is_supported(kind: Any) -> bool:
    held = kind.value_type if types.is_dictionary(kind) else kind
    if kind.id in _NUMBERS or _is_interval(held) or _is_period(held):
        return True
    if isinstance(kind, pa.FixedShapeTensorType):
        return list(kind.permutation or ()) == sorted(kind.permutation or ())
    if isinstance(kind, _PACKED):
        has_plain_items = not isinstance(kind.value_type, (*_LISTS, *_PACKED, pa.BaseExtensionType))
        return has_plain_items and _is_supported(kind.value_type)
    if isinstance(kind, _LISTS) and not types.is_map(kind):
        return _is_supported(kind.value_type)
    is_plain = (types.is_primitive(kind) or types.is_null(kind)) and not types.is_interval(kind)
    return bool(is_plain or kind in (*_TEXTS, *_VIEWS) or isinstance(kind, pa.FixedSizeBinaryType))


def fixed_width(kind: Any) -> int:
    """How many values a row of this type takes even when it is null."""
    kind = getattr(kind, "storage_type", kind)
    return getattr(kind, "list_size", 1) * fixed_width(kind.value_type) if isinstance(kind, _LISTS) else 1


def _weigh(array: Any, budget: Budget, is_counted: bool = True) -> None:
    """Charge the budget for the array's size as NumPy and Python values, and validate it."""
    kind, count = array.type, len(array)
    if kind.id in _NUMBERS and not array.null_count:  # the usual case, in which there is nothing to validate
        return budget.spend(count * is_counted, count * kind.byte_width, parts=1)
    if isinstance(kind, pa.FixedShapeTensorType):
        return _weigh(array.storage, budget)
    if isinstance(kind, _LISTS):
        budget.spend(size=count * _OBJECT_SIZE)
        _weigh(array.values, budget)
        array.validate(full=True)
        if array.null_count or not _has_one_length(array):
            budget.spend(size=len(array.values) * _OBJECT_SIZE)
        return None
    budget.spend(count * is_counted, count * _item_size(array), parts=1)
    if isinstance(kind, _PACKED):
        values = array.dictionary if types.is_dictionary(kind) else array.values
        _weigh(values, budget, is_counted=False)
    elif count and (kind in _TEXTS or kind in _VIEWS):
        budget.spend(size=int(_lengths(array).sum()))  # views may overlap, so this precedes validation
    array.validate(full=True)
    if isinstance(kind, _PACKED) and len(values) and (values.type in _TEXTS or values.type in _VIEWS):
        budget.spend(size=int(_lengths(values)[_picks(array)[0]].sum()))
    return None


def _item_size(array: Any) -> int:
    kind = array.type.value_type if isinstance(array.type, _PACKED) else array.type
    if _is_interval(kind):
        return 6 * _OBJECT_SIZE
    if isinstance(kind, pa.FixedSizeBinaryType):  # decimals too
        return 2 * _OBJECT_SIZE + int(kind.byte_width)
    if kind in _TEXTS or kind in _VIEWS or types.is_time(kind):
        return _OBJECT_SIZE
    if isinstance(array.type, _PACKED) or array.null_count or types.is_null(kind):
        return 16  # a float64 or a reference, and what is needed to pick it
    return max(int(kind.bit_width) // 8, 1)


def _lengths(text: Any) -> Array:
    if text.type in _VIEWS:
        views = np.frombuffer(text.buffers()[1], "<u4", 4 * len(text), 16 * text.offset)
        return views[::4].astype(np.int64)
    lengths = pc.binary_length(text)
    return abs(np.asarray((lengths.fill_null(0) if lengths.null_count else lengths).to_numpy(), np.int64))


def _has_one_length(lists: Any) -> bool:
    return len(pc.unique(pc.list_value_length(lists))) <= 1


def _picks(packed: Any) -> tuple[Array, Any]:
    """For each row that is not null, its position among the values; and those values."""
    if types.is_dictionary(packed.type):
        picks = packed.indices
        return (picks.drop_null() if picks.null_count else picks).to_numpy(), packed.dictionary
    ends = np.clip(packed.run_ends.to_numpy().astype(np.int64) - packed.offset, 0, len(packed))
    return np.repeat(np.arange(len(ends)), np.diff(ends, prepend=0)), packed.values


def _read(chunks: list[Any], kind: Any, options: Options) -> Value:
    """One column. A long one of text stays in Arrow's memory if the model has named columns."""
    if kind.id in _NUMBERS and len(chunks) == 1 and not chunks[0].null_count:
        return value_of(chunks[0].to_numpy())
    held = kind.value_type if types.is_dictionary(kind) else kind
    if options.columns and held in _TEXTS[:2] and sum(map(len, chunks)) >= LEAST_ROWS:
        texts = [chunk.cast(pa.large_string()) for chunk in chunks]
        return TextColumn(texts[0] if len(texts) == 1 else pa.concat_arrays(texts))
    return value_of(_join(chunks, kind))


def _join(chunks: list[Any], kind: Any) -> Array:
    if isinstance(kind, _PACKED):  # each chunk may have a dictionary of its own
        chunks, kind = list(map(_as_dictionary, chunks)), kind.value_type
        if kind in _TEXTS or kind in _VIEWS:
            return share_texts(chunks)
        chunks = [chunk.dictionary_decode() for chunk in chunks]
    return _to_numpy(chunks[0] if len(chunks) == 1 else pa.concat_arrays(chunks or [pa.nulls(0, kind)]))


def _as_dictionary(packed: Any) -> Any:
    is_dictionary = types.is_dictionary(packed.type)
    picks, values = (packed.indices, packed.dictionary) if is_dictionary else _picks(packed)
    return pa.DictionaryArray.from_arrays(picks, values.cast(_VIEWS.get(values.type, values.type)))


def _to_numpy(array: Any) -> Array:
    kind = array.type
    if isinstance(kind, pa.FixedShapeTensorType):
        flat = _to_numpy(array.storage)
        return flat.reshape(len(array), *kind.shape) if flat.ndim > 1 else flat
    if _is_period(kind):
        return _to_numpy(array.storage)
    if _is_interval(kind):
        ends, closed = getattr(array, "storage", array).to_pylist(), getattr(kind, "closed", "")
        return np.fromiter((each and {**each, "closed": closed} for each in ends), object, len(ends))
    if isinstance(kind, _LISTS):
        return _from_lists(array)
    if isinstance(kind, _PACKED):
        return _join([array], kind)
    if types.is_decimal(kind):
        exact = int if kind.scale <= 0 else float
        return to_column([None if item is None else exact(item) for item in array.to_pylist()])
    if types.is_integer(kind) and array.null_count:
        ends = pc.min_max(array).as_py().values()
        if any(abs(end or 0) >= EXACT_INTEGERS for end in ends):
            return np.fromiter(array.to_pylist(), object, len(array))
    if types.is_time(kind) or kind in _VIEWS:
        array = array.cast(_VIEWS.get(kind, pa.string()))
    cells = np.asarray(array.to_numpy(zero_copy_only=False))
    return in_zone(cells, kind.tz) if types.is_timestamp(kind) else cells


def _from_lists(lists: Any) -> Array:
    values = _to_numpy(lists.flatten())
    if not lists.null_count and _has_one_length(lists):
        return values.reshape(len(lists), len(values) // max(len(lists), 1), *values.shape[1:])
    items, rows, start = list(values) if values.dtype.kind in "mM" else values.tolist(), [], 0
    for length in pc.list_value_length(lists).to_pylist():
        rows.append(None if length is None else items[start : start + length])
        start += length or 0
    return np.fromiter(rows, object, len(rows))
