"""Signatures of one array, or of several by name."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ...serializers.base import Options
from ...serializers.budget import Budget
from ...serializers.errors import Misfit, quote_all
from ...serializers.limits import Limits
from ...serializers.values import ArrayValue, Table, Value
from ...serializers.values.arrays import Array, Path, stack, to_array
from ...serializers.values.names import match_names
from .base import Signature, Spec, column_options, in_order, records_as_columns, require_names


@dataclass(frozen=True)
class Tensor(Signature):
    spec: Spec
    name: str | None = None
    order: tuple[str, ...] = ()
    """The names of its columns, for a request that has them."""

    @property
    def options(self) -> Options:
        return self.spec.options

    @property
    def inputs(self) -> Mapping[str, Spec]:
        return {self.name or "": self.spec}

    def takes_batch(self, shape: tuple[int, ...]) -> bool:
        return len(shape) > 1 and (self.spec.shape or ())[:1] == (-1,) and self.spec.fits(shape)

    def conform(self, value: Value, limits: Limits) -> tuple[Array, bool]:
        path: Path = ()
        first, members = value.first_record(), value.members()
        is_of_arrays = first and len(first) == 1 and all(each.is_list for each in first.values())
        if is_of_arrays and (fields := value.fields()):
            (value,) = fields.values()
        elif (table := Table.from_input(value)) is not None:
            return fit(_matrix(in_order(table, self.order) or table, self.spec), self.spec, path)
        if members is not None:
            named = match_names([self.name], list(members)) if self.name else {}
            if not named and len(members) != 1:
                return fit(self._from_columns(members), self.spec, path)
            (key,) = named.values() or members
            value, path = members[key], [key]
        return fit(value.read_array(path), self.spec, path)

    def _from_columns(self, named: Mapping[str, Value]) -> Array:
        arrays = [self.spec.cast(item.read_array([name]), [name]) for name, item in named.items()]
        if len({array.shape for array in arrays}) != 1 or arrays[0].ndim > 1:
            raise Misfit(
                "input.names", f"expected one array, {self.spec}, found the names {quote_all(named)}"
            )
        ordered = in_order(Table(arrays, list(named)), self.order)
        return stack(arrays if ordered is None else ordered.columns, axis=-1)

    def sample(self) -> Array | None:
        return None if self.spec.shape is None else self.spec.sample()

    def __str__(self) -> str:
        return f"tensor {self.spec}"


@dataclass(frozen=True)
class Tensors(Signature):
    specs: Mapping[str, Spec]

    @property
    def options(self) -> Options:
        is_numeric = all(spec.is_numeric for spec in self.specs.values())
        lone = self.specs[self._lone] if self._lone else Spec()
        declared = column_options(self.specs) if not self._lone or len(lone.shape or ()) == 1 else Options()
        return declared._replace(wants="numbers" if is_numeric else "any", shape=lone.shape, dtype=lone.dtype)

    @property
    def inputs(self) -> Mapping[str, Spec]:
        return self.specs

    @property
    def _lone(self) -> str | None:
        """The name of the only required input, or of the only input, which an unnamed array is taken for."""
        required = [name for name, spec in self.specs.items() if spec.is_required] or list(self.specs)
        return required[0] if len(required) == 1 else None

    def conform(self, value: Value, limits: Limits) -> tuple[dict[str, Array], bool]:
        named, keys = self._by_name(value, limits)
        arrays, flat = {}, {}
        for name, item in named.items():
            path = [keys[name]] if name in keys else []
            arrays[name], flat[name] = fit(item.read_array(path), self.specs[name], path)
        batched = [name for name in arrays if (self.specs[name].shape or (0,))[0] == -1]
        if any(flat.values()) and (many := next((name for name in batched if len(arrays[name]) != 1), None)):
            name = next(name for name in flat if flat[name])
            raise Misfit(
                "input.shape", f"expected {len(arrays[many])} rows, like {many!r}, found one flat row", [name]
            )
        if len(arrays) < len(self.specs):
            like, budget = arrays[batched[0]].shape if batched else (1,), Budget(limits)
            for name, spec in self.specs.items():
                if name not in arrays and spec.has_default:
                    arrays[name] = _default(name, spec, like, budget)
        return {name: arrays[name] for name in self.specs if name in arrays}, any(flat.values())

    def _by_name(self, value: Value, limits: Limits) -> tuple[dict[str, Value], dict[str, str]]:
        """The sent inputs under their declared names, and the names that they were sent by."""
        lone = self._lone
        if (first := value.first_record()) is not None and (not lone or match_names(self.specs, list(first))):
            return records_as_columns(self.specs, value, limits), {}
        if value.names and (not lone or match_names(self.specs, value.names)):
            keys, columns = require_names(self.specs, value.names), value.fields() or {}
            # A column holds one value for each row, so it must not be read as one flat row.
            shapes = {name: (-1, 1) if len(self.specs[name].shape or ()) == 2 else (-1,) for name in keys}
            return {
                name: ArrayValue(columns[key].read_array().reshape(shapes[name]))
                for name, key in keys.items()
            }, {}
        if (members := value.members()) is not None and (not lone or match_names(self.specs, list(members))):
            keys = require_names(self.specs, members)
            return {name: members[key] for name, key in keys.items()}, keys
        if lone is None:
            raise Misfit(
                "input.names", f"expected the named inputs {quote_all(self.specs)}, found one without a name"
            )
        array, has_gained_axis = Tensor(self.specs[lone]).conform(value, limits)
        return {lone: ArrayValue(array[0, ...] if has_gained_axis else array)}, {}  # `fit` adds it again

    def sample(self) -> dict[str, Array]:
        return {name: spec.sample() for name, spec in self.specs.items()}

    def __str__(self) -> str:
        return "tensors " + ", ".join(f"{name}: {spec}" for name, spec in self.specs.items())


def fit(array: Array, spec: Spec, path: Path) -> tuple[Array, bool]:
    """The array in the spec's dtype and shape, and whether it was one flat row."""
    array = spec.cast(array, path)
    if spec.shape is None or spec.fits(array.shape):
        return array, False
    if array.size == 0 and array.ndim == 1 and len(spec.shape) > 1:
        raise Misfit("input.shape", f"expected the shape {list(spec.shape)}, found an empty list", path)
    if array.ndim < 2 and spec.shape == (-1, 1):  # a column, or one value of it
        return array.reshape(-1, 1), array.ndim == 0
    if spec.fits((1, *array.shape)):
        return array[None], True
    # CSV always has two axes, so a single column, or a single row of numbers, counts as a flat array.
    if array.ndim == 2 and spec.fits((array.size,)):
        if array.shape[1] == 1 or (len(array) == 1 and spec.dtype != "str"):
            return array.reshape(-1), False
        if spec.dtype == "str":
            problem = (
                f"expected one text in each row, found {array.shape[1]}. In CSV, quote text that has a comma"
            )
            raise Misfit("input.shape", problem, path)
    raise Misfit("input.shape", f"expected the shape {list(spec.shape)}, found {list(array.shape)}", path)


def _matrix(table: Table, spec: Spec) -> Array:
    if spec.dtype is None and any(column.dtype.kind not in "biuf" for column in table.columns):
        return stack([column.astype(object) for column in table.columns], axis=1)
    return table.to_matrix(spec.dtype)


def _default(name: str, spec: Spec, like: tuple[int, ...], budget: Budget) -> Array:
    """The default, repeated to fill its shape. Open lengths follow the first input that was sent."""
    default = spec.cast(to_array(spec.default))
    if spec.shape is None:
        return default.copy()
    lengths = [*like, *[1] * len(spec.shape)]
    shape = [lengths[axis] if length == -1 else length for axis, length in enumerate(spec.shape)]
    count = math.prod(shape)
    budget.spend(count, count * default.itemsize)
    try:
        return np.broadcast_to(default, shape).copy()
    except ValueError:
        raise Misfit(
            "input.names", f"missing {name!r}, whose default does not fill the shape {shape}"
        ) from None
