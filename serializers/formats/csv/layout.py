"""Finding the separator, the titles and the header of a CSV body."""

import csv
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice, pairwise, zip_longest
from typing import NamedTuple

from ...base import Options, bad_parameter
from ...errors import RequestError, quote_all, unreadable
from ...values.categories import EXCEL_ERRORS
from ...values.names import fold, fold_declared
from .cells import is_missing, is_number

Record = tuple[int, list[str]]
"""A row's number, counted as a spreadsheet would, and its cells."""

_LINE = re.compile(r"[^\r\n]+(?:\r\n?|\n)?|\r\n?|\n")
_SEP_LINE = re.compile(r'"?sep=([^\w"\r\n])"?[ ,;]*(?=[\r\n])', re.IGNORECASE)
_NAMED_MARKS = {"comma": ",", "semicolon": ";", "tab": "\t", "\\t": "\t", "pipe": "|", "space": " "}
_AMOUNT = re.compile(r"\W{0,2}\d[\d.,]* ?\S{0,3}")
_TEXT_NAMES = ("text", "input", "inputs")
_IDENTIFIER = re.compile(r"[^\W\d](?:[\w.-]{0,38}\w)?")
_LETTER_OR_UNIT = re.compile(r"[^\W\d]|[%$€£°]")
_UNIT = re.compile(
    r"[(\[].+[)\]]|.{0,3}[%$€£°].{0,3}|(?:[kcmµ]?[mg]|[km]?wh?|[mk]?pa|ml|ms|sec|min|hrs?|yrs?|lbs?|oz|ft|mph"
    r"|(?:second|minute|hour|day|week|month|year|dollar|euro)s|usd|eur|gbp|percent)[23²³]?(?:/\w{1,5})?",
    re.IGNORECASE,
)
_TEXT_TITLE = re.compile(
    r"(?:[\w'-]{1,20} ){1,3}(?:text|review|comment|message|sentence|description|title)s?", re.IGNORECASE
)
_FENCE = re.compile(r"\s*(?:```|~~~)")
_HEAD_ROWS, _HEAD_CELLS, _WIDEST_HEADER = 20, 100, 200_000


class Layout(NamedTuple):
    delimiter: str
    first_row: int
    """The number of the first row that may hold data."""
    header: list[str] | None
    must_be_numeric: bool = False
    """The header is one only on condition that the rows under it are numbers."""


def delimiter_param(options: Options) -> str | None:
    given = options.params.get("delimiter")
    delimiter = given and _NAMED_MARKS.get(given.lower(), given)
    if delimiter is not None and (len(delimiter) != 1 or delimiter not in ",;\t|: ^~"):
        raise bad_parameter("delimiter", "comma, semicolon, tab, pipe, space or one of ,;|:^~", str(given))
    return delimiter


def decimal_param(options: Options) -> str | None:
    given = options.choice("decimal", "point", "comma", ".", ",")
    return given and ("." if given in (".", "point") else ",")


def header_param(options: Options) -> bool | None:
    given = options.choice("header", "present", "absent", "true", "false")
    if given is None and "header_rows" in options.params:
        return True
    return None if given is None else given in ("present", "true")


def find_layout(text: str, options: Options) -> Layout:
    if _FENCE.match(text) and header_param(options) is not False:
        raise unreadable("csv.syntax", "row 1: expected cells, found a Markdown code fence: remove it", row=1)
    sep_line = _SEP_LINE.match(text)
    skipped = 1 if sep_line else 0
    delimiter = delimiter_param(options) or (sep_line[1] if sep_line else _find_delimiter(text, options))
    head = _head(text, delimiter, skipped)
    found = None if header_param(options) is False or not head else _find_header(head, options)
    if found is None:
        is_open = header_param(options) is None and len(head) > 1 and not options.line_per_row
        return Layout(delimiter, max(skipped, _title_rows(head, options) if is_open else 0) + 1, None)
    (row, cells), must_be_numeric = found
    below = [record for record in head if record[0] > row]
    header_rows = options.choice("header_rows", "1", "2")
    if header_rows == "2" and below:
        row, cells = below[0][0], _merge_names(cells, below[0][1], options)
    elif header_rows is None and _continues_header(cells, below, options):
        remedy = "add header_rows=2 to Content-Type, or header_rows=1 if it is data"
        raise _ambiguous(
            below[0][0], f"it looks like a row of units, or a second row of the header: {remedy}"
        )
    if options.line_per_row:
        _require_same_by_position(row, cells, options)
    return Layout(delimiter, row + 1, [cell.strip() for cell in cells], must_be_numeric)


