"""What a step is."""

from collections.abc import Callable

from .blocks import Block

Step = Callable[[Block], Block]
"""It raises `Declined` for rows that scikit-learn would refuse, and never writes to its input."""


class NotCovered(Exception):
    """There is no plan for this pipeline. The message says why."""
