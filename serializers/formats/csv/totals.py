"""Finding a last row that adds up the rows above it, which a spreadsheet's author did not mean as data."""

import csv
import math
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice, tee
from typing import TypeVar

from ...base import Options, bad_parameter
from ...errors import RequestError, unreadable
from .cells import is_number, read_number
from .layout import find_layout, lines_of, reader
from .sheet import read_text

_Item = TypeVar("_Item")

_LABEL = re.compile(
    r"\W*(?:(?:grand|sub|overall)\W?)?(?:totals?|totale|totaal|sum|summe|gesamt)\b.{0,30}", re.I
)
_LOOSE_LABEL = re.compile(r"all|.{1,40}\W(?:sub)?totals?:?", re.I)
_MEAN_LABEL = re.compile(r"\W*(?:average|avg|mean)\W*", re.I)
_LETTERS = bytes(range(ord("a"), ord("z") + 1))
_LABEL_PARTS = re.compile(rb"tota|sum|gesamt|\b(?:all|average|avg|mean)\b")
_EMPTY_CELL = re.compile(rb"^[,;\t|]|[,;\t|][,;\t|]")
_PADDING = ' \t\r\n\x1a",;|'
_TAIL_BYTES, _SAMPLE_ROWS = 2**14, 200
_MANY_TERMS = 20
"""So many numbers do not add up to the next one by chance."""


def totals_param(options: Options) -> str | None:
    given = options.choice("totals", "skip", "keep")
    if given == "skip" and options.line_per_row:
        raise bad_parameter("totals", "'keep', since batch transform answers every line", given)
    return given


def totals_error(row: int) -> RequestError:
    problem = "it looks like the totals of the rows above"
    remedy = "add totals=skip to Content-Type to leave it out, or totals=keep to score it"
    return unreadable("csv.ambiguous", f"row {row}: {problem}: {remedy}", row=row)


def without_totals(body: bytes, options: Options) -> tuple[bytes, Options]:
    """The body and its options, less a row of totals. Such a row is refused unless `totals` settles it."""
    policy = totals_param(options) if options.params else None
    if policy == "keep":
        return body, options
    tail = body[-_TAIL_BYTES:].replace(b"\0", b"")
    start = _last_line(tail.decode("latin-1"))
    has_rows_above = start or any(body.find(end, 0, -_TAIL_BYTES) >= 0 for end in (b"\n", b"\r"))
    if not has_rows_above or not may_be_totals(tail[start:]):
        return body, options
    text = read_text(body, options)
    with suppress(csv.Error):
        delimiter, first_row = find_layout(text, options)[:2]
        start = _last_line(text)
        starts = [_last_line(text[:start]), start]

        def rows() -> Iterator[tuple[int, list[str]]]:
            records = islice(reader(lines_of(text), delimiter, strict=False), first_row - 1, None)
            return (record for record in records if any(map(str.strip, record[1])))

        last = next(reader(lines_of(text[start:]), delimiter, strict=True))[1]
        before = next(reader(lines_of(text[starts[0] :]), delimiter, strict=False))[1]
        if count := count_totals(before, last, lambda: (cells for _, cells in rows()), options):
            if policy is None:
                raise totals_error([row for row, _ in rows()][-count])
            params = {**options.params, "charset": "utf-8"}
            return text[: starts[-count]].encode(), options._replace(params=params)
    return body, options


def _last_line(text: str) -> int:
    """Where the last line starts that is more than padding."""
    end = len(text.rstrip(_PADDING))
    feed = text.rfind("\n", 0, end) + 1
    return text.rfind("\r", feed, end) + 1 or feed


def may_be_totals(line: bytes) -> bool:
    """A quick test: the line has a word for totals, or else an empty cell and no word at all."""
    line = line.lower()
    if len(line.translate(None, _LETTERS)) < len(line):
        return bool(_LABEL_PARTS.search(line))
    return bool(_EMPTY_CELL.search(line.translate(None, b' "\r\n') + b","))


def count_totals(
    before: list[str], last: list[str], rows: Callable[[], Iterable[list[str]]], options: Options
) -> int:
    """How many of the last two of `rows` are no data. A row of means counts only beside one of totals."""
    before, last = list(map(str.strip, before)), list(map(str.strip, last))
    above = partial(_all_but, rows, 2)
    for totals, means in ((before, last), (last, before)):
        is_pair = any(map(_MEAN_LABEL.fullmatch, means)) and _is_totals(totals, above, options)
        if is_pair and any(all(_agreement(means, above(), mark, needs_sum=False) or [0]) for mark in ".,"):
            return 2
    return int(_is_totals(last, partial(_all_but, rows, 1), options))


