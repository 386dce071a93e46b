"""Which CSV cells are numbers, and which numbers.

Many cells are judged at once by joining them with zero bytes, which a sheet never holds.
"""

import math
import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import chain, filterfalse

import numpy as np

from ...errors import Misfit, quote
from ...values.arrays import EXACT_INTEGERS, Array, to_column
from ...values.categories import unexpected

MISSING = ("", "na", "n/a", "#n/a", "#na", "<na>", "nan", "-nan", "null", "none", "\\n")
PANDAS_MISSING = frozenset(
    ("", "NA", "N/A", "n/a", "#N/A", "#N/A N/A", "#NA", "<NA>", "NULL", "null", "None")
) | {sign + word for sign in ("", "-") for word in ("NaN", "nan", "1.#IND", "1.#QNAN")}
"""The default markers of `read_csv`, which matches them exactly."""
_WORDS = {"true": True, "false": False} | dict.fromkeys(MISSING, math.nan)
_WORDS |= {sign + word: float(sign + word) for sign in ("", "+", "-") for word in ("inf", "infinity")}
_NUMERAL = re.compile(r"[+-]?(?:\d+(?:\.\d*)?|\.\d+)(?:e[+-]?\d+)?", re.ASCII)
_OTHER = {".": ",", ",": "."}
_SWAPPED_MARKS = str.maketrans(".,", ",.")
_LEAD = r"[+-]?[1-9]\d?\d?"
# By mark, a number in which it may be decimal or set thousands apart.
DOUBTFUL = {mark: re.compile(rf"{_LEAD}[{mark}]\d\d\d", re.ASCII) for mark in _OTHER}
# By decimal mark. A plain space counts only beside that mark, since it may separate two numbers.
_GROUPED = {
    mark: re.compile(
        rf"{_LEAD}(?:(?:[{other}'\u00a0\u202f]\d\d\d)+(?:[{mark}]\d*)?|(?: \d\d\d)+[{mark}]\d*)", re.ASCII
    )
    for mark, other in _OTHER.items()
}
# An IP address that could as well be a whole number with points between its thousands.
_ADDRESS = re.compile(r"(?:2[0-4]\d|25[0-5]|1\d\d|[1-9]\d?)(?:\.(?:2[0-4]\d|25[0-5]|1\d\d)){3}", re.ASCII)
_UNUSUAL_CELL = re.compile(
    r"\0(?![+-]?(?:\d{1,30}(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d\d?)?\0)(?=([^\0]*)\0)", re.ASCII
)
# A quoted cell that has a comma, and no letter but an exponent's.
_QUOTED_COMMA_NUMBER = re.compile(r'"(?<![^,\r\n ]")[^",A-DF-Za-df-z]*,[^"A-DF-Za-df-z]*"')
_ByMark = dict[str, str | None]
_SHORT_NUMERAL = 17  # 15 digits between two zero bytes, which a float64 holds exactly
_PLAIN_CHARACTERS = str.maketrans("", "", "0123456789+- \0")


def read_number(cell: str, decimal: str) -> int | float | None:
    """None if the cell is not a number. A missing value is NaN."""
    cell = cell.strip().lower().replace("\u2212", "-")
    if cell in _WORDS:
        return _WORDS[cell]
    if _GROUPED[decimal].fullmatch(cell):
        cell = re.sub(rf"[^\d{decimal}-]", "", cell)
    if decimal == ",":
        cell = "" if "." in cell else cell.replace(",", ".")
    if not _NUMERAL.fullmatch(cell):
        return None
    if cell.lstrip("+-").isdigit() and len(cell) < 400:
        return int(cell)
    return None if math.isinf(number := float(cell)) else number


def is_number(cell: str) -> bool:
    """With either decimal mark. Booleans and missing values count."""
    return read_number(cell, ".") is not None or ("," in cell and read_number(cell, ",") is not None)


def is_missing(cell: str) -> bool:
    return cell.strip().lower() in MISSING


def are_addresses(cells: Sequence[str]) -> bool:
    filled = map(str.strip, filterfalse(is_missing, cells))
    return all(map(_ADDRESS.fullmatch, chain([next(filled, "")], filled)))


def read_texts(cells: Sequence[str], missing: frozenset[str]) -> Array:
    if missing and not missing.isdisjoint(cells):
        return np.fromiter(map(dict.fromkeys(missing, np.nan).get, cells, cells), object, len(cells))
    return np.fromiter(cells, object, len(cells))


@lru_cache(maxsize=256)
def numbers_among(missing: frozenset[str]) -> list[float]:
    """The markers such as -999, which pandas also matches by value."""
    return [float(marker) for marker in missing if _NUMERAL.fullmatch(marker.strip().lower())]


def read_numbers(cells: Sequence[str], decimal: str, missing: frozenset[str] | None = None) -> Array:
    """A flat array. Raises a `Misfit` with the place of the first cell that is not a number."""
    joined, spelled = _join(cells), cells
    marks = _SWAPPED_MARKS if decimal == "," else {}
    if marks:
        joined = joined.translate(marks)
        spelled = joined.split("\0")[1:-1]
    if (array := _read_plain_numbers(spelled, joined)) is None:
        markers = {marker.strip().translate(marks) for marker in missing or ()}
        distinct = list(dict.fromkeys(spelled))
        numbers = {}
        for cell in _UNUSUAL_CELL.findall(_join(distinct)):
            is_marker = cell.strip() in markers
            numbers[cell] = number = math.nan if is_marker else read_number(cell, ".")
            if number is None or (number != number and missing is not None and not is_marker):
                index = spelled.index(cell)
                raise Misfit("csv.not_a_number", unexpected("a number", cells[index]), [index])
        for cell in distinct:
            if cell not in numbers:
                numbers[cell] = int(cell) if cell.lstrip("+-").isdigit() else float(cell)
        array = to_column(list(map(numbers.__getitem__, spelled)))
    if missing and (values := numbers_among(missing)) and (gaps := np.isin(array, values)).any():
        return np.where(gaps, np.nan, array)
    return array


