"""Contestants take turns, so that the machine's noise falls on all of them alike."""

import random
import statistics
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple


class Contestant(NamedTuple):
    call: Callable[[], Any]
    check: Callable[[Any], object]
    """Given each call's result, once the clock has stopped. Raises if it is wrong."""


def take_turns(
    contestants: Mapping[str, Contestant],
    rounds: int,
    summary: Callable[[list[float]], float] = statistics.median,
) -> dict[str, float]:
    """Seconds per call, after a tenth as many rounds again to warm up."""
    times: dict[str, list[float]] = {name: [] for name in contestants}
    # The order changes, since whoever follows a slow contestant finds the caches cold.
    order, shuffle = list(contestants), random.Random(0).shuffle
    for _ in range(1 + rounds // 10 + rounds):
        shuffle(order)
        for name in order:
            call, check = contestants[name]
            start = time.perf_counter()
            result = call()
            times[name].append(time.perf_counter() - start)
            check(result)
            del result  # or the next contestant would pay for freeing it
    return {name: summary(each[-rounds:]) for name, each in times.items()}
