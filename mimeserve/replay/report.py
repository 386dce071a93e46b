"""What a replay has found, in memory that does not grow with the number of requests."""

import json
from collections import Counter, defaultdict
from dataclasses import asdict, dataclass, field
from itertools import accumulate

from .comparison import FLOAT32_RTOL, FLOAT64_RTOL, Difference

_MOST_NAMED = 20
_MEANINGS = {
    "whole number": "within the tolerance, but a change if these are ids or labels",
    "dtype": "equal values, but a change to a client that relies on their type",
}


@dataclass
class Group:
    """The requests that have something in common."""

    count: int = 0
    sources: list[str] = field(default_factory=list)

    def add(self, source: str) -> None:
        self.count += 1
        if self.count <= _MOST_NAMED:
            self.sources.append(source)


class Latencies(Counter[float]):
    """How often each time was seen, in milliseconds to two digits."""

    def add(self, seconds: float | None) -> None:
        if seconds is not None:
            self[float(f"{seconds * 1000:.2g}")] += 1

    def summary(self) -> dict[str, float] | None:
        times = sorted(self)
        ranks = list(zip(times, accumulate(map(self.__getitem__, times)), strict=True))
        return {
            name: next(time for time, rank in ranks if rank >= share * self.total())
            for name, share in (("median", 0.5), ("p99", 0.99))
            if ranks
        } or None


@dataclass
class Report:
    old: str
    new: str
    rtol: float | None
    atol: float
    allows_skipped: bool
    allows_ambiguous: bool = False
    lacks_statuses: bool = False
    """Whether some of the old replies were captured by SageMaker."""
    same: int = 0
    ambiguous: int = 0
    different: int = 0
    absolute_error: float = 0
    relative_error: float = 0
    stopped: str | None = None
    """Why the rest was not sent."""
    differences: dict[str, tuple[Group, Difference]] = field(default_factory=dict)
    ambiguities: dict[str, tuple[Group, Difference]] = field(default_factory=dict)
    skipped: dict[str, Group] = field(default_factory=lambda: defaultdict(Group))
    notes: dict[str, Group] = field(default_factory=lambda: defaultdict(Group))
    old_times: Latencies = field(default_factory=Latencies)
    new_times: Latencies = field(default_factory=Latencies)

    @property
    def failure(self) -> str | None:
        if self.stopped:
            return f"stopped at {self.stopped}"
        compared = self.same + self.ambiguous + self.different
        if self.different:
            return f"{self.different:,} of {compared:,} replies differ"
        if self.ambiguous and not self.allows_ambiguous:
            return f"{self.ambiguous:,} of {compared:,} replies may differ. --allow-ambiguous accepts them"
        if not compared:
            return "no usable record, so nothing was compared"
        if self.skipped and not self.allows_skipped:
            return "no reply differs, but not everything was compared. --allow-skipped accepts that"
        return None

    @property
    def counts(self) -> str:
        skipped = sum(group.count for group in self.skipped.values())
        ambiguous = f"{self.ambiguous:,} ambiguous, " if self.ambiguous else ""
        return f"{self.same:,} same, {ambiguous}{self.different:,} different, {skipped:,} skipped"

    def as_json(self) -> str:
        summary = {
            "passed": self.failure is None,
            "failure": self.failure,
            **{name: getattr(self, name) for name in ("old", "new", "atol", "same", "different")},
            "rtol": FLOAT32_RTOL if self.rtol is None else self.rtol,
            "rtol_float64": FLOAT64_RTOL if self.rtol is None else self.rtol,
            "ambiguous": self.ambiguous,
            "differences": _by_kind(self.differences),
            "ambiguities": _by_kind(self.ambiguities),
            "skipped": self.skipped,
            "notes": self.notes,
            "largest_error": {"absolute": self.absolute_error, "relative": self.relative_error},
            "latency_ms": {"old": self.old_times.summary(), "new": self.new_times.summary()},
        }
        return json.dumps(summary, indent=2, default=asdict) + "\n"

    def as_text(self) -> str:
        lines = [f"{self.new} against {self.old}: {self.counts}"]
        for kind, (group, first) in (self.differences | self.ambiguities).items():
            title = f"Ambiguous, {kind}" if kind in self.ambiguities else kind
            where = ", ".join(filter(None, [group.sources[0], first.place]))
            lines += ["", f"{title}: {group.count:,}, first at {where}"]
            lines += [f"  old: {first.old}", f"  new: {first.new}"]
            lines += [f"  {_MEANINGS[kind]}"] if kind in self.ambiguities else []
        for title, groups, most in (("Skipped", self.skipped, _MOST_NAMED), ("Note", self.notes, 3)):
            for reason, group in groups.items():
                lines += ["", f"{title}, {reason}: {group.count:,}"]
                lines += [f"  {source}" for source in group.sources[:most]]
                lines += [f"  and {group.count - most:,} more"] * (group.count > most)
        errors = f"{self.absolute_error:.3g} absolute, {self.relative_error:.3g} relative"
        rtol = (
            f"{FLOAT32_RTOL:g} for float32, else {FLOAT64_RTOL:g}" if self.rtol is None else f"{self.rtol:g}"
        )
        lines += ["", f"Largest error: {errors} (--atol {self.atol:g}, --rtol {rtol})"]
        for side, times in (("old", self.old_times.summary()), ("new", self.new_times.summary())):
            shown = "median {median:g} ms, p99 {p99:g} ms".format(**times) if times else "not known"
            lines.append(f"Latency, {side}: {shown}")
        if self.lacks_statuses:
            lines.append(
                "A capture has no status, latency or Accept: each recorded reply counts as a success."
            )
        return "\n".join([*lines, f"FAILED: {self.failure}" if self.failure else "PASSED", ""])


def _by_kind(found: dict[str, tuple[Group, Difference]]) -> dict[str, object]:
    return {
        kind: asdict(group) | {"place": first.place, "old": first.old, "new": first.new}
        for kind, (group, first) in found.items()
    }
