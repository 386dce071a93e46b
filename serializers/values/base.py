"""What every value can be asked for."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, ClassVar, TypeAlias

import numpy as np

from ..errors import CannotHold, Misfit
from .arrays import Array, Path, to_array, to_column
from .numeral import Numeral, as_numbers

Json: TypeAlias = "bool | int | float | str | list[Json] | dict[str, Json] | None"
SCALARS = {str, int, float, bool, type(None)}
_MOST_PADDING = 400  # bytes for each text, where fixed widths differ


class Value:
    """The base class also holds a number, a null, or an object that only the user's code knows."""

    def __init__(self, data: object) -> None:
        self.data = data

    def __init_subclass__(cls, holds: type | None = None) -> None:
        if holds:
            _KINDS[holds] = cls

    # Inspecting a value. A method that does not apply to its kind returns None or something empty.

    data: Any
    """The plain Python object, which is all that the user's code ever sees."""
    names: list[str] | None = None
    """Of its columns. Only a table has any."""
    as_sent: Mapping[str, "Value"] = MappingProxyType({})
    """Columns of `Options.keep` as they came, by their names in the body: CSV's text, or Arrow's types."""
    column: "Value | None" = None
    """For the only cell of a typed column, that column, so that Arrow and Parquet keep its type."""
    is_list: ClassVar[bool] = False
    """JSON writes it as a list of its `items`."""

    @property
    def shape(self) -> tuple[int, ...]:
        """Of a nested list, it follows the first item, and the others may differ."""
        return tuple(self.data.shape) if hasattr(self.data, "ndim") else ()

    def describe(self) -> str:
        return f"of the type {type(self.data).__name__}"

    def json(self) -> Any:
        return self.data.item() if isinstance(self.data, np.generic) else self.data

    def items(self) -> Sequence["Value"]:
        """What lies along the first axis of a list or an array."""
        return ()

    def members(self) -> Mapping[str, "Value"] | None:
        """Named arrays, or the members of a JSON object."""
        return None

    def fields(self) -> Mapping[str, "Value"] | None:
        """The columns of a table, or of records that all have the same keys."""
        return None

    def first_record(self) -> Mapping[str, "Value"] | None:
        """The first of a list of objects."""
        return None

    def has_key(self, key: str) -> bool:
        """Whether an object with this key is in it, at any depth."""
        return False

    # Read as an input. These raise `Misfit`.

    def read_array(self, path: Path = ()) -> Array:
        return to_array(self.data, path)

    def read_column(self, as_floats: bool = False) -> "Value":
        """A list's items as a flat array. With `as_floats`, an integer may come as the equal float."""
        column = to_column(items := self.data)
        if not as_floats and column.dtype.kind == "f":
            filled = (item for item in items if item is not None)
            if all(type(item) is bool for item in filled):  # booleans with gaps stay booleans, as in pandas
                return value_of(np.array(items, object))
        return value_of(column)

    def map_cells(self, function: Callable[[Array], Array]) -> Array:
        """Apply `function` to a column's cells. It must treat each alone: it may get only distinct ones."""
        return function(self.data)

    def for_pandas(self) -> object:
        """A table's column, in the form from which pandas builds a DataFrame fastest."""
        return self.data

    def read_number_table(self, names: list[str] | None) -> "Value | None":
        """Its rows as a table, if they are already held in one array."""
        return None

    def count_rows(self, flat_is_one: bool) -> int | None:
        """The number of records. With `flat_is_one`, a flat list of numbers counts as one record."""
        return self.shape[0] if self.shape else 1

    def drop_names(self) -> "Value":
        """A table without its names, and anything else as it is."""
        return self

    def stack_columns(self, dtype: str | None = None) -> "Value":
        """A table as one array of numbers, and anything else as it is."""
        return self

    # Fitted to the format of a reply. These raise `CannotHold`. `rows` is the request's row count.

    def as_array(self) -> Array:
        """One array of numbers or dates, or of text, which may be held as objects."""
        return _of_one_type(self)

    def as_matrix(self, rows: int | None) -> Array:
        """A 2-D array. A flat array becomes one row if `rows` is 1, and otherwise one column."""
        return rows_by_columns(self.read_array(), rows, self.describe)

    def as_columns(self, rows: int | None) -> tuple[Sequence["Value"], list[str] | None]:
        """Flat arrays of one length, and their names."""
        return self.as_unnamed_columns(rows), None

    def as_unnamed_columns(self, rows: int | None) -> Sequence["Value"]:
        """Its columns when it is one of several outputs. The caller names them after the output."""
        return list(map(value_of, self.as_matrix(rows).T)) if self.column is None else [self.column]

    def outputs(self, unnamed: str) -> Mapping[str, "Value"]:
        """Outputs by name. Those that have none are called `unnamed`, followed by their position."""
        return {f"{unnamed}0": self}

    def as_named(self, unnamed: str) -> Mapping[str, "Value"]:
        """Its outputs or its named columns, each of which is to be one array."""
        return self.outputs(unnamed)

    def split_rows(self) -> "Rows | list[Any] | None":
        """The plain data of each row, if all its parts have as many."""
        return None

    def only_row(self) -> "Value":
        """The reply to one flat row: the value without its batch axis, wherever it has one."""
        return self


