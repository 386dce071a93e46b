"""Values side by side: by name, as named arrays or a JSON object are, or by position."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from ..errors import CannotHold
from .arrays import Array
from .base import SCALARS, Rows, Value, one_array, value_of
from .lists import ListValue, is_json
from .single import ArrayValue


class DictValue(Value, holds=dict):
    def __init__(self, held: Any) -> None:
        self.held = held
        """Each item is a plain object, or a value whose plain form is made only if it is asked for."""

    def describe(self) -> str:
        return "an object"

    @property
    def data(self) -> Any:
        if not any(issubclass(kind, Value) for kind in set(map(type, self._values()))):
            return self.held
        return self.in_same_form(part.data if isinstance(part, Value) else part for part in self._values())

    def _values(self) -> Iterable[object]:
        return self.held.values()  # type: ignore[no-any-return]

    def in_same_form(self, parts: Iterable[object]) -> Any:
        """A container like `held`, with these parts in place of its own."""
        return dict(zip(self.held, parts, strict=True))

    @property
    def parts(self) -> list[Value]:
        return list(map(value_of, self._values()))

    def json(self) -> Any:
        return self.held if is_json([self.held]) else self.in_same_form(part.json() for part in self.parts)

    def members(self) -> Mapping[str, Value] | None:
        return _Members(self.held)

    def has_key(self, key: str) -> bool:
        return key in (self.members() or ()) or any(part.has_key(key) for part in self.parts)

    def count_rows(self, flat_is_one: bool) -> int | None:
        counts = {part.count_rows(flat_is_one and len(self.held) == 1) for part in self.parts}
        return counts.pop() if len(counts) == 1 else None

    def as_array(self) -> Array:
        return self.parts[0].as_array() if len(self.held) == 1 else super().as_array()

    def outputs(self, unnamed: str) -> Mapping[str, Value]:
        return _Members(self.held)

    def as_columns(self, rows: int | None) -> tuple[Sequence[Value], list[str] | None]:
        if not self.held:
            return super().as_columns(rows)
        columns: list[Value] = []
        names = []
        for name, part in self.outputs("").items():
            own = part.as_unnamed_columns(rows)
            columns += own
            names += [name] if len(own) == 1 else [f"{name}_{position}" for position in range(len(own))]
        if len({column.shape for column in columns}) > 1:
            raise CannotHold("it holds rows by columns, and the prediction's outputs differ in length")
        return columns, names

    def split_rows(self) -> Rows | None:
        parts = [rows for part in self.parts if (rows := part.split_rows()) is not None]
        if len(parts) < len(self.held) or len(set(map(len, parts))) != 1:
            return None
        return Rows(len(parts[0]), map(self.in_same_form, zip(*parts, strict=True)))

    def only_row(self) -> Value:
        return value_of(self.in_same_form(part.only_row() for part in self.parts))


class TupleValue(DictValue, holds=tuple):
    """A tuple is several outputs, whereas a list is rows. A tuple of scalars is written as a list."""

    def describe(self) -> str:
        return "several outputs"

    def _values(self) -> Iterable[object]:
        return self.held  # type: ignore[no-any-return]

    def in_same_form(self, parts: Iterable[object]) -> Any:
        return tuple(parts)

    def _is_of_scalars(self) -> bool:
        return set(map(type, self.data)) <= SCALARS

    def members(self) -> None:
        return None

    def count_rows(self, flat_is_one: bool) -> int:
        return 1

    def as_array(self) -> Array:
        if all(isinstance(part, ArrayValue) for part in self.parts) and self.held:
            return one_array(self.parts, axis=0)
        return ListValue(list(self.data)).as_array()

    def as_named(self, unnamed: str) -> Mapping[str, Value]:
        return {f"{unnamed}0": self} if self._is_of_scalars() else self.outputs(unnamed)

    def outputs(self, unnamed: str) -> Mapping[str, Value]:
        return {f"{unnamed}{position}": part for position, part in enumerate(self.parts)}

    def as_columns(self, rows: int | None) -> tuple[Sequence[Value], list[str] | None]:
        is_list = self.held and self._is_of_scalars()
        return ListValue(list(self.data)).as_columns(rows) if is_list else super().as_columns(rows)


class _Members(Mapping[str, Value]):
    """Each member becomes a value only when it is looked up, since a body may have a million."""

    def __init__(self, parts: Mapping[str, object]) -> None:
        self._parts = parts

    def __getitem__(self, name: str) -> Value:
        return value_of(self._parts[name])

    def __contains__(self, name: object) -> bool:
        return name in self._parts

    def __iter__(self) -> Iterator[str]:
        return iter(self._parts)

    def __len__(self) -> int:
        return len(self._parts)