def _ambiguous(row: int, problem: str) -> RequestError:
    return unreadable("csv.ambiguous", f"row {row}: {problem}", row=row)


def _title_rows(head: list[Record], options: Options) -> int:
    """How many rows are titles, where no header was found. A row that may as well be data is refused."""
    (row, first), width = head[0], max(len(cells) for _, cells in head)
    if _may_be_names(first, head[1][1], options):
        remedy = "add header=present or header=absent to Content-Type"
        raise _ambiguous(row, f"cannot tell whether it is a header: {remedy}")
    if options.text_columns or options.wants == "text":
        return 0
    titles = 0
    for (number, cells), (below, _) in pairwise(head):
        is_words = _is_words(cells[0], options) and not any(map(is_number, filter(None, cells)))
        if not (is_words and _is_title(cells, width, [], below > number + 1, options)):
            break
        titles += 1
    if not titles:
        return 0
    data = [cells for _, cells in head[titles:]]
    is_no_row = options.wants == "numbers" or all(len(cells) < width for _, cells in head[:titles])
    if is_no_row and all(is_number(cells[0]) for cells in data):
        return head[titles][0] - 1
    if width > 2 and all(len(cells) == width and any(map(is_number, filter(None, cells))) for cells in data):
        remedy = "remove it, or add header=absent to Content-Type if it is data"
        raise _ambiguous(row, f"it looks like a title above rows with no header: {remedy}")
    return 0


def _is_words(cell: str, options: Options) -> bool:
    """Whether a cell could be a title or a unit, and is no amount, missing value or failed formula."""
    if cell.strip() in EXCEL_ERRORS:
        return False
    return bool(_LETTER_OR_UNIT.search(cell)) and not (_is_marker(cell, options) or _AMOUNT.fullmatch(cell))


def _is_marker(cell: str, options: Options) -> bool:
    return is_missing(cell) or any(cell in markers for markers in options.missing.values())


def _continues_header(names: list[str], below: list[Record], options: Options) -> bool:
    """Whether the first row below has words, and no number, in the columns that go on to hold numbers."""
    if len(below) < 2 or options.text_columns or options.wants == "text":
        return False
    second, *rows = (cells[:_HEAD_CELLS] for _, cells in below)
    if any(is_number(cell) and not is_missing(cell) for cell in second):
        return False
    dtypes = {fold(name): dtype for name, dtype in options.columns.items()}
    known = list(dtypes.values()) or list(options.unnamed)
    by_place = known if len(known) == len(names) else [None] * len(names)
    units, others, has_dash = [], [], False
    for name, dtype, cell, *column in zip(names, by_place, second, *rows, strict=False):
        has_numbers = all(map(is_number, column)) and not all(map(is_missing, column))
        dtype = dtypes.get(fold(name), dtype)
        # A column of unknown type may hold any word, so there only a unit or a declared name counts.
        may_be_data = dtype is None and options.wants != "numbers" and _is_words(cell, options)
        may_be_data = may_be_data and not _UNIT.fullmatch(cell.strip()) and fold(cell) not in dtypes
        if has_numbers and dtype != "str" and not may_be_data:
            if _is_words(cell, options):
                units.append(cell)
            # A dash says that a column has no unit.
            has_dash |= set(cell.strip()) == {"-"} and not _is_marker(cell, options)
        else:
            others.append(cell.strip(" -"))
    # One word is more likely a bad cell, unless it is in brackets or the row has nothing else.
    if len(units) > 1 or any(unit[0] in "([" for unit in units):
        return True
    return bool(units or has_dash) and len(names) > 1 and not any(others)


def _merge_names(upper: list[str], lower: list[str], options: Options) -> list[str]:
    """A name for each column of a header of two rows: the one that is declared, or else the upper one."""
    known = set(map(fold, [*options.columns, *options.keep]))
    return [
        next((name for name in (low, up, f"{up} {low}") if fold(name) in known), up if up.strip() else low)
        for up, low in zip_longest(upper, lower, fillvalue="")
    ]


def _require_same_by_position(row: int, header: list[str], options: Options) -> None:
    """Batch transform sends the header with a file's first piece only, and the others go by position."""
    if options.keep:  # a piece without names is refused, since it has no such column
        return
    sent = [fold(name) for name in header]
    while len(sent) > 1 and not sent[-1]:
        sent.pop()
    required = [name for name in options.columns if name in options.required]
    if options.columns:
        fits = sent in (list(map(fold, options.columns)), list(map(fold, required)))
    elif options.text_columns:
        fits = len(sent) == 1
    else:
        fits = sent[0] not in ("", fold("Unnamed: 0"))
    if row > 1 or not fits:
        columns = f"exactly {quote_all(options.columns)}" if options.columns else "only the model's columns"
        raise _ambiguous(
            row,
            "batch transform cuts a file into pieces and repeats no header, so CSV is read by position: "
            f"expected {columns}, in order, with at most one line of header, found {quote_all(header)}. "
            "Write the file so, or send JSON Lines records, which are matched by name",
        )


