"""The signature of a table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from types import EllipsisType

import numpy as np

from ...serializers.base import Options
from ...serializers.errors import Misfit, Step, quote, quote_all
from ...serializers.limits import Limits
from ...serializers.values import SCALARS, ArrayValue, DictValue, ListValue, Table, Value, value_of
from ...serializers.values.arrays import Array, are_texts, is_missing, to_column
from ...serializers.values.names import match_names
from ...serializers.values.texts import TextColumn
from .base import Signature, Spec, check_filling, column_options, records_as_columns, require_names

SentColumns = dict[str, tuple[tuple[Step | EllipsisType, ...], Value]]
"""Each sent column with its path, in which `...` stands for the row. One flat row has no such step."""
_NUMBERS = {name: np.dtype(name) for name in ("float64", "float32", "int64", "int32", "bool")}


@dataclass(frozen=True)
class Columns(Signature):
    specs: Mapping[str, Spec]
    takes_fewer_unnamed: bool = True
    """Rows without names may hold the required columns alone."""
    kept: Sequence[str] | None = None
    """If it is set, a record may leave out missing values, and may have these other keys beside."""

    @property
    def options(self) -> Options:
        is_numeric = all(spec.is_numeric for spec in self.specs.values())
        return column_options(self.specs)._replace(wants="numbers" if is_numeric else "any")

    @property
    def inputs(self) -> Mapping[str, Spec]:
        return self.specs

    def takes_batch(self, shape: tuple[int, ...]) -> bool:
        return len(shape) == 2

    def conform(self, value: Value, limits: Limits) -> tuple[Table, bool]:
        sent = self._by_name(value, limits)
        path, first = next(iter(sent.values()))
        rows = first.shape[0]
        if rows > 1:
            check_filling((spec for name, spec in self.specs.items() if name not in sent), rows, limits)
            if self.kept is not None and len(sent) < len(self.specs):
                absent = (spec for name, spec in self.specs.items() if name not in sent)
                limits.check_array(rows * sum(spec.takes_missing for spec in absent), 8)
        columns = {}
        for name, spec in self.specs.items():
            if name in sent:
                columns[name] = _cast(spec, *sent[name])
            elif spec.has_default:
                columns[name] = value_of(spec.cast(np.repeat(to_column([spec.default]), rows)))
            elif spec.is_required:  # the records have left it out
                columns[name] = _cast(
                    spec, (..., name) if ... in path else (name,), value_of(np.full(rows, None))
                )
        listed = {name: spec.categories for name, spec in self.specs.items() if spec.categories is not None}
        return Table(list(columns.values()), list(columns), categories=listed), ... not in path

    def _by_name(self, value: Value, limits: Limits) -> SentColumns:
        if value.first_record() is not None:
            gathered = records_as_columns(self.specs, value, limits, self.kept)
            return {
                name: ((..., name), cells.read_column(str(self.specs[name].dtype).startswith("float")))
                for name, cells in gathered.items()
            }
        if (members := value.members()) is not None:
            if len(members) == 1 < len(self.specs) and not match_names(self.specs, list(members)):
                (lone,) = members.values()
                if lone.is_list:
                    return self._by_name(lone, limits)
            if isinstance(value, DictValue) and SCALARS.issuperset(map(type, value.held.values())):
                return self._from_record(value.held)
            return self._from_object(members)
        if value.names and (columns := value.fields()):
            keys = require_names(self.specs, value.names)
            return {name: ((..., key), columns[key]) for name, key in keys.items()}
        return self._by_position(value)

    def _by_position(self, value: Value) -> SentColumns:
        row: tuple[EllipsisType, ...] = (...,)
        unnamed: Sequence[Value] | Array
        if isinstance(value, Table):
            unnamed = value.parts
        elif (array := value.read_array()).ndim > 2:
            raise Misfit("input.shape", f"expected rows by columns, found the shape {list(array.shape)}")
        elif array.ndim == 1 and len(self.specs) == 1:
            unnamed = array[None]
        else:  # kept as one array, since the request may have millions of columns
            unnamed, row = np.atleast_2d(array).T, row if array.ndim == 2 else ()
        names = list(self.specs)
        if len(unnamed) != len(names) and self.takes_fewer_unnamed:
            names = [name for name, spec in self.specs.items() if spec.is_required]
        if not names or len(unnamed) != len(names):
            expected = f"expected {len(self.specs)} columns ({quote_all(self.specs)})"
            raise Misfit("input.shape", f"{expected}, found {len(unnamed)} without names")
        return {name: ((*row, place), value_of(unnamed[place])) for place, name in enumerate(names)}

    def _from_record(self, record: Mapping[str, object]) -> SentColumns:
        keys = require_names(self.specs, record, kept=self.kept)
        return {name: ((key,), ArrayValue(to_column([record[key]]))) for name, key in keys.items()}

    def _from_object(self, value: Mapping[str, Value]) -> SentColumns:
        """An object of columns, or a record with more than plain cells in it."""
        is_record = not any(value[key].is_list for key in islice(value, len(self.specs)))
        keys = require_names(self.specs, value, kept=self.kept if is_record else None)
        arrays = {name: value[key].read_array([key]) for name, key in keys.items()}
        first = next(iter(arrays.values()))
        for name, array in arrays.items():
            if array.ndim > 1 or array.shape != first.shape:
                expected = "one value"
                if first.ndim == 1:
                    expected = f"a list of {len(first)} values, like the first column"
                problem = f"expected {expected}, found the shape {list(array.shape)}"
                raise Misfit("input.shape", problem, [keys[name]])
        row = (...,) if first.ndim else ()
        return {name: ((keys[name], *row), ArrayValue(array.reshape(-1))) for name, array in arrays.items()}

    def sample(self) -> Table:
        return Table([spec.sample().reshape(1) for spec in self.specs.values()], list(self.specs))

    def __str__(self) -> str:
        return "columns " + ", ".join(f"{name}: {spec}" for name, spec in self.specs.items())


def _null_as_nan(cells: Array) -> Array:
    """One missing value for every format, which is that of `read_csv`."""
    if cells.dtype.kind != "O" or None not in cells.tolist():
        return cells
    return np.fromiter((np.nan if cell is None else cell for cell in cells.tolist()), object, len(cells))


def _cast(spec: Spec, path: tuple[Step | EllipsisType, ...], column: Value) -> Value:
    if type(column) is ArrayValue:  # most columns come as they are wanted
        if spec.dtype == "str" and not spec.skipinitialspace and are_texts(column.data):
            return column
        if column.data.dtype is _NUMBERS.get(spec.dtype or ""):
            return column
        if spec.dtype == "float64" and column.data.dtype.kind == "i":
            return ArrayValue(column.data.astype(np.float64))
    if isinstance(column, TextColumn) and not spec.skipinitialspace:
        if spec.dtype == "str":
            return column.with_missing_as(np.nan, blanks_too=spec.nullable)
        if spec.dtype is None and column.has_text:
            return column
        dtype = spec.read_as or ""
        if dtype.startswith("datetime") and (dates := column.read_iso_dates(dtype)) is not None:
            return value_of(dates)
    try:
        if spec.dtype is not None:
            cells = column.map_cells(spec.cast)
            return value_of(_null_as_nan(cells) if spec.dtype == "str" else cells)
        if column.data.dtype.kind != "O":
            return column
        items = ListValue(column.data.tolist()).json()
        for row, item in enumerate(items):
            if isinstance(item, (list, dict)) and spec.shape is None:
                raise Misfit("input.shape", f"expected one value, found {quote(item)}", [row])
        if all(item is None for item in items):
            return value_of(np.full(len(items), np.nan))
        kinds = {type(item) for item in items if not is_missing(item)}
        if kinds == {bool} and any(map(is_missing, items)):  # pandas holds these as objects
            return value_of(_null_as_nan(np.array(items, object)))
        return value_of(_null_as_nan(to_column(items)))
    except Misfit as misfit:
        steps = [misfit.path[0] if step is ... else step for step in path]
        raise Misfit(misfit.type, misfit.problem, steps) from None
