"""CSV: always rows by columns."""

import json
import re
from contextlib import suppress
from itertools import chain

import numpy as np

from ...base import Options, Serializer
from ...errors import Misfit, RequestError, unreadable
from ...limits import MAX_PARTS, check_count, check_digits, check_separators, has_long_digits
from ...values import Table, value_of
from ...values.arrays import Array
from ...values.dates import read_dates
from ...values.names import match_names
from ..arrow.gate import suits_arrow
from ..numerals import fast_read
from ..numerals.parsed import table_of
from .cells import (
    PANDAS_MISSING,
    are_addresses,
    find_decimal,
    infer_column,
    is_missing,
    is_number,
    may_have_decimal_comma,
    numbers_among,
    read_numbers,
    read_texts,
)
from .layout import decimal_param, declared_width, header_param, may_number_columns
from .sheet import Rows, Sheet
from .totals import without_totals
from .writer import dump

_NUMBER, _TEXT = "float64", "str"
_USUAL_PARAMS = {
    ("charset", "utf-8"),
    ("header", "present"),
    ("header", "absent"),
    ("header_rows", "1"),
    ("totals", "keep"),
    ("delimiter", "comma"),
    ("delimiter", ","),
    ("decimal", "point"),
    ("decimal", "."),
}
_DEFAULT_NAMES = re.compile(rb"0[ \t]*,[ \t]*1[ \t]*,[ \t]*2")
_SEPARATORS_AS_ONES = bytes.maketrans(b",\n", b"\1\1")
_HEADER_HINT = ". If the body has a header above columns of text, add header=present to Content-Type"


class Csv(Serializer):
    media_type = "text/csv"
    aliases: tuple[str, ...] = ("application/csv", "text/x-csv", "text/comma-separated-values")
    is_text = takes_values = True

    def decode(self, body: bytes, options: Options) -> Array | Table:
        """One array for bare numbers, and a table if there are names or text."""
        check_separators(body, [b",", b";", b"\t", b"\n"], options.limits)
        body, options = without_totals(body, options)
        value = self._decode_fast(body, options)
        if value is not None and options.missing and _may_have_markers(value, options):
            value = None
        if value is None and suits_arrow(body, b"\n", options):
            value = _decode_by_columns(body, options)
        return self._decode_plain(body, options) if value is None else value

    def _decode_fast(self, body: bytes, options: Options) -> Array | Table | None:
        params, columns = options.params, options.columns
        if params and not all((name, value.lower()) in _USUAL_PARAMS for name, value in params.items()):
            return None
        has_text = options.text_columns or options.wants == "text"
        if options.keep or has_text or not all(map(_may_be_number, columns.values() or options.unnamed)):
            return None
        if _may_have_numerals_for_names(body, options):
            return None
        if body[:1] in b"-0123456789" and not header_param(options):
            return fast_read.read_rows(body, options, bracketed=False)
        return self._decode_below_header(body, options) if options.wants == "numbers" or not columns else None

    def _decode_below_header(self, body: bytes, options: Options) -> Table | None:
        """Read numbers below a header by the fast path. The careful reader checks the first two lines."""
        start = body.find(b"\n") + 1
        head = body[: body.find(b"\n", start) + 1]
        if not head or any(mark in head for mark in b";\t=") or head.count(b'"') % 2:
            return None
        numbers = fast_read.read_rows(body[start:], options, bracketed=False)
        try:
            probe = None if numbers is None else self._decode_plain(head, options)
        except RequestError:
            return None
        if numbers is None or not isinstance(probe, Table) or len(probe) != 1:
            return None
        if len(probe.names or ()) != (width := numbers.shape[1]):
            return None
        return table_of(numbers, probe.names, lambda _: _columns_with_floats(body[start:], width))

    def _decode_plain(self, body: bytes, options: Options) -> Array | Table:
        sheet = Sheet(body, options)
        dtypes, missing = _dtypes(sheet, options), _missing(sheet, options)
        if options.wants == "numbers" and not options.columns and has_long_digits(body, options.limits):
            check_digits(sheet.text, options.limits)
        decimal = decimal_param(options) or _decimal(sheet, options)
        for index, place in enumerate(sheet.places if decimal == "," else ()):
            if dtypes[index] is None and are_addresses(sheet.column(place)):
                dtypes[index] = _TEXT
        if sheet.names is None and not missing and all(map(_may_be_number, set(dtypes))):
            try:
                numbers = read_numbers(sheet.cells, decimal, PANDAS_MISSING if None in dtypes else None)
                return numbers.reshape(-1, sheet.width)[:, : len(dtypes)]
            except Misfit as misfit:
                if None not in dtypes:
                    raise _fault(sheet, *divmod(int(misfit.path[0]), sheet.width), misfit, options) from None
        if _is_json(sheet.text):
            raise unreadable("csv.syntax", "row 1: expected cells, found JSON", row=1)
        check_count(len(dtypes), MAX_PARTS, "columns in a table")
        columns = []
        for place, dtype in zip(sheet.places, dtypes, strict=True):
            try:
                columns.append(_read_column(sheet, place, dtype, missing.get(place), decimal, options))
            except Misfit as misfit:
                raise _fault(sheet, int(misfit.path[0]), place, misfit, options) from None
        table = Table(columns, sheet.names)
        places = dict(zip(sheet.names or (), sheet.places, strict=False))
        table.as_sent = {
            name: value_of(read_texts(sheet.column(places[name]), frozenset()))
            for name in _kept(sheet, options)
        }
        return table

    def locate(self, misfit: Misfit, body: bytes, options: Options) -> RequestError:
        steps = misfit.path[::-1] if misfit.path and isinstance(misfit.path[0], str) else misfit.path
        if len(steps) == 2 and isinstance(steps[0], int):
            rows = Rows(body, options)
            with suppress(Misfit, LookupError, StopIteration):
                index, key = steps
                names = (rows.layout.header or [])[rows.first_place :]
                place = key if isinstance(key, int) else names.index(match_names([key], names)[key])
                return rows.fault(
                    int(index), rows.first_place + place, misfit.type, misfit.problem, misfit.status
                )
        return misfit if misfit.path else RequestError(misfit.problem, misfit.status, type=misfit.type)

    def encode(self, value: object, options: Options) -> bytes:
        return dump(value_of(value), options)


