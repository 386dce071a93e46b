"""Setting aside the columns of a request that its reply repeats."""

from collections.abc import Sequence

import numpy as np

from ....serializers.errors import Misfit, Step, quote, quote_all
from ....serializers.values import SCALARS, ArrayValue, DictValue, ListValue, Table, Value, value_of
from ....serializers.values.arrays import Array, to_column
from ....serializers.values.names import fold, match_names
from ...models.estimators.estimator import estimator_in
from ...signatures import Columns, JsonSchema, Tensor
from ..stages.setup import Setup

_UNNAMED = (
    "keep needs the column {}, and the input has no names: send records, or CSV with a header"
    " (add header=present to Content-Type if it has one)"
)


class Keeper:
    def __init__(self, setup: Setup) -> None:
        signature, estimator = setup.signature, estimator_in(setup.model)
        names = [*(signature.inputs if signature else ()), *(estimator.names if estimator else ())]
        self._model_names = set(map(fold, filter(None, names))) | setup.decoder_options.text_columns
        shape = signature.spec.shape if isinstance(signature, Tensor) else None
        self._width = len(estimator.features) if estimator else 0
        """How many columns the model takes, or 0 if it does not say."""
        if shape and not self._width:
            self._width = shape[1] if len(shape) == 2 else int(len(shape) == 1)
        self._has_names = isinstance(signature, Columns) or bool(estimator and estimator.names)
        self._picks_columns = isinstance(signature, Columns)
        self._takes_all = isinstance(signature, JsonSchema) or bool(estimator and estimator.reads_records)

    def split(self, value: Value, keep: Sequence[str]) -> tuple[dict[str, Value], Value]:
        """The kept columns as they came, and what goes on to the model."""
        sent = names_in(value)
        if not sent:
            raise Misfit("input.names", _UNNAMED.format(quote_all(keep)))
        found = _require(keep, sent)
        kept = {name: _column(value, found[name]) for name in keep}
        if len({column.shape for column in kept.values()}) > 1:
            raise Misfit("input.shape", f"expected the kept columns {quote_all(keep)} to have one length")
        is_needed_whole = not self._has_names and len(sent) == self._width and _is_of_columns(value)
        if self._takes_all or is_needed_whole or (self._picks_columns and value.members() is None):
            return kept, value
        spare = {key for key in found.values() if fold(key) not in self._model_names}
        if len(spare) == len(sent):
            raise Misfit("input.names", f"expected the model's input, found only the kept {quote_all(sent)}")
        return kept, _without(value, spare) if spare else value

    def for_model(self, keep: Sequence[str], rest: Value) -> list[str]:
        """The kept columns that the model gets too. `rest` is what `split` has left for it."""
        left = match_names(keep, names_in(rest))
        return [name for name in left if not self._picks_columns or fold(name) in self._model_names]

    def join(self, sample: Value, keep: Sequence[str]) -> Value:
        """A sample of the model's input, with a made-up column for each kept one that it lacks."""
        if isinstance(sample, ArrayValue) and len(sample.shape) == 2 and not self._has_names:
            sample = Table.from_matrix(sample.data, [f"x{place}" for place in range(sample.shape[1])])
        found = match_names(keep, names_in(sample))
        ids = np.arange(1, (sample.count_rows(flat_is_one=False) or 1) + 1)
        added = {name: ids for name in keep if name not in found}
        if sample.names or sample.first_record() is not None:
            columns = {name: column.read_array() for name, column in (sample.fields() or {}).items()} | added
            return Table(list(columns.values()), list(columns))
        return DictValue({**(sample.members() or {"rows": sample}), **added})


def is_one_record(value: Value, keep: Sequence[str]) -> bool:
    """An object is one record if it has one value to keep, and columns if it has a list."""
    if not (members := value.members()):
        return False
    return any(not members[key].shape for key in match_names(keep, list(members)).values())


def kept_columns(value: Value, keep: Sequence[str]) -> dict[str, Value]:
    found = _require(keep, names_in(value))
    return {name: _column(value, found[name]) for name in keep}


def names_in(value: Value) -> list[str]:
    return value.names or list(value.first_record() or value.members() or ())


def _is_of_columns(value: Value) -> bool:
    """Whether each name holds one column, and none holds a list of features."""
    if (record := value.first_record()) is not None:
        return not any(cell.is_list for cell in record.values())
    return len({part.shape for part in (value.members() or {}).values()}) < 2


def _require(keep: Sequence[str], sent: list[str], path: Sequence[Step] = ()) -> dict[str, str]:
    found = match_names(keep, sent, path)
    if missing := [name for name in keep if name not in found]:
        raise Misfit("input.names", f"missing {quote_all(missing)}, to keep; found {quote_all(sent)}", path)
    return found


def _column(value: Value, key: str) -> Value:
    if key in value.as_sent:
        column = value.as_sent[key]
    elif value.first_record() is not None:
        column = ListValue(_cells(value.data, key))
    else:
        column = (value.fields() or value.members() or {})[key]
    if isinstance(column, ArrayValue):
        if column.shape[1:] not in ((), (1,)):
            problem = f"expected one value to keep for each row, found the shape {list(column.shape)}"
            raise Misfit("input.shape", problem, [key])
        # A copy, since the model may write to its input.
        return ArrayValue(column.data.flatten()) if type(column) is ArrayValue else column
    cells = column.json() if column.is_list else [column.json()]
    if not SCALARS.issuperset(map(type, cells)):
        odd = next(cell for cell in cells if type(cell) not in SCALARS)
        raise Misfit("input.shape", f"expected one value of {quote(key)} to keep, found {quote(odd)}")
    return ArrayValue(exact_column(cells))


def _cells(records: list[object], key: str) -> list[object]:
    try:
        return [record[key] for record in records]  # type: ignore[index]
    except (KeyError, TypeError):  # each record may spell it in its own way
        members = [value_of(record).members() or {} for record in records]
        return [each[_require([key], list(each), [row])[key]].json() for row, each in enumerate(members)]


def exact_column(cells: list[object]) -> Array:
    """Cells of several types stay objects, so that no integer becomes a float, and no null a NaN."""
    return to_column(cells) if len(set(map(type, cells))) == 1 else np.fromiter(cells, object, len(cells))


def _without(value: Value, spare: set[str]) -> Value:
    if isinstance(value, Table):
        places = [place for place, name in enumerate(value.labels) if name not in spare]
        parts, labels = value.parts, value.labels
        return value.with_parts([parts[each] for each in places], [labels[each] for each in places])
    if isinstance(value, DictValue):
        return DictValue({name: part for name, part in value.held.items() if name not in spare})
    return ListValue([{key: cell for key, cell in each.items() if key not in spare} for each in value.data])
