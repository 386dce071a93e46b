"""Arrays from what simdjson has parsed, with no Python object for each number."""

from collections.abc import Callable
from contextlib import suppress
from itertools import chain
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from ...values import DictValue, ListValue, Value, value_of
from ...values.arrays import EXACT_INTEGERS, MAX_DIMENSIONS, Array, is_below
from .parsed import ParsedNumbers, ParsedObjects

try:
    import simdjson
except ImportError:
    simdjson = None  # type: ignore[assignment]

_FEW = 16
_MOST_COLUMNS = 1000
# Looking into a list or an object takes microseconds, and a body may hold a million.
_MOST_VISITS = 10_000


class Numbers(NamedTuple):
    """`as_buffer` flattens anything. To rule out a list among the numbers, the caller counts the brackets."""

    array: Array
    lists: int
    """How many lists the array is written with."""


def read_array(root: Any) -> Numbers | None:
    return _shaped(root, *_first_item(root), root.as_buffer)


def _first_item(node: Any) -> tuple[list[int], Any]:
    """The lengths of the lists on the way to it, and the item."""
    shape: list[int] = []
    while type(node) is simdjson.Array and len(shape) <= MAX_DIMENSIONS and (length := len(node)):
        shape.append(length)
        node = node[0]
    return shape, node


def _read_column(cells: list[Any]) -> Numbers | None:
    """The same key's list from each of several records. The column itself has no bracket."""

    def joined(of_type: str) -> bytearray:
        return bytearray().join([cell.as_buffer(of_type=of_type) for cell in cells])

    if set(map(type, cells)) != {simdjson.Array}:
        return None
    shape, first = _first_item(cells[0])
    numbers = _shaped(cells, [len(cells), *shape], first, joined)
    return numbers and Numbers(numbers.array, numbers.lists - 1)


def _shaped(level: Any, shape: list[int], first: Any, as_buffer: Callable[..., Any]) -> Numbers | None:
    if type(first) not in (int, float) or len(shape) > MAX_DIMENSIONS:
        return None
    count, lists = 1, 1
    try:
        flat = _flatten(as_buffer, type(first) is int)
        for axis in range(1, len(shape)):
            count *= shape[axis - 1]
            lists += count
            if axis > 1:
                level = list(chain.from_iterable(level))
            if count > 1 and set(map(len, level)) != {shape[axis]}:
                return None
    except TypeError:
        return None
    return None if flat is None or flat.size != count * shape[-1] else Numbers(flat.reshape(shape), lists)


def _flatten(as_buffer: Callable[..., Any], starts_with_integer: bool) -> Array | None:
    if starts_with_integer:
        try:
            return np.frombuffer(as_buffer(of_type="i"), np.int64)
        except TypeError:
            pass
    flat = np.frombuffer(as_buffer(of_type="d"), np.float64)
    return flat if is_below(flat, EXACT_INTEGERS) else None  # else an integer may have been rounded


class Document:
    """A parsed document as a value, in which the long lists of numbers have been found."""

    def __init__(self, root: Any) -> None:
        self.has_arrays = False
        self.deepest = 0
        """No list of numbers, and none of `plain_parts`, lies deeper in the document."""
        self.plain_parts: list[object] = []
        self._lists, self._visits = 0, 0
        self.value = value_of(self._convert(root, 0))

    def brackets(self) -> int:
        """How many opening brackets its text must have, if that holds no escape."""
        return self._lists + repr(self.plain_parts).count("[") - 1  # less our own list

    def _convert(self, node: Any, depth: int) -> object:
        self._visits += 1
        self.deepest = max(self.deepest, depth + 2)
        if self._visits > _MOST_VISITS:
            return self._plain(node)
        if type(node) is simdjson.Object:
            keys = list(node)
            # A look-up is a scan, and finds the first of two equal keys where the plain path keeps the last.
            if len(keys) <= 1000 and len(set(keys)) == len(keys):
                self.plain_parts.append("".join(keys))
                return DictValue({key: self._convert(node[key], depth + 1) for key in keys})
        elif type(node) is simdjson.Array:
            # Only a list of objects is looked into, so that no numbers are scanned twice.
            if not len(node) or not isinstance(node[0], simdjson.Object):
                numbers = _long_numbers(node)
                return self._numbers(node, numbers) if numbers else self._plain(node)
            if len(node) <= _FEW or _are_columns(node):
                self._lists += 1
                return ParsedObjects(
                    node, by_item=[value_of(self._convert(item, depth + 1)) for item in node]
                )
            if fields := self._fields(node):
                return ParsedObjects(node, by_key=fields)
        return self._plain(node)

    def _fields(self, node: Any) -> dict[str, Value] | None:
        """Of objects with the same keys, of which some hold long lists of one shape."""
        first = node[0]
        keys = list(first) if len(first) <= _FEW else []
        long = [key for key in keys if _long_numbers(first[key])]
        if not long or len(set(keys)) < len(keys):
            return None
        records = list(node)
        if set(map(type, records)) != {simdjson.Object} or any(map(keys.__ne__, map(list, records))):
            return None
        cells = {key: list(map(itemgetter(key), records)) for key in keys}
        found = {key: numbers for key in long if (numbers := _read_column(cells[key]))}
        if not found:
            return None
        self._lists += 1 + len(records) * "".join(keys).count("[")
        return {
            key: self._numbers(each, found[key]) if key in found else ListValue(list(map(self._plain, each)))
            for key, each in cells.items()
        }

    def _numbers(self, nodes: Any, numbers: Numbers) -> Value:
        self.has_arrays = True
        self._lists += numbers.lists
        return ParsedNumbers(nodes, numbers.array)

    def _plain(self, node: Any) -> object:
        kind = type(node)
        value = (
            node.as_list() if kind is simdjson.Array else node.as_dict() if kind is simdjson.Object else node
        )
        if kind is simdjson.Array and value and type(value[0]) is str:
            with suppress(TypeError):  # one long text is far quicker to look through than many short ones
                self.plain_parts.append(["".join(value)])
                return value
        self.plain_parts.append(value)
        return value


def _are_columns(objects: Any) -> bool:
    """Whether each object seems to hold a column, as the tensors of a table do, and not a row."""
    first, count = objects[0], len(objects)
    if count > _MOST_COLUMNS or len(first) > _FEW:
        return False
    return any(type(item := first[key]) is simdjson.Array and len(item) > 8 * count for key in first)


def _long_numbers(node: Any) -> Numbers | None:
    numbers = read_array(node) if type(node) is simdjson.Array else None
    return numbers if numbers and numbers.array.size > _FEW else None
