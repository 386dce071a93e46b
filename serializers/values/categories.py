"""Matching cells with the categories that a model knows."""

from collections import Counter
from collections.abc import Collection, Iterable

from ..errors import Misfit, quote
from .arrays import Array, Path

EXCEL_ERRORS = frozenset(
    ("#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!", "#ERROR!")
)


def unexpected(expected: str, cell: str) -> str:
    """The problem with a cell, which says so if it is what a spreadsheet's failed formula leaves."""
    problem = f"expected {expected}, found {quote(cell := cell.strip())}"
    cause = ", which is Excel's error for a formula that failed: mend the formula, or empty the cell"
    return problem + cause if cell in EXCEL_ERRORS else problem


def padded_spellings(cells: Iterable[object], categories: Collection[object]) -> dict[object, object]:
    """For each unknown text, the one category that differs from it only by the spaces around them.

    A text of spaces alone stands for an empty one.
    """
    unknown = [cell for cell in set(cells).difference(categories) if isinstance(cell, str)]
    if not unknown:
        return {}
    bare = {each: _bare(each) for each in categories if isinstance(each, str)}
    counts = Counter(bare.values())
    own = {"": ""} | {text: each for each, text in bare.items() if counts[text] == 1}
    return {cell: own[text] for cell in unknown if cell and (text := cell.strip(" \t")) in own}


def _bare(category: str) -> str:
    text = category.strip(" \t")
    # pandas keeps the quotes of a cell that starts with a space.
    return text[1:-1] if category.startswith(' "') and text.endswith('"') else text


def refuse_excel_errors(cells: Array, categories: Collection[object], column: Path) -> None:
    items = cells.tolist()
    unknown = (cell for cell in set(items).difference(categories) if isinstance(cell, str))
    if errors := [cell for cell in unknown if cell.strip() in EXCEL_ERRORS]:
        row = min(map(items.index, errors))
        raise Misfit("model.refused", unexpected("a category", items[row]), (row, *column))