def infer_column(cells: Sequence[str], decimal: str, missing: frozenset[str]) -> Array:
    """Numbers or booleans, as `read_csv` would find. Raises a `Misfit` where it would leave text."""
    numbers = read_numbers(cells, decimal, missing)
    if (
        numbers.dtype.kind in "if"
        and not ((numbers == 0) | (numbers == 1)).any()
        and (numbers == numbers).any()
    ):
        return numbers
    filled = set(cells) - missing
    words = {cell for cell in filled if cell.strip().lower() in ("true", "false")}
    if words == filled and words and all(cell == cell.strip() for cell in words):
        gaps = numbers != numbers
        return np.where(gaps, np.nan, (numbers == 1).astype(object)) if gaps.any() else numbers
    if not words and not (numbers == numbers).any():  # a padded marker is missing only among numbers
        words = {cell for cell in filled if cell.strip() and not _NUMERAL.fullmatch(cell.strip())}
    if words:
        index = next(index for index, cell in enumerate(cells) if cell in words)
        raise Misfit("csv.not_a_number", unexpected("a number", cells[index]), [index])
    return numbers


def _join(cells: Sequence[str]) -> str:
    return "\0" + "\0".join(cells) + "\0"


def _read_plain_numbers(cells: Sequence[str], joined: str) -> Array | None:
    """All at once, where Python's numerals and CSV's agree."""
    rest = joined.translate(_PLAIN_CHARACTERS)
    if rest.strip(".eE"):
        return None
    try:
        array: Array = np.fromiter(
            map(float if rest else int, cells), np.float64 if rest else np.int64, len(cells)
        )
    except (ValueError, OverflowError):
        return None
    may_be_large = len(joined) > _SHORT_NUMERAL or rest.strip(".")
    if rest and may_be_large and (abs(array) >= EXACT_INTEGERS).any():
        return None  # an integer may have been rounded
    if (
        rest
        and "-" in joined
        and np.count_nonzero(array) < len(array)
        and np.signbit(array[array == 0]).any()
    ):
        return None  # -0 is the integer 0
    return array


def may_have_decimal_comma(text: str, delimiter: str) -> bool:
    """A quick test of a whole body. If it fails, `find_decimal` would find a point."""
    if delimiter == ",":
        return '"' in text and bool(_QUOTED_COMMA_NUMBER.search(text))
    return delimiter == ";" or "," in text


def find_decimal(cells: Sequence[str], delimiter: str) -> str:
    """The decimal mark that the cells prove. Raises a `Misfit` with a cell that leaves it in doubt."""
    with_comma, doubtful, grouped, plain = _find_marks(cells)
    if not with_comma:  # then 1.100.200 is more likely a version than a million
        grouped = dict.fromkeys(_OTHER)
    proof = {mark: grouped[mark] or plain[mark] for mark in _OTHER}
    # People use semicolons because they write decimal commas.
    decimal = "," if proof[","] else "." if proof["."] or delimiter != ";" else ","
    other = _OTHER[decimal]
    if odd := proof[other] or (None if grouped[decimal] else doubtful[other]):
        remedy = "add decimal=point or decimal=comma to Content-Type"
        raise Misfit("csv.ambiguous", f"cannot tell the decimal mark of {quote(odd)}: {remedy}", [odd])
    return decimal if with_comma else "."


def decimal_evidence(cells: Sequence[str]) -> list[str]:
    """A few cells that `find_decimal` judges as it would all of them, for a file that is read in parts."""
    with_comma, *by_mark = _find_marks(cells)
    found = [with_comma, *(cell for kind in by_mark for cell in kind.values())]
    return sorted(set(filter(None, found)), key=cells.index)


def _find_marks(cells: Sequence[str]) -> tuple[str | None, _ByMark, _ByMark, _ByMark]:
    """The first number with a comma and, by decimal mark, the first like 1.234, 1,234.5 and 1.5."""
    joined = _join(cells)
    distinct = dict.fromkeys(cells if "," in joined else ())
    with_comma = next((cell for cell in distinct if "," in cell and is_number(cell)), None)

    def find(pattern: str, needs: str) -> str | None:
        match = re.search(rf"\0({pattern})(?=\0)", joined, re.ASCII) if needs in joined else None
        return match[1] if match else None

    doubtful, grouped, plain = {}, {}, {}
    for mark, other in _OTHER.items():
        either, group = DOUBTFUL[mark].pattern, rf"(?:[{other}]\d\d\d)"
        doubtful[mark] = find(either, mark)
        grouped[mark] = find(
            rf"(?!{_ADDRESS.pattern}\0){_LEAD}{group}(?:{group}*[{mark}]\d*|{group}+)", other
        )
        plain[mark] = find(rf"(?!{either}\0)[+-]?[\d '\u00a0\u202f]*[{mark}]\d+(?:[eE][+-]?\d+)?", mark)
    return with_comma, doubtful, grouped, plain
