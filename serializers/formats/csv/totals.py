"""Finding a last row that adds up the rows above it, which a spreadsheet's author did not mean as data."""

import csv
import math
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import islice, pairwise

from ...base import Options, bad_parameter
from ...errors import RequestError, unreadable
from .cells import is_number, read_number
from .layout import find_layout, lines_of, reader
from .sheet import read_text

_LABEL = re.compile(
    r"\W*(?:(?:grand|sub|overall)\W?)?(?:totals?|totale|totaal|sum|summe|gesamt)\b.{0,30}", re.I
)
_LETTERS = bytes(range(ord("a"), ord("z") + 1))
_LABEL_PARTS = re.compile(rb"tota|sum|gesamt")
_EMPTY_CELL = re.compile(rb"^[,;\t|]|[,;\t|][,;\t|]")
_PADDING = ' \t\r\n\x1a",;|'
_TAIL_BYTES, _SAMPLE_ROWS = 2**14, 200


def totals_param(options: Options) -> str | None:
    given = options.choice("totals", "skip", "keep")
    if given == "skip" and options.line_per_row:
        raise bad_parameter("totals", "'keep', since batch transform answers every line", given)
    return given


def totals_error(row: int) -> RequestError:
    problem = "the last row looks like the totals of the rows above"
    remedy = "add totals=skip to Content-Type to leave it out, or totals=keep to score it"
    return unreadable("csv.ambiguous", f"row {row}: {problem}: {remedy}", row=row)


def without_totals(body: bytes, options: Options) -> tuple[bytes, Options]:
    """The body and its options, less a row of totals. Such a row is refused unless `totals` settles it."""
    policy = totals_param(options) if options.params else None
    if policy == "keep":
        return body, options
    tail = body[-_TAIL_BYTES:].replace(b"\0", b"")
    start = _last_line(tail.decode("latin-1"))
    if not (start or len(body) > _TAIL_BYTES) or not may_be_totals(tail[start:]):
        return body, options
    text = read_text(body, options)
    with suppress(csv.Error):
        delimiter, first_row = find_layout(text, options)[:2]
        start = _last_line(text)

        def rows() -> Iterator[tuple[int, list[str]]]:
            records = islice(reader(lines_of(text), delimiter, strict=False), first_row - 1, None)
            return (record for record in records if any(map(str.strip, record[1])))

        last = next(reader(lines_of(text[start:]), delimiter, strict=True))[1]
        if is_totals(last, lambda: (cells for (_, cells), _ in pairwise(rows()))):
            if policy is None:
                raise totals_error(max(row for row, _ in rows()))
            return text[:start].encode(), options._replace(params={**options.params, "charset": "utf-8"})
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


def is_totals(last: list[str], above: Callable[[], Iterable[list[str]]]) -> bool:
    """With a label, one cell must add up its column. With an empty id or text in its place, all must."""
    last = list(map(str.strip, last))
    sample = [cells for cells in islice(above(), _SAMPLE_ROWS) if len(cells) == len(last)]
    if any(map(_LABEL.fullmatch, last)):
        return any(_summed(last, above(), mark, is_labelled=True) for mark in ".,")
    blanks = [place for place, cell in enumerate(last) if not cell]
    lacks_label = len(sample) > 1 and any(
        _holds_labels([cells[place].strip() for cells in sample], is_first=place == 0) for place in blanks
    )
    return lacks_label and any(_summed(last, above(), mark, is_labelled=False) for mark in ".,")


def _holds_labels(column: list[str], is_first: bool) -> bool:
    """Whether every row has a text in this column, or a whole number if it is the first."""
    return all(column) and (not is_number(column[0]) or (is_first and all(map(str.isdigit, column))))


def _summed(last: list[str], above: Iterable[list[str]], mark: str, is_labelled: bool) -> bool:
    totals = {place: _amount(cell, mark) for place, cell in enumerate(last) if cell}
    sums = {place: 0.0 for place, total in totals.items() if total is not None}
    terms, signed, needed = dict.fromkeys(sums, 0), set(), 1 if is_labelled else len(totals)
    for index, cells in enumerate(each for each in above if len(each) == len(last)):
        for place in list(sums):
            amount = _amount(cells[place], mark) or 0.0
            sums[place] += amount
            terms[place] += amount != 0
            if amount < 0:
                signed.add(place)
            # A long column with no negative number is given up once it has passed its total.
            if index > _SAMPLE_ROWS and place not in signed and sums[place] > 2 * abs(totals[place] or 0):
                del sums[place]
        if len(sums) < needed:
            return False
    found = [
        terms[place]
        for place, total in sums.items()
        if math.isclose(total, totals[place] or 0, abs_tol=_rounding(last[place], mark, terms[place]))
    ]
    return len(found) >= needed and max(found, default=0) >= (1 if is_labelled else 2)


def _amount(cell: str, mark: str) -> float | None:
    number = read_number(cell.strip(" $€£%"), mark)
    return float(number) if number is not None and abs(number) < 1e300 else None


def _rounding(total: str, mark: str, terms: int) -> float:
    """How far a sum may be off, since a spreadsheet saves numbers rounded as it shows them."""
    digits = len(total.partition(mark)[2])
    return 0.5 * 0.1**digits * math.sqrt(terms + 3) if digits else 1e-9
