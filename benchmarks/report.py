"""What a run finds: Markdown, printed as it grows, and the targets that were missed."""


class Report:
    def __init__(self, quick: bool) -> None:
        self.quick = quick
        self.missed: list[str] = []
        self.lines: list[str] = []  # of the section under way
        # Milliseconds for JSON over HTTP, by rows and contestant. The plot is drawn from them.
        self.latencies: dict[int, dict[str, float]] = {}
        self.peers: tuple[str, ...] = ()  # those of the section that have an environment of their own

    def rounds(self, full: int) -> int:
        return max(1, full // 20) if self.quick else full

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
    if isinstance(cell, float):
        return f"{cell:,.0f}" if abs(cell) >= 100 else f"{cell:#.3g}"
    return f"{cell:,}" if isinstance(cell, int) else str(cell)
