"""Testing that a model of tables answers a row alike, whichever rows come with it."""

import math
from collections.abc import Callable

from ...serializers.values import Json, Value
from ...serializers.values.arrays import is_missing
from ..errors import log
from .joining import bounds_of, cut

_FIRST_REQUESTS = 32
_BATCHES_PER_TRIAL = 32


class Independence:
    """The first requests also run alone, and later one now and then. One difference ends merging."""

    def __init__(self) -> None:
        self.is_refuted = False
        self._agreed = self._batches = 0

    @property
    def is_shown(self) -> bool:
        return self._agreed >= _FIRST_REQUESTS

    def holds(self, values: list[Value], run: Callable[[list[Value]], Value]) -> bool:
        """`run` gives the model's answer to some of `values` together. What it raises is passed on."""
        # Equal rows would agree even where a step takes their mean.
        is_full = not self.is_shown and len(set(map(_first_row, values))) > 1
        if is_full or self._batches % _BATCHES_PER_TRIAL == 0:
            trials = list(zip(values, cut(run(values), bounds_of(values)), strict=True))
            for value, share in trials if is_full else trials[-1:]:
                if not _agree(run([value]).json(), share.json()):
                    log.warning(
                        "mimeserve: a row's answer changed with its batch, so merge_batches is now off"
                    )
                    self.is_refuted = True
                    return False
            self._agreed += is_full * len(values)
        self._batches += 1
        return True


def _first_row(value: Value) -> str:
    return repr(cut(value, (0, 1, value.shape[0]))[0].json())


def _agree(alone: Json, merged: Json) -> bool:
    if isinstance(alone, dict) and isinstance(merged, dict):
        return alone.keys() == merged.keys() and all(_agree(alone[key], merged[key]) for key in alone)
    if isinstance(alone, (list, tuple)) and isinstance(merged, (list, tuple)):
        return len(alone) == len(merged) and all(map(_agree, alone, merged))
    if is_missing(alone) or is_missing(merged):
        return is_missing(alone) and is_missing(merged)
    if isinstance(alone, float) and isinstance(merged, float):  # sums are taken in another order
        return math.isclose(alone, merged, rel_tol=1e-4, abs_tol=1e-5)
    return bool(alone == merged)
