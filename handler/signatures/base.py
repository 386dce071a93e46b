"""The base class of signatures, the spec of one input, and helpers that match inputs by name."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np

from ...serializers.base import Options
from ...serializers.errors import Misfit, quote, quote_all
from ...serializers.limits import Limits
from ...serializers.values import ListValue, Table, Value
from ...serializers.values.arrays import Array, Path, cast, cast_dates, is_missing
from ...serializers.values.names import fold, match_names


@dataclass(frozen=True)
class Spec:
    """One input or column. With no dtype or no shape, any will do, and -1 is any length."""

    dtype: str | None = None
    shape: tuple[int, ...] | None = None
    default: Any = ...
    optional: bool = False
    nullable: bool = False
    """Whether empty text counts as a missing value. CSV has no other way to send one."""
    categories: tuple[str | int, ...] | None = None
    """Set for pandas' category dtype. If it is empty, the categories are the values in the request."""
    seen: tuple[object, ...] = field(default=(), compare=False)
    """Values seen in training. A made-up sample uses one of them, since the model may refuse any other."""
    missing: frozenset[str] | None = None
    """The CSV cells that are missing values, in place of the usual ones."""
    skipinitialspace: bool = False
    """Text loses the spaces that start it, as with that option of `read_csv`."""
    takes_missing: bool = field(default=False, compare=False)
    """Whether the fitted steps show that a value may be missing, so that a record may leave it out."""
    format: str | None = None
    """How dates are written: strptime's format, or one of `ORDERS` or `COUNTS` in values/dates.py."""
    zone: str | None = None
    """The zone that times are converted to, or `AS_SENT`. With none, they are in UTC and have no zone."""

    @property
    def has_default(self) -> bool:
        return self.default is not ...

    @property
    def is_required(self) -> bool:
        return not (self.optional or self.has_default)

    @property
    def is_numeric(self) -> bool:
        return self.dtype is not None and not self.dtype.startswith(("str", "datetime"))

    @property
    def is_time(self) -> bool:
        return str(self.dtype).startswith("datetime")

    @property
    def read_as(self) -> str | None:
        """The dtype that a decoder gives a column. Dates with a format stay text until they are cast."""
        if self.format:
            return "str"
        return f"{self.dtype[:-1]}, {self.zone}]" if self.dtype and self.zone else self.dtype

    @property
    def options(self) -> Options:
        return Options(
            wants="numbers" if self.is_numeric else "text" if self.dtype else "any",
            shape=self.shape,
            dtype=self.dtype,
        )

    def cast(self, array: Array, path: Path = ()) -> Array:
        if self.format or self.zone:
            return cast_dates(array, np.dtype(self.dtype), path, self.format, self.zone)
        array = array if self.dtype is None else cast(array, self.dtype, path)
        if self.skipinitialspace and self.dtype == "str":
            array = np.vectorize(self._without_initial_space, [object])(array)
        if self.nullable and self.dtype == "str":
            cells = (np.nan if cell == "" or is_missing(cell) else cell for cell in array.ravel().tolist())
            return np.fromiter(cells, dtype=object, count=array.size).reshape(array.shape)
        return array

    def _without_initial_space(self, cell: object) -> object:
        if not (isinstance(cell, str) and cell.startswith(" ")):
            return cell
        return np.nan if (bare := cell.lstrip(" ")) in (self.missing or ()) else bare

    def fits(self, shape: tuple[int, ...]) -> bool:
        if self.shape is None:
            return True
        pairs = zip(self.shape, shape, strict=False)
        return len(shape) == len(self.shape) and all(wanted in (-1, found) for wanted, found in pairs)

    def sample(self) -> Array:
        shape = [1 if length == -1 else length for length in self.shape or ()]
        filler = 0 if self.is_numeric or self.dtype is None else "a" if self.dtype == "str" else "2000-01-01"
        kind = Real if self.is_numeric else str
        seen = (each for each in self.seen if isinstance(each, kind) and not is_missing(each))
        return self.cast(np.full(shape, next(iter(self.categories or seen), filler)))

    def __str__(self) -> str:
        shape = "" if self.shape is None else f" {list(self.shape)}"
        tail = f" = {self.default!r}" if self.has_default else " (optional)" if self.optional else ""
        dtype = f"nullable {self.dtype}" if self.nullable else self.dtype or "any"
        return f"{dtype if self.categories is None else 'category'}{shape}{tail}"


class TextOrInteger(Spec):
    """A categorical column for CatBoost, which takes 7 and "7" for one category, but not "007". True is 1."""

    def cast(self, array: Array, path: Path = ()) -> Array:
        # A column of integers with a missing value arrives as floats.
        kinds = {float} if array.dtype.kind == "f" and np.isnan(array).any() else {int, bool}
        cells = array.ravel().tolist()
        if not kinds.isdisjoint(map(type, cells)):
            cells = [str(int(cell)) if type(cell) in kinds and cell % 1 == 0 else cell for cell in cells]
            array = np.fromiter(cells, dtype=object, count=array.size).reshape(array.shape)
        return super().cast(array, path)