class Tsv(Csv):
    media_type = "text/tab-separated-values"
    aliases = ("text/tsv",)

    def decode(self, body: bytes, options: Options) -> Array | Table:
        return super().decode(body, _with_tabs(options))

    def locate(self, misfit: Misfit, body: bytes, options: Options) -> RequestError:
        return super().locate(misfit, body, _with_tabs(options))

    def encode(self, value: object, options: Options) -> bytes:
        return super().encode(value, _with_tabs(options))


def _decode_by_columns(body: bytes, options: Options) -> Table | None:
    from .arrow_sheet import ArrowSheet, DeclinedError

    with suppress(DeclinedError, RequestError):
        sheet = ArrowSheet(body, options)
        dtypes, missing = _dtypes(sheet, options), _missing(sheet, options)
        if (sheet.names is None and all(map(_may_be_number, dtypes))) or _is_json(sheet.text):
            return None
        places = dict(zip(sheet.names or (), sheet.places, strict=False))
        kept = {name: places[name] for name in _kept(sheet, options)}
        texts = [
            place for place, dtype in zip(sheet.places, dtypes, strict=True) if not _may_be_number(dtype)
        ]
        del sheet.text  # it is as large as the body, and pyarrow reads the bytes
        sheet.cut([*texts, *kept.values()], missing)
        table = Table(
            list(map(sheet.read, sheet.places, dtypes, map(missing.get, sheet.places))), sheet.names
        )
        table.as_sent = {name: sheet.read(place, _TEXT, None) for name, place in kept.items()}
        return table
    return None


def _may_have_markers(value: Array | Table, options: Options) -> bool:
    """Whether numbers that were read with the usual markers might differ under the columns' own."""
    arrays = value.columns if isinstance(value, Table) else [value]
    return any(map(numbers_among, options.missing.values())) or any((each != each).any() for each in arrays)


def _may_have_numerals_for_names(body: bytes, options: Options) -> bool:
    if not (_DEFAULT_NAMES.match(body) or next(iter(options.columns), "").lstrip("-")[:1].isdigit()):
        return False
    first = body[: max(body.find(b"\n", 0, -1), 0)].decode("latin-1")  # empty if it is the only line
    return may_number_columns(list(map(str.strip, first.split(","))), options)


def _columns_with_floats(rows: bytes, width: int) -> set[int]:
    marks = np.frombuffer(rows.translate(_SEPARATORS_AS_ONES, b"0123456789+- \r"), np.uint8)
    cells = np.flatnonzero(marks != 1)
    cells -= np.arange(len(cells))  # which leaves how many separators come before each
    return set(np.flatnonzero(np.bincount(cells % width)).tolist())


def _with_tabs(options: Options) -> Options:
    return options._replace(params={"delimiter": "tab", **options.params})


def _is_json(text: str) -> bool:
    """Whether the body is JSON, which would otherwise be read as columns of text."""
    with suppress(ValueError, RecursionError):
        if text.lstrip().startswith(("[", "{")):
            end = json.JSONDecoder().raw_decode(text := text.strip())[1]
            return text[end : end + 1] in "\r\n"
    return False


