"""Contestants take turns, so that the machine's noise falls on all of them alike."""

import random
import statistics
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple


class Contestant(NamedTuple):
    call: Callable[[], Any]
    check: Callable[[Any], object]
    """Given each call's result, once the clock has stopped. Raises if it is wrong."""
    repeats: int = 1
    """How many times one call does what is measured."""


class Results(NamedTuple):
    costs: dict[str, list[float]]
    """What each contestant took in each round."""

    def median(self, name: str) -> float:
        return statistics.median(self.costs[name])

    def ratio(self, name: str, other: str) -> float:
        """Taken round by round, so that a slow spell of the machine cancels."""
        return statistics.median(a / b for a, b in zip(self.costs[name], self.costs[other], strict=True))


class Middle(float):
    """The median of a figure over separate runs, which keeps each run's value."""

    values: list[float]

    def __new__(cls, values: list[float]) -> "Middle":
        middle = super().__new__(cls, statistics.median(values))
        middle.values = values
        return middle


class Runs(NamedTuple):
    """The same contest in separate runs. Figures are taken within a run, where conditions are shared."""

    results: list[Results]

    def median(self, name: str) -> float:
        return statistics.median(each.median(name) for each in self.results)

    def medians(self) -> dict[str, float]:
        return {name: self.median(name) for name in self.results[0].costs}

    def ratio(self, name: str, other: str) -> Middle:
        return Middle([each.ratio(name, other) for each in self.results])


def take_turns(contestants: Mapping[str, Contestant], rounds: int) -> Results:
    """Seconds, after a tenth as many rounds again to warm up."""

    def seconds(name: str) -> float:
        call, check, repeats = contestants[name]
        start = time.perf_counter()
        result = call()
        elapsed = time.perf_counter() - start
        check(result)
        return elapsed / repeats

    return play(seconds, contestants, rounds, warm_up=1 + rounds // 10)


def play(measure: Callable[[str], float], names: Iterable[str], rounds: int, warm_up: int = 0) -> Results:
    """Measure each contestant's cost once in each round."""
    names, shuffler = list(names), random.Random(0)

    def one_round() -> dict[str, float]:
        # The order changes, since whoever follows a slow contestant finds the caches cold.
        return {name: measure(name) for name in shuffler.sample(names, len(names))}

    played = [one_round() for _ in range(warm_up + rounds)][warm_up:]
    return Results({name: [costs[name] for costs in played] for name in names})
