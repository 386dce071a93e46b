"""What a run finds: Markdown, printed as it grows, and the targets that were missed."""

import sys
import time
from collections.abc import Callable
from typing import TypeVar

from benchmarks.timing import Middle, Results, Runs

Case = TypeVar("Case")


class Report:
    def __init__(self, quick: bool, runs: int = 1) -> None:
        self.quick, self.runs = quick, runs
        self.missed: list[str] = []
        self.lines: list[str] = []  # of the section under way
        # Milliseconds for JSON over HTTP, by rows and contestant. The plot is drawn from them.
        self.latencies: dict[int, dict[str, float]] = {}
        self.peers: tuple[str, ...] = ()  # those of the section that have an environment of their own

    def rounds(self, full: int) -> int:
        return max(1, full // 20) if self.quick else full

    def repeat(self, measure: Callable[[], dict[Case, Results]]) -> dict[Case, Runs]:
        """Call `measure` once for each run. It starts its own servers, so that runs share no state."""
        found = []
        for run in range(1, self.runs + 1):
            start = time.monotonic()
            found.append(measure())
            print(f"(run {run} took {time.monotonic() - start:.0f} s; median ms)", file=sys.stderr)
            for case, results in found[-1].items():  # shows whose time moves when a ratio does
                times = (f"{name} {_show(results.median(name) * 1e3)}" for name in results.costs)
                print(f"  {case}: {'; '.join(times)}", file=sys.stderr)
        if self.runs > 1:
            self.say("", f"Each figure is the median of {self.runs} runs. A ratio's range is in brackets.")
        return {case: Runs([each[case] for each in found]) for case in found[0]}

    def begin(self, title: str) -> None:
        self.lines, self.latencies, self.peers = [], {}, ()
        self.say(f"## {title}")

    def say(self, *lines: str) -> None:
        self.lines += lines
        print(*lines, sep="\n", flush=True)

    def table(self, caption: str, *columns: str) -> None:
        self.say("", caption, "")
        self.row(*columns)
        self.say("|---" * len(columns) + "|")

    def row(self, *cells: object) -> None:
        self.say("| " + " | ".join(map(_show, cells)) + " |")

    def at_least(self, what: str, found: float, target: float | None) -> str:
        """The cell that judges `found`. It is empty if there is no target."""
        return "" if target is None else self._judge(what, found, f"at least {target:g}", found >= target)

    def at_most(self, what: str, found: float, target: float | None) -> str:
        return "" if target is None else self._judge(what, found, f"at most {target:g}", found <= target)

    def under(self, what: str, found: float, target: float | None) -> str:
        return "" if target is None else self._judge(what, found, f"under {target:g}", found < target)

    def _judge(self, what: str, found: float, target: str, met: bool) -> str:
        if not met:
            self.missed.append(f"{what}: {found:.4g}, and should be {target}")
        return f"{target}: {'met' if met else '**MISSED**'}"


def _show(cell: object) -> str:
    if isinstance(cell, Middle) and len(cell.values) > 1:
        return f"{_show(float(cell))} ({_show(min(cell.values))} to {_show(max(cell.values))})"
    if isinstance(cell, float):
        return f"{cell:,.0f}" if abs(cell) >= 100 else f"{cell:#.3g}"
    return f"{cell:,}" if isinstance(cell, int) else str(cell)