def _dtypes(sheet: Sheet, options: Options) -> list[str | None]:
    """Each column's dtype, or None to go by its cells."""
    if options.text_columns:
        return [_TEXT] * len(sheet.places)
    if keys := _keys(sheet, options):
        known: dict[object, str | None] = dict([*options.columns.items(), *enumerate(options.unnamed)])
        return [known.get(keys.get(place), _TEXT) for place in sheet.places]  # the rest will be dropped
    is_numeric = options.wants == "numbers" or sheet.layout.must_be_numeric
    dtype = _NUMBER if is_numeric else _TEXT if options.wants == "text" else None
    # A model without names takes kept columns only if it needs every column.
    if is_numeric and (kept := _kept(sheet, options)) and declared_width(options) != len(sheet.places):
        return [_TEXT if name in kept else dtype for name in sheet.names or ()]
    return [dtype] * len(sheet.places)


def _keys(sheet: Sheet, options: Options) -> dict[int, str | int]:
    """By its place in the body, the name or the position under which the model knows a column."""
    declared, places = options.columns, sheet.places
    if sheet.names is not None and (matched := match_names(declared, sheet.names)):
        own = {sent: name for name, sent in matched.items()}
        return {place: own[sent] for place, sent in zip(places, sheet.names, strict=True) if sent in own}
    for names in (list(declared), [name for name in declared if name in options.required]):
        if sheet.names is None and len(names) == len(places):
            return dict(zip(places, names, strict=True))
    if options.unnamed and len(options.unnamed) != len(places) and (kept := _kept(sheet, options)):
        places = [place for place, name in zip(places, sheet.names or (), strict=True) if name not in kept]
    return {place: key for key, place in enumerate(places)} if len(places) == len(options.unnamed) else {}


def _missing(sheet: Sheet, options: Options) -> dict[int, frozenset[str]]:
    """By place, the markers of those columns that have their own."""
    keys = _keys(sheet, options) if options.missing else {}
    return {place: options.missing[key] for place, key in keys.items() if key in options.missing}


def _kept(sheet: Sheet, options: Options) -> list[str]:
    return list(match_names(options.keep, sheet.names).values()) if options.keep and sheet.names else []


def _may_be_number(dtype: str | None) -> bool:
    return dtype is None or not dtype.startswith(("str", "datetime"))


def number_cells(sheet: Sheet, options: Options) -> list[str]:
    """The cells of those columns that may hold numbers."""
    dtypes = _dtypes(sheet, options)
    places = [place for place, dtype in zip(sheet.places, dtypes, strict=True) if _may_be_number(dtype)]
    cells = sheet.cells if len(places) == sheet.width else chain.from_iterable(map(sheet.column, places))
    return list(map(str.strip, cells))


def _decimal(sheet: Sheet, options: Options) -> str:
    delimiter = sheet.layout.delimiter
    if not may_have_decimal_comma(sheet.text, delimiter):
        return "."
    try:
        return find_decimal(number_cells(sheet, options), delimiter)
    except Misfit as misfit:
        index, place = divmod(list(map(str.strip, sheet.cells)).index(str(misfit.path[0])), sheet.width)
        raise sheet.fault(index, place, misfit.type, misfit.problem) from None


def _read_column(
    sheet: Sheet,
    place: int,
    dtype: str | None,
    missing: frozenset[str] | None,
    decimal: str,
    options: Options,
) -> Array:
    cells = sheet.column(place)
    if dtype == _TEXT:
        return read_texts(cells, missing or frozenset())
    if dtype is not None and dtype.startswith("datetime"):
        return read_dates(list(map(str.strip, cells)), dtype, options.choice("dates", "dmy", "mdy"))
    if dtype is not None:
        return read_numbers(cells, decimal, missing)
    missing = PANDAS_MISSING if missing is None else missing
    try:
        return infer_column(cells, decimal, missing)
    except Misfit:
        # With nothing to go by, a word among numbers is a mistake or a header, not a column of text.
        is_placed = sheet.names or (_keys(sheet, options) and any(map(is_number, sheet.cells[: sheet.width])))
        if not is_placed and any(is_number(cell) and not is_missing(cell) for cell in set(cells)):
            return read_numbers(cells, decimal)
    return read_texts(cells, missing)


def _fault(sheet: Sheet, index: int, place: int, misfit: Misfit, options: Options) -> RequestError:
    may_be_text = options.wants != "numbers" and not options.columns
    hint = _HEADER_HINT if may_be_text else ""
    if index == 0 and sheet.names is None and not may_be_text:
        hint = ". If this row is a header, add header=present to Content-Type"
    return sheet.fault(index, place, misfit.type, misfit.problem + hint)