def lines_of(text: str) -> Iterator[str]:
    return (line[0] for line in _LINE.finditer(text))


def reader(lines: Iterable[str], delimiter: str, strict: bool, skips_spaces: bool = True) -> Iterator[Record]:
    skips_spaces = skips_spaces or delimiter == " "
    return enumerate(csv.reader(lines, delimiter=delimiter, skipinitialspace=skips_spaces, strict=strict), 1)


def first_cells(text: str, layout: Layout) -> list[str]:
    """The first row that holds data."""
    head = _head(text, layout.delimiter, layout.first_row - 1, rows=1)
    return head[0][1] if head else []


def _head(text: str, delimiter: str, skipped: int = 0, rows: int = _HEAD_ROWS) -> list[Record]:
    """The first rows that are not blank. Faults are left for the full reading to report."""
    head: list[Record] = []
    with suppress(csv.Error):
        records = islice(reader(lines_of(text), delimiter, strict=False), skipped, 10 * _HEAD_ROWS)
        head.extend(islice((record for record in records if any(map(str.strip, record[1]))), rows))
    return head


def _find_delimiter(text: str, options: Options) -> str:
    candidates = [mark for mark in ",;\t" if mark == "," or mark in text]
    if options.text_columns and not header_param(options):  # only a header shows that a mark is no text
        heads = {mark: _head(text, mark, rows=1) for mark in candidates}
        return next((mark for mark, head in heads.items() if head and _names_texts(head[0][1], options)), ",")
    if options.columns and "|" in text:  # pipes are common in text, so only names show that they separate
        first = _head(text, "|", rows=1)
        if first and len(_declared_names(first[0][1][:_HEAD_CELLS], options)) > 1:
            return "|"
    if decimal_param(options) == ",":
        candidates = [*candidates[1:], ","] if '"' in text else candidates[1:] or [";"]
    if candidates == [","] and "," not in text:
        return next((mark for mark in "| " if _separates_numbers(text, mark, options)), ",")
    if len(candidates) == 1:
        return candidates[0]
    scores = {mark: _score([cells for _, cells in _head(text, mark)], mark, options) for mark in candidates}
    best, second = sorted(scores, key=scores.__getitem__, reverse=True)[:2]
    if scores[best] == scores[second] and scores[best][2]:
        message = f"cannot tell whether {best!r} or {second!r} separates the cells: add a delimiter parameter"
        raise unreadable("csv.ambiguous", f"{message} (comma, semicolon or tab) to Content-Type")
    return best


def _separates_numbers(text: str, mark: str, options: Options) -> bool:
    """Whether it cuts the first line into just as many numbers as the model takes."""
    width = declared_width(options) or 0
    cells = text.partition("\n")[0].rstrip("\r").split(mark, width)
    return len(cells) == width > 1 and all(map(is_number, cells))


def _score(rows: list[list[str]], mark: str, options: Options) -> tuple[int, bool, bool, float, bool]:
    """How well a separator does: names found, the declared width, an even width, the share of numbers."""
    if not rows:
        return 0, False, False, 0, False
    width = len(rows[-1])
    table = rows[next(place for place, cells in enumerate(rows) if len(cells) == width) :]
    is_even = all(len(cells) == width for cells in table)
    if len(table) > 1 and not any(map(is_number, table[0][:_HEAD_CELLS])):
        del table[0]  # perhaps a header
    cells = [cell for row in table for cell in row[:_HEAD_CELLS]]
    share = sum(map(is_number, cells)) / len(cells)
    names = max(len(_declared_names(row[:_HEAD_CELLS], options)) for row in rows)
    is_declared_width = (
        is_even and width == declared_width(options) and (width > 1 or options.wants != "numbers")
    )
    # If `a;1,5` has as many numbers either way, its comma is a decimal one.
    return names, is_declared_width, is_even and width > 1, share, share > 0 and mark != ","


def declared_width(options: Options) -> int | None:
    if options.columns or options.shape is None:
        return len(options.columns) or None
    return options.shape[1] if len(options.shape) == 2 else 1 if options.wants == "text" else None


def _declared_names(cells: list[str], options: Options) -> set[str]:
    if options.columns.keys() <= set(cells):
        return set(options.columns)
    sent = set(map(fold, set(cells)))
    return {name for name in options.columns if fold_declared(name) in sent}


