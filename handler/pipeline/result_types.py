"""Checks that a request's share of a merged result has the types that it would have had alone.

A model's code may take a type from all its rows: one missing value makes floats of a column of integers,
and the categories of a column are the texts in it. So a share has a *doubt* for each way in which its
type is wider than its own values need. A result that was made alone and is as wide settles that doubt.
A column or key where a share has only missing values is never settled: alone, it might be absent.
"""

import re
from collections.abc import Hashable, Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np

from ...serializers.values import DictValue, ListValue, Table, Value, from_prediction
from ...serializers.values.arrays import Array, is_missing
from ...serializers.values.typed import Column

_MOST_SETTLED = 10_000
_ONLY_MISSING = ("only missing",)
_PADDING = (0, 1, -1, -100, "", None)
_WAS_NO_TEXT = re.compile(r"[-+\d][-+\d.eE:T ]*|true|false|none|nan|nat|<na>|-?inf", re.IGNORECASE)
# Types whose buffers or parameters depend on all the rows in ways that cannot be checked here.
_UNKNOWABLE = re.compile(
    r"decimal|categorical|enum|view|union|run_end|sparse|[<(].*dictionary", re.IGNORECASE
)

Place = tuple[Hashable, ...]


class ResultTypes:
    """What a model's results have shown for one layout of input."""

    def __init__(self, alone: Value, is_network: bool) -> None:
        self._types, self._is_network = _types_of(alone), is_network
        self._settled: set[Hashable] = set()
        self.learn(alone)

    def learn(self, alone: Value) -> None:
        """Take in the result of one request. Like `unsure`, it raises `TypeError` if the types vary."""
        (doubts,) = self._doubts(alone, None)
        if len(self._settled) + len(doubts) <= _MOST_SETTLED:
            self._settled |= doubts - {_ONLY_MISSING}

    def unsure(self, merged: Value, bounds: Sequence[int]) -> Iterator[int]:
        """The indices of the shares that must run alone. It is lazy, so `learn` can settle later ones."""
        return (place for place, each in enumerate(self._doubts(merged, bounds)) if not each <= self._settled)

    def _doubts(self, result: Value, bounds: Sequence[int] | None) -> list[set[Hashable]]:
        if _types_of(result) != self._types:
            raise TypeError("the result's types depend on the values in its batch")
        doubts = _Doubts(len(bounds) - 1 if bounds else 1, self._is_network)
        doubts.in_value(result, None if bounds is None else np.array(bounds), ())
        return doubts.of_shares


def _types_of(value: Value) -> object:
    """Everything about a result but its values and its number of rows."""
    if isinstance(value, (Table, DictValue)):
        return value.names or list(value.outputs("")), list(map(_types_of, value.parts))
    if isinstance(value, ListValue):
        return list
    if isinstance(value, Column):
        if _UNKNOWABLE.search(value.type_name):
            raise TypeError(f"{value.type_name} may be made of all the rows")
        return value.type_name, (found := value.categories()) and found[0]
    data = value.data
    if isinstance(data, np.ndarray) or hasattr(data, "detach"):
        return data.dtype, data.shape[1:]
    if type(plain := from_prediction(data)) is Value:
        raise TypeError(f"nothing is known of a {type(data).__name__}")
    if not hasattr(data, "iloc"):
        return type(data), _types_of(plain)
    return (
        _types_of(plain),
        data.index.dtype.name,
        list(map(str, data.dtypes if data.ndim == 2 else [data.dtype])),
    )