def _all_but(items: Callable[[], Iterable[_Item]], count: int) -> Iterator[_Item]:
    behind, ahead = tee(items())
    return (item for item, _ in zip(behind, islice(ahead, count, None), strict=False))


def _is_totals(row: list[str], above: Callable[[], Iterable[list[str]]], options: Options) -> bool:
    """The less a row's label says, the more of its numbers must agree with their columns."""
    by_mark = (_agreement(row, above(), mark) for mark in ".,")
    if any(map(_LABEL.fullmatch, row)):
        return any(2 * sum(map(bool, terms)) > len(terms) for terms in by_mark)
    if any(map(_LOOSE_LABEL.fullmatch, row)):
        return any(all(terms) and max(terms, default=0) > 1 for terms in by_mark)
    if options.line_per_row:  # the last row of a piece is seldom the last of its file
        return False
    sample = [cells for cells in islice(above(), _SAMPLE_ROWS) if len(cells) == len(row)]
    blanks = [place for place, cell in enumerate(row) if not cell]
    lacks_label = len(sample) > 1 and any(
        _holds_labels([cells[place].strip() for cells in sample], is_first=place == 0) for place in blanks
    )
    return lacks_label and any(
        len(terms) == len(row) - len(blanks)
        and all(terms)
        and (sum(each > 1 for each in terms) > 1 or max(terms, default=0) >= _MANY_TERMS)
        for terms in (_agreement(row, above(), mark, takes_means=False) for mark in ".,")
    )


def _holds_labels(column: list[str], is_first: bool) -> bool:
    """Whether every row has a text in this column, or a whole number if it is the first."""
    return all(column) and (not is_number(column[0]) or (is_first and all(map(str.isdigit, column))))


def _agreement(
    row: list[str], above: Iterable[list[str]], mark: str, needs_sum: bool = True, takes_means: bool = True
) -> list[int]:
    """For each number of the row, how many terms it is the sum or the mean of, or else 0.

    Zeros are no terms, but a column of them counts as one. With `needs_sum`, a row with no sum gets nothing.
    """
    totals = {place: total for place, cell in enumerate(row) if (total := _amount(cell, mark)) is not None}
    sums, terms, counts = dict.fromkeys(totals, 0.0), dict.fromkeys(totals, 0), dict.fromkeys(totals, 0)
    signed = set()
    for index, cells in enumerate(each for each in above if len(each) == len(row)):
        for place in totals:
            if (amount := _amount(cells[place], mark)) is not None:
                sums[place] += amount
                terms[place] += amount != 0
                counts[place] += 1
                if amount < 0:
                    signed.add(place)
        # A long table is given up once every column has passed its total, with no negative number.
        may_stop = needs_sum and index > _SAMPLE_ROWS and not signed
        if may_stop and all(sums[place] >= 2 * abs(total) for place, total in totals.items()):
            return []
    # A number that needs the other decimal mark agrees with nothing.
    other = "," if mark == "." else "."
    found = [0 for cell in row if _amount(cell, mark) is None and _amount(cell, other) is not None]
    has_sum = False
    for place, total in totals.items():
        is_sum = math.isclose(sums[place], total, abs_tol=_rounding(row[place], mark, terms[place]))
        mean = sums[place] / max(counts[place], 1)
        is_mean = takes_means and math.isclose(mean, total, abs_tol=_rounding(row[place], mark, 0))
        has_sum |= is_sum and terms[place] > 0
        found.append(max(terms[place], 1) if is_sum or is_mean else 0)
    return found if has_sum or not needs_sum else []


def _amount(cell: str, mark: str) -> float | None:
    number = read_number(cell.strip(" $€£%"), mark)
    return float(number) if number is not None and abs(number) < 1e300 else None


def _rounding(total: str, mark: str, terms: int) -> float:
    """How far a sum may be off, since a spreadsheet saves numbers rounded as it shows them."""
    digits = len(total.partition(mark)[2])
    return 0.5 * 0.1**digits * (math.sqrt(terms + 3) if terms > 1 else 1.5) if digits else 1e-9
