"""How far a float may move by rounding alone."""

from decimal import Decimal

import numpy as np

FLOAT32_RTOL = 1e-6
FLOAT64_RTOL = 1e-14


def is_float32(number: float, is_printed: bool) -> bool:
    """Whether float32 holds it. In text, it may be a float32 that was printed with any number of digits."""
    with np.errstate(over="ignore", under="ignore"):
        nearest = np.float32(number)
    if (exact := float(nearest)) == number:
        return True
    if not is_printed:
        return False
    digits = len("".join(map(str, Decimal(repr(float(number))).as_tuple().digits)).rstrip("0"))
    return number in (float(f"{exact:.{digits}g}"), float(np.format_float_scientific(nearest)))