def _names_texts(cells: list[str], options: Options) -> bool:
    return not options.text_columns.union(map(fold, options.keep)).isdisjoint(map(fold, cells[:_HEAD_CELLS]))


def _find_header(head: list[Record], options: Options) -> tuple[Record, bool] | None:
    """Rows above a header are dropped as titles, so each must look like one. No row is lost to a guess."""
    if options.text_columns:  # any line may be a text, so none is a title
        return (head[0], False) if header_param(options) or _names_texts(head[0][1], options) else None
    if options.assumes_header and len(head) > 1 and not options.line_per_row:
        is_text = options.wants == "text" or (options.wants == "any" and not any(map(is_number, head[0][1])))
        if is_text and len(head[0][1]) == len(head[1][1]):
            return head[0], False
    width = max(len(cells) for _, cells in head)
    for place, (row, cells) in enumerate(head if width <= _WIDEST_HEADER else ()):
        below = head[place + 1] if place + 1 < len(head) else None
        names = _declared_names(cells, options)
        # Names that are numerals, as pandas' default ones are, could as well be data.
        if names and names >= options.required and not all(map(is_number, names)):
            return (row, cells), False
        numbers = [is_number(cell) for cell in set(cells) if not is_missing(cell)] if names or below else []
        if names and not any(numbers):
            return (row, cells), False
        if options.keep and len(cells) == width and set(map(fold, options.keep)) <= set(map(fold, cells)):
            return (row, cells), False
        if below and _is_title(cells, width, numbers, below[0] > row + 1, options):
            continue
        if below and _tops_numbers(cells, below[1], options):
            return (row, cells), not header_param(options)
        if below and not any(numbers) and _continues_header(cells, head[place + 1 :], options):
            if options.required and _declared_names(below[1], options) >= options.required:
                continue  # a row that groups the names below it
            return (row, cells), False
        break
    return (head[0], False) if header_param(options) else None


def _may_be_names(cells: list[str], below: list[str], options: Options) -> bool:
    """Whether a first row that the model could take is more likely a header that it does not know."""
    takes_any_text = (options.text_columns or options.wants == "text") and not options.columns
    if takes_any_text and all(map(_may_name_texts, filter(None, cells))):
        return True
    if options.text_columns:
        return False
    takes_text = options.wants == "text" or set(options.columns.values()) == {"str"}
    if not may_number_columns(cells, options):
        return takes_text and len(cells) == 1 and fold(cells[0]) in _TEXT_NAMES
    if takes_text:
        return not any(is_number(cell) and not is_missing(cell) for cell in below)
    if not set(cells) <= set(map(str, range(len(cells) + 1))):  # such as years
        return True
    # Whoever writes data spells its numbers alike, so whole numbers above fractions alone are none.
    return len(cells) > 2 and all("." in cell for cell in below if cell)


def _may_name_texts(cell: str) -> bool:
    if _TEXT_TITLE.fullmatch(cell.strip()):
        return True
    # A script without letter case may write a whole sentence with no space.
    return bool(_IDENTIFIER.fullmatch(cell.strip())) and cell.lower() != cell.upper()


def may_number_columns(cells: list[str], options: Options) -> bool:
    """Whether a row holds the names that pandas gives by default, or several declared names and no more."""
    return cells == list(map(str, range(len(cells)))) or (
        len(cells) > 1 and options.columns.keys() == set(cells)
    )


def _is_title(cells: list[str], width: int, numbers: list[bool], is_set_off: bool, options: Options) -> bool:
    if any(numbers):  # such as `Year,2024`, which only declared names below can excuse
        return len(cells) < width and bool(options.columns) and not all(numbers)
    if width == 1:
        return is_set_off and options.wants == "numbers"
    return len(cells) < width or not any(map(str.strip, cells[1:]))  # perhaps padded by a spreadsheet


def _tops_numbers(cells: list[str], below: list[str], options: Options) -> bool:
    has_index = len(cells) > 2 and not cells[0] and below[0] == "0" and declared_width(options) != len(cells)
    if has_index and cells[1:] == list(map(str, range(len(cells) - 1))):
        return True  # what pandas writes for a frame with no names
    if len(cells) < 2 or (options.columns and options.wants != "numbers") or options.wants == "text":
        return False
    # pandas leaves its index unnamed, and spreadsheets leave trailing separators.
    names = cells[0 if cells[0].strip() else 1 :]
    while not names[-1].strip():
        names.pop()
    are_amounts = all(map(_AMOUNT.fullmatch, names))  # `$1` or `5%` is bad data, not a name
    return not are_amounts and not any(map(is_number, set(names))) and any(map(is_number, below))
