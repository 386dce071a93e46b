"""A number that a reply repeats in the spelling of its request."""

import decimal
from contextlib import suppress
from typing import Any

from ..errors import CannotHold, quote


class Numeral:
    """A number as its original text. It is no `float` or dataclass, so no writer can round it unasked."""

    def __init__(self, text: str) -> None:
        self.text = text
        """As JSON spells it."""

    def __str__(self) -> str:
        return self.text

    def to_number(self) -> int | float:
        """For a binary format. Raises `CannotHold` if a float64 would change one of its digits."""
        if self.text == "-0":
            return 0
        number = float(self.text)
        with suppress(decimal.InvalidOperation):  # an exponent of many digits
            sent = decimal.Decimal(self.text)
            # Accept the float's shortest spelling, or what printf would print with as many digits.
            printed = f"{number:.{len(sent.as_tuple().digits) - 1}e}"
            if sent in (decimal.Decimal(repr(number)), decimal.Decimal(printed)):
                return number
        raise CannotHold(f"it holds a float64, which would change the kept number {quote(self.text)}")


def as_numbers(cells: list[Any]) -> list[Any]:
    return [cell.to_number() if type(cell) is Numeral else cell for cell in cells]