class _Doubts:
    """Collects each share's doubts in one pass. `bounds` holds each share's first row, and then the end."""

    def __init__(self, shares: int, is_network: bool) -> None:
        self.of_shares: list[set[Hashable]] = [set() for _ in range(shares)]
        self._is_network = is_network

    def in_value(self, value: Value, bounds: Array | None, place: Place) -> None:
        if type(value) is Value:  # the model's own object, which a hook is to get
            value = from_prediction(value.data)
        if isinstance(value, (Table, DictValue)):
            for position, part in enumerate(value.parts):
                self.in_value(part, bounds, (*place, position))
            return
        bounds = np.array([0, *value.shape[:1]]) if bounds is None else bounds
        if isinstance(value, Column) and (found := value.categories()):
            self._in_categories(*found, bounds, place)
        elif isinstance(value, ListValue):
            self._in_objects(value.data, bounds, place)
        else:
            self._in_array(value.read_array(), bounds, place)

    def _in_categories(self, categories: list[object], codes: Array, bounds: Array, place: Place) -> None:
        for doubts, own in zip(self.of_shares, np.split(codes, bounds[1:-1]), strict=True):
            used = dict.fromkeys(own.tolist())
            unused = [(place, "unused", code) for code in range(len(categories)) if code not in used]
            doubts.update(unused or [(place, "order", *used)])

    def _in_array(self, cells: Array, bounds: Array, place: Place) -> None:
        kind, size = cells.dtype.kind, cells.dtype.itemsize
        if kind == "V":
            for name in cells.dtype.names or ():
                self._in_array(cells[name], bounds, (*place, name))
            return
        for axis in range(1, cells.ndim if cells.size else 0):
            self._in_edge(cells[(slice(None),) * axis + (-1,)], bounds, (*place, "edge", axis))
        if kind == "O":
            width = cells.size // max(len(cells), 1)
            self._in_objects(cells.ravel().tolist(), bounds * width, place)
        elif kind == "f":
            self._add(cells != cells, bounds, _ONLY_MISSING)
            if size == 8 or not self._is_network:  # a network's float32 comes from its weights
                self._add(cells == np.rint(cells), bounds, (*place, "whole"), cells)
        elif kind in "iu":
            self._add((cells == 0) | (cells == 1), bounds, (*place, "boolean"), cells)
            if cells.dtype != np.int64:
                self._add(abs(cells) < 2 ** (63 if size == 8 else 4 * size - 1), bounds, (*place, "small"))
        elif kind == "c":
            self._add(cells.imag == 0, bounds, (*place, "real"))
        elif kind in "US":
            self._add(np.char.str_len(cells) < size // (4 if kind == "U" else 1), bounds, (*place, "short"))
            self._in_texts(cells if kind == "U" else np.char.decode(cells, "latin-1"), bounds, place)
        elif kind in "Mm":
            self._add(np.isnat(cells), bounds, _ONLY_MISSING)
            for unit in ("D", "s", "ms", "us"):
                self._add(
                    (cells.astype(f"{kind}8[{unit}]") == cells) | np.isnat(cells), bounds, (*place, unit)
                )
        if place and kind in "biuf":  # get_dummies may have made this column for another request
            self._add(cells == 0, bounds, (*place, "zero"))

    def _in_edge(self, edge: Array, bounds: Array, place: Place) -> None:
        """Rows that were padded to the longest end in one of a few values."""
        kind = edge.dtype.kind
        if kind in "OUS":
            self._add(np.vectorize(_is_padding, [bool])(edge), bounds, place)
        elif kind in "biuf":
            self._add((edge[..., None] == _PADDING[:4]).any(axis=-1) | (edge != edge), bounds, place)

    def _in_texts(self, texts: Array, bounds: Array, place: Place) -> None:
        cells = texts.ravel().tolist()
        if numerals := set(filter(_WAS_NO_TEXT.fullmatch, set(cells))):
            marks = np.fromiter(map(numerals.__contains__, cells), bool, len(cells)).reshape(texts.shape)
            self._add(marks, bounds, (*place, "numeral"), texts)

    def _in_objects(self, cells: list[Any], bounds: Array, place: Place) -> None:
        """Plain Python cells have no dtype, but may still show one: 1.0 may have been the integer 1."""
        kinds = set(map(type, cells))
        for doubts, start, end in zip(self.of_shares, bounds, bounds[1:], strict=False):
            own = frozenset(kinds if len(kinds) == 1 and end > start else map(type, cells[start:end]))
            doubts.add(_ONLY_MISSING if own == {type(None)} else (place, own))
        for kind in kinds:
            some, inner = cells, bounds
            if len(kinds) > 1:
                marks = [type(cell) is kind for cell in cells]
                some, inner = [cell for cell in cells if type(cell) is kind], _starts(marks)[bounds]
            self._in_one_kind(some, inner, (*place, kind))

    def _in_one_kind(self, cells: list[Any], bounds: Array, place: Place) -> None:
        first = cells[0]
        if isinstance(first, str):
            self._in_texts(np.array(cells, object), bounds, place)
        elif isinstance(first, (int, float, np.generic)):
            if (array := np.array(cells)).dtype.kind != "O":
                self._in_array(array, bounds, place)
        elif isinstance(first, dict):
            for doubts, start, end in zip(self.of_shares, bounds, bounds[1:], strict=False):
                doubts.update((place, "keys", *keys) for keys in set(map(tuple, cells[start:end])))
            for key in dict.fromkeys(chain.from_iterable(cells)):
                inner = _starts([key in cell for cell in cells])[bounds]
                self._in_objects([cell[key] for cell in cells if key in cell], inner, (*place, key))
        elif isinstance(first, np.ndarray) or hasattr(first, "detach"):
            arrays = [from_prediction(cell).data for cell in cells]
            if len({(each.dtype, each.shape) for each in arrays}) == 1:
                for doubts in self.of_shares:
                    doubts.add((place, arrays[0].dtype))
                self._in_array(np.stack(arrays), bounds, place)
            else:
                self._in_objects([each.tolist() for each in arrays], bounds, place)
        elif isinstance(first, (list, tuple)):
            ends = np.array([bool(cell) and _is_padding(cell[-1]) for cell in cells])
            lengths = list(map(len, cells))
            if len(set(lengths)) == 1:
                self._add(ends, bounds, (*place, "edge", lengths[0]))
            self._in_objects(list(chain.from_iterable(cells)), _starts(lengths)[bounds], place)

    def _add(self, marks: Array, bounds: Array, doubt: Place, values: Array | None = None) -> None:
        """Give the doubt to each share whose cells are all marked. With `values`, one for each value."""
        if not marks.any():
            return
        unmarked = np.diff(_starts(~np.asarray(marks.reshape(len(marks), -1).all(axis=1)))[bounds])
        for share in np.flatnonzero((unmarked == 0) & (np.diff(bounds) > 0)).tolist():
            if values is None:
                self.of_shares[share].add(doubt)
            else:
                own = np.unique(values[bounds[share] : bounds[share + 1]]).tolist()
                self.of_shares[share].update((doubt, value) for value in own)


def _starts(lengths: Sequence[int] | Array) -> Array:
    return np.concatenate([[0], np.cumsum(lengths)])


def _is_padding(cell: object) -> bool:
    return is_missing(cell) or (isinstance(cell, (int, float, str)) and cell in _PADDING)
