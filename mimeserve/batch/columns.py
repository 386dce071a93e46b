"""Giving each batch the order and the types of columns that the whole input has."""

from dataclasses import dataclass, field, replace

import numpy as np

from ..handler.common.messages import Body, Response
from ..handler.models.base import Input
from ..handler.pipeline.stages.base import Call, Place, Run
from ..handler.signatures import Columns, Signature
from ..serializers.errors import RequestError, quote_all, unreadable
from ..serializers.formats.csv.cells import PANDAS_MISSING
from ..serializers.formats.csv.serializer import Csv
from ..serializers.values import ArrayValue, ListValue, Table, Value, value_of
from ..serializers.values.arrays import EXACT_INTEGERS, Array
from ..serializers.values.names import match_names
from ..serializers.values.table import have_same_keys
from . import date_order


@dataclass
class Survey:
    """The columns that a pass over the input has found."""

    names: list[str] = field(default_factory=list)
    """The column names of the first batch, in their order."""
    width: int = 0
    """How many columns the first batch has, if it is CSV without a header."""
    texts: set[str] = field(default_factory=set)
    floats: set[str] = field(default_factory=set)
    orders: dict[str, date_order.Orders] = field(default_factory=dict)
    """Those of each file's dates, by the file's name."""

    def add(self, later: "Survey") -> None:
        for file, orders in later.orders.items():
            for name, shown in orders.items():
                self.orders.setdefault(file, {}).setdefault(name, set()).update(shown)
        self.names, self.width = self.names or later.names, self.width or later.width
        self.texts |= later.texts
        self.floats |= later.floats


class Settler:
    """Pipeline stages that survey the input, or convert it to the columns of an earlier survey."""

    def __init__(self) -> None:
        self.stages: dict[Place, Run] = {
            "negotiate": self._order_dates,
            "decode": self._keep_text,
            "unwrap": self._arrange,
            "conform": self._widen,
        }
        self.settled = Survey()
        self.found: Survey | None = None
        """While it is set, requests are only read, and what they show is added to it."""
        self.file = ""
        """The file that the rows are from."""
        self.surveys_dates = False
        """Whether dates are left as text, so that their order can be found."""
        self._seen = Survey()
        self._dates: list[str] = []

    def _order_dates(self, request: object, call: Call) -> object:
        specs = date_order.open_columns(call)
        self._dates = list(specs) if self.surveys_dates else []
        if self.surveys_dates:
            call.setup = date_order.as_text(call.setup, specs)
        else:
            call.setup = date_order.in_order(call.setup, specs, self.settled.orders.get(self.file, {}))
        return request

    def _keep_text(self, body: object, call: Call) -> object:
        """Reads a column again as text, if it has text elsewhere and only numerals in this batch."""
        texts = self.settled.texts
        if not (texts and isinstance(body, Body) and isinstance(body.decoder, Csv)):
            return body
        columns = _columns(body.value)
        if all(_is_text(columns[sent].data) for sent in match_names(texts, list(columns)).values()):
            return body
        options = body.options
        dtypes = dict(options.columns or dict.fromkeys(columns))
        missing = dict(options.missing)
        if len(options.unnamed) == len(dtypes):
            missing = {name: missing[place] for place, name in enumerate(dtypes) if place in missing}
            dtypes = dict(zip(dtypes, options.unnamed, strict=True))
        for name in match_names(dtypes, list(texts)):
            if dtypes[name] != "str":
                dtypes[name] = "str"
                missing.setdefault(name, PANDAS_MISSING)
        options = options._replace(columns=dtypes, missing=missing)
        value = call.setup.formats.read(body.decoder, body.content, options)
        call.body = replace(body, value=value_of(value))
        return call.body

    def _arrange(self, given: Input, call: Call) -> Input:
        """A model that goes by position gets each file's columns in the order of the first."""
        if isinstance(call.setup.signature, Columns):
            return given
        value, first, width = given.value, self.settled.names, self.settled.width
        is_csv = call.body is not None and isinstance(call.body.decoder, Csv)
        names = list(value.names or value.first_record() or ())
        self._seen = Survey(names, value.shape[1] if is_csv and not names else 0)
        if width and self._seen.width not in (0, width):
            raise unreadable(
                "csv.ragged", f"expected {width} cells, like the rows above, found {value.shape[1]}"
            )
        if not (names and first) or names == first:
            return given
        matched = match_names(first, names)
        if not len(matched) == len(first) == len(names):
            if value.first_record() is not None:
                return given  # records may leave out what is missing
            message = f"expected the first file's columns ({quote_all(first)}), found {quote_all(names)}"
            raise RequestError(message, type="input.names")
        if isinstance(value, Table):
            columns = _columns(value)
            return replace(given, value=value.with_parts([columns[matched[name]] for name in first], first))
        if not have_same_keys(value.data):
            return given
        return replace(
            given, value=ListValue([{name: row[matched[name]] for name in first} for row in value.data])
        )

    def _widen(self, given: Input, call: Call) -> Input | Response:
        value, declared = given.value, call.setup.decoder_options.columns
        columns = _columns(value) if has_open_types(call.setup.signature) else {}
        undeclared = {name: part.data for name, part in columns.items() if not declared.get(name)}
        if self.found is not None:
            texts = {name for name, column in undeclared.items() if _is_text(column)}
            floats = {name for name, column in undeclared.items() if column.dtype.kind == "f"}
            self.found.add(replace(self._seen, texts=texts, floats=floats))
            dates = {name: columns[name] for name in self._dates if name in columns}
            self.found.add(Survey(orders={self.file: date_order.find_orders(dates)}))
            return Response(200, "text/plain", b"")
        wider = {name: new for name, old in undeclared.items() if (new := self._wider(name, old)) is not None}
        if not wider:
            return given
        parts = list((columns | {name: ArrayValue(column) for name, column in wider.items()}).values())
        if isinstance(value, Table):
            return replace(given, value=value.with_parts(parts, value.names))
        return replace(given, value=ArrayValue(np.stack([part.data for part in parts], axis=1)))

    def _wider(self, name: str, column: Array) -> Array | None:
        if name in self.settled.texts:
            is_missing = column.dtype.kind == "f" and np.isnan(column).all()
            return np.full(len(column), np.nan, object) if is_missing else None
        if name in self.settled.floats and column.dtype.kind in "iu" and abs(column).max() < EXACT_INTEGERS:
            return column.astype(np.float64)
        return None


def has_open_types(signature: Signature | None) -> bool:
    specs = signature.inputs.values() if signature else ()
    return not specs or any(spec.dtype is None for spec in specs)


def _columns(value: Value) -> dict[str, Value]:
    if isinstance(value, ArrayValue) and value.data.ndim == 2:
        value = Table.from_matrix(value.data, None)
    if isinstance(value, Table) and value.has_distinct_names:
        return dict(zip(value.labels, value.parts, strict=True))
    return {}


def _is_text(column: Array) -> bool:
    return column.dtype.kind == "O" and any(isinstance(cell, str) for cell in column)