_KINDS: dict[type, type[Value]] = dict.fromkeys(SCALARS - {str}, Value)
"""For each plain type, the subclass that is declared with `holds=` that type."""


def value_of(data: object) -> Value:
    """Plain data, such as a decoder gives, in the class that holds it. Nothing is copied or converted."""
    if kind := _KINDS.get(type(data)):
        return kind(data)
    if isinstance(data, Value):
        return data
    return next((kind for held, kind in _KINDS.items() if isinstance(data, held)), Value)(data)


@dataclass
class Rows:
    """Rows that are made one at a time, since each takes far more memory than its cells. Read them once."""

    count: int
    each: Iterator[Any]

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[Any]:
        return self.each


def _of_one_type(value: Value) -> Array:
    try:
        array = value.read_array()
    except Misfit:
        raise CannotHold("it holds one array, and the prediction's lists differ in length") from None
    if array.dtype.kind != "O":
        return array
    cells = array.ravel().tolist()
    kinds = set(map(type, cells))
    if kinds == {str}:
        return array
    if kinds <= {tuple, list, np.ndarray} and array.ndim:
        stacked = one_array(map(value_of, cells), axis=0)
        return stacked.reshape(array.shape + stacked.shape[1:])
    if (numbers := to_column(as_numbers(cells) if Numeral in kinds else cells)).dtype.kind != "O":
        return numbers.reshape(array.shape)
    raise CannotHold(f"it holds one array of numbers or text, and the prediction is {value.describe()}")


def rows_by_columns(array: Array, rows: int | None, describe: Callable[[], str]) -> Array:
    """`array` with two axes and one plain value in each cell. `describe` names the prediction in an error."""
    if array.dtype.kind == "O":
        cells = array.ravel().tolist()
        cells = [cell.item() if isinstance(cell, np.ndarray) and cell.ndim == 0 else cell for cell in cells]
        if not set(map(type, cells)) <= {*SCALARS, Numeral}:
            raise CannotHold(f"it holds rows by columns, and the prediction is {describe()}")
        array = np.fromiter(cells, dtype=object, count=len(cells)).reshape(array.shape)
    if array.ndim > 2:
        raise CannotHold(f"it holds rows by columns, and the prediction has the shape {list(array.shape)}")
    if array.ndim == 2:
        return array
    return array.reshape(1, array.size) if rows == 1 else array.reshape(array.size, 1)


def one_array(parts: Iterable[Value], axis: int) -> Array:
    """The parts stacked, if one dtype holds them all exactly."""
    arrays = [part.as_array() for part in parts]
    kinds = {array.dtype.kind.replace("O", "U") for array in arrays}
    if len({array.shape for array in arrays}) != 1 or (len(kinds) > 1 and not kinds <= set("biuf")):
        raise CannotHold("it holds one array, and the prediction's parts differ in shape or type")
    if kinds == {"U"} and np.ptp([array.itemsize for array in arrays]) > _MOST_PADDING:
        arrays = [array.astype(object) if array.size else array for array in arrays]
    stacked = np.stack(arrays, axis=axis)
    for part, original in zip(np.moveaxis(stacked, axis, 0), arrays, strict=True):
        if original.dtype.kind in "iu" and stacked.dtype.kind == "f" and part.tolist() != original.tolist():
            raise CannotHold("it holds one dtype, which would round the prediction's integers")
    return stacked