class Signature(ABC):
    @property
    @abstractmethod
    def options(self) -> Options:
        """What decoders may know of it."""

    @abstractmethod
    def conform(self, value: Value, limits: Limits) -> tuple[object, bool]:
        """The model's input, and whether `value` was one flat row. Raises 422, or 413 for huge defaults."""

    @property
    def inputs(self) -> Mapping[str, Spec]:
        """The spec of each input by its name, which is "" for an unnamed input."""
        return {}

    @property
    def refuses_missing(self) -> bool:
        """Whether it requires integers or booleans, which cannot be missing."""
        required = (spec.dtype or "" for spec in self.inputs.values() if spec.is_required)
        return any(dtype.startswith(("int", "uint", "bool")) for dtype in required)

    def takes_batch(self, shape: tuple[int, ...]) -> bool:
        """Whether an array of this shape is any number of independent rows."""
        return False

    def options_of(self, name: str) -> Options:
        """What decoders may know of one input, sent as a field of a form."""
        spec = next((spec for declared, spec in self.inputs.items() if fold(declared) == fold(name)), None)
        return Options() if spec is None else spec.options

    def sample(self) -> object:
        """A value that fits, if one can be made up."""
        return None


def column_options(specs: Mapping[str, Spec]) -> Options:
    return Options(
        columns={name: spec.read_as for name, spec in specs.items()},
        required=frozenset(name for name, spec in specs.items() if spec.is_required),
        missing={name: spec.missing for name, spec in specs.items() if spec.missing is not None},
    )


def require_names(
    specs: Mapping[str, Spec], sent: Iterable[str], path: Path = (), kept: Sequence[str] | None = None
) -> dict[str, str]:
    """The sent name for each declared one. All the required names that are missing are reported together.

    With `kept`, the names are a record's keys. It may leave out a value that may be missing, unless it has
    a key that is neither declared nor kept, which may be that one misspelt.
    """
    sent = list(sent)
    found = match_names(specs, sent, path)
    if found and len(found) == len(specs):
        return found
    missing = [name for name, spec in specs.items() if spec.is_required and name not in found]
    if missing and found and kept is not None:
        known = {*found.values(), *match_names(kept, sent, path).values()}
        if known.issuperset(sent):
            missing = [name for name in missing if not specs[name].takes_missing]
        elif all(specs[name].takes_missing for name in missing):
            unknown = quote_all([key for key in sent if key not in known])
            problem = f"missing {quote_all(missing)}; found {quote_all(sent)}"
            hint = f"{unknown} may be misspelt. Send null for a missing value"
            raise Misfit("input.names", f"{problem}, of which {hint}", path)
    if missing or not found:
        raise Misfit("input.names", f"missing {quote_all(missing or specs)}; found {quote_all(sent)}", path)
    return found


def in_order(table: Table, names: Sequence[str]) -> Table | None:
    """The table with the named columns in this order, and the rest in place. None if a name is missing."""
    found = match_names(names, table.names) if names and table.names else {}
    places = {label: place for place, label in enumerate(table.labels)}
    if len(found) < len(names) or not names:
        # The model may derive the missing columns. But a known column in the wrong place is a mistake.
        is_misplaced = any(places[sent] != names.index(name) for name, sent in found.items())
        if is_misplaced and len(table.columns) == len(names):
            require_names(dict.fromkeys(names, Spec()), table.labels)
        return None
    sources = [places[found[name]] for name in names]
    moved = dict(zip(sorted(sources), sources, strict=True))
    order = [moved.get(place, place) for place in range(len(table.columns))]
    return Table([table.columns[place] for place in order], [table.labels[place] for place in order])


def records_as_columns(
    specs: Mapping[str, Spec], value: Value, limits: Limits, kept: Sequence[str] | None = None
) -> dict[str, Value]:
    """Records as a list of values for each declared name. Each record may leave out what is not required."""
    if value.shape[0] > 1:
        check_filling(specs.values(), value.shape[0], limits)
    if fields := value.fields():
        return {name: fields[key] for name, key in require_names(specs, fields, [0], kept).items()}
    records = value.data
    spellings: dict[tuple[str, ...], dict[str, str]] = {}
    found_by_row = []
    for row, record in enumerate(records):
        if not isinstance(record, dict):
            raise Misfit("input.ragged", f"expected an object, like the first, found {quote(record)}", [row])
        if (keys := tuple(record)) not in spellings:
            spellings[keys] = require_names(specs, keys, [row], kept)
        found_by_row.append(spellings[keys])

    def column(name: str, absent: object) -> Value:
        rows = zip(records, found_by_row, strict=True)
        return ListValue([record[found[name]] if name in found else absent for record, found in rows])

    seen = set().union(*spellings.values())
    limits.check_array(len(records) * sum(specs[name].takes_missing for name in seen), 8)
    return {
        name: column(name, spec.default if spec.has_default else None)
        for name, spec in specs.items()
        if name in seen
    }


def check_filling(specs: Iterable[Spec], rows: int, limits: Limits) -> None:
    """Limit the memory for defaults: a tiny request may leave out many values, at up to 8 bytes each."""
    limits.check_array(rows * sum(np.size(spec.default) for spec in specs if not spec.is_required), 8)
