"""Which CSV cells are numbers, and which numbers."""

import math
import re
from collections.abc import Iterable, Sequence

import numpy as np

from .arrays import EXACT_INTEGERS, Array, to_column
from .errors import Misfit, quote

_MISSING = ("", "na", "n/a", "#n/a", "#na", "<na>", "nan", "-nan", "null", "none", "\\n")
_WORDS = {"true": True, "false": False} | dict.fromkeys(_MISSING, math.nan)
_WORDS |= {sign + word: float(sign + word) for sign in ("", "+", "-") for word in ("inf", "infinity")}
_NUMERAL = re.compile(r"[+-]?(?:\d+(?:\.\d*)?|\.\d+)(?:e[+-]?\d+)?", re.ASCII)
# By decimal mark: thousands may be set off by the other mark, an apostrophe or a no-break space.
_GROUPED = {
    mark: re.compile(rf"[+-]?[1-9]\d?\d?(?:[{other}'\u00a0\u202f]\d\d\d)+(?:[{mark}]\d*)?", re.ASCII)
    for mark, other in (".,", ",.")
}
_PLAIN_CHARACTERS = str.maketrans("", "", "0123456789+- ")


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
    return cell.strip().lower() in _MISSING


def read_numbers(cells: Sequence[str], decimal: str) -> Array:
    """A flat array. Raises a `Misfit` with the place of the first cell that is not a number."""
    if decimal == "." and (array := _read_plain_numbers(cells)) is not None:
        return array
    numbers = {}
    for cell in dict.fromkeys(cells):
        numbers[cell] = read_number(cell, decimal)
        if numbers[cell] is None:
            raise Misfit("csv.not_a_number", f"expected a number, found {quote(cell)}", [cells.index(cell)])
    return to_column(list(map(numbers.__getitem__, cells)))


def _read_plain_numbers(cells: Sequence[str]) -> Array | None:
    """All at once, where Python's numerals and CSV's agree."""
    rest = "".join(cells).translate(_PLAIN_CHARACTERS)
    if rest.strip(".eE"):
        return None
    try:
        array: Array = np.fromiter(
            map(float if rest else int, cells), np.float64 if rest else np.int64, len(cells)
        )
    except (ValueError, OverflowError):
        return None
    if rest and ((abs(array) >= EXACT_INTEGERS).any() or (np.signbit(array) & (array == 0)).any()):
        return None  # an integer may have been rounded, or have been -0
    return array


def find_decimal(cells: Iterable[str], delimiter: str) -> str:
    """The decimal mark that the cells prove. Raises a `Misfit` with a cell that leaves it in doubt."""
    proof: dict[str, str] = {}
    doubtful: dict[str, str] = {}
    has_thousands = False
    for cell in dict.fromkeys(cells):
        if "," in cell or "." in cell:
            marks = [mark for mark in ".," if read_number(cell, mark) is not None]
            if len(marks) == 2:
                doubtful.setdefault("," if "," in cell else ".", cell)
            elif marks:
                proof.setdefault(marks[0], cell)
                has_thousands |= ("," if marks == ["."] else ".") in cell
    # People use semicolons because they write decimal commas.
    usual = "," if delimiter == ";" and "," in doubtful else "."
    decimal = next(iter(proof), usual)
    other = "," if decimal == "." else "."
    odd = proof.get(other) or (None if has_thousands else doubtful.get(other))
    if odd is not None:
        remedy = "add decimal=point or decimal=comma to Content-Type"
        raise Misfit("csv.ambiguous", f"cannot tell the decimal mark of {quote(odd)}: {remedy}", [odd])
    return decimal
