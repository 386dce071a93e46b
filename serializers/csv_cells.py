"""What one CSV cell means."""

import math

_WORDS = {"true": True, "false": False, "": None, "null": None}


def read_number(cell: str) -> int | float | bool | None:
    """Raises ValueError for anything else."""
    cell = cell.strip().lower()
    if cell in _WORDS:
        return _WORDS[cell]
    if "_" in cell or not cell.isascii():  # Python's own numerals allow more than CSV's
        raise ValueError(cell)
    if cell.lstrip("+-").isdigit():
        return int(cell)
    number = float(cell)
    if math.isinf(number) and "inf" not in cell:
        raise ValueError(cell)
    return number
