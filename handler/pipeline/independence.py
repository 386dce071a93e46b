"""Testing that a model of tables answers a row alike, whichever rows come with it."""

import math
from collections.abc import Callable, Hashable

from ...serializers.values import Json, Table, Value
from ...serializers.values.arrays import is_missing
from ...serializers.values.joining import bounds_of, cut
from ..common.errors import log

_FIRST_REQUESTS = 32
_BATCHES_PER_TRIAL = 32


class Independence:
    """Compares merged answers with lone ones, for every request at first and then for a sample."""

    def __init__(self) -> None:
        self.is_refuted = False
        self._agreed = self._batches = 0

    @property
    def is_shown(self) -> bool:
        return self._agreed >= _FIRST_REQUESTS

    def holds(self, values: list[Value], run: Callable[[list[Value]], Value]) -> bool:
        """`run` gives the model's answer to some of `values` together. What it raises is passed on."""
        # Identical requests prove nothing: they agree even if the model takes the mean of its batch.
        tries_all = not self.is_shown and len(set(map(_content, values))) > 1
        if tries_all or self._batches % _BATCHES_PER_TRIAL == 0:
            trials = list(zip(values, cut(run(values), bounds_of(values)), strict=True))
            for value, share in trials if tries_all else trials[-1:]:
                if not _agree(run([value]).json(), share.json()):
                    log.warning(
                        "mimeserve: a row's answer changed with its batch, so merge_batches is now off"
                    )
                    self.is_refuted = True
                    return False
            self._agreed += tries_all * len(values)
        self._batches += 1
        return True


def _content(value: Value) -> Hashable:
    if isinstance(value, Table):
        return tuple(map(_content, value.parts))
    cells = value.read_array()
    return repr(cells.tolist()) if cells.dtype.kind == "O" else cells.tobytes()


def _agree(alone: Json, merged: Json) -> bool:
    if isinstance(alone, dict) and isinstance(merged, dict):
        return alone.keys() == merged.keys() and all(_agree(alone[key], merged[key]) for key in alone)
    if isinstance(alone, (list, tuple)) and isinstance(merged, (list, tuple)):
        return len(alone) == len(merged) and all(map(_agree, alone, merged))
    if is_missing(alone) or is_missing(merged):
        return is_missing(alone) and is_missing(merged)
    if isinstance(alone, float) and isinstance(merged, float):  # sums are taken in another order
        return math.isclose(alone, merged, rel_tol=1e-4, abs_tol=1e-5)
    return type(alone) is type(merged) and bool(alone == merged)
