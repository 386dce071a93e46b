"""Sends each request, one at a time, and records the outcome in the report."""

import sys
import time
from collections.abc import Mapping
from pathlib import Path

from .comparison import Comparison, is_success
from .records import Answer, Skip, read
from .report import Group, Report
from .senders import NoReplyError, Sender

_PROGRESS_SECONDS = 5


def replay(capture: Path, new: Sender, old: Sender | None, given: Mapping[str, str], report: Report) -> None:
    """Without `old`, the captured replies are expected. The `given` headers replace the recorded ones."""
    replaced, shown = set(map(str.lower, given)), time.monotonic()
    for record in read(capture, takes_files=old is not None):
        if time.monotonic() - shown > _PROGRESS_SECONDS:
            print(f"So far: {report.counts}", file=sys.stderr, flush=True)
            shown = time.monotonic()
        if isinstance(record, Skip):
            report.skipped[record.reason].add(record.source)
            continue
        kept = {name: value for name, value in record.headers.items() if name.lower() not in replaced}
        headers = {name: value for name, value in {**kept, **given}.items() if value}
        try:
            if before := old(record.body, headers) if old else record.recorded:
                _record_outcome(report, record.source, before, new(record.body, headers))
            else:
                reason = "no reply was captured, so the request needs --against"
                report.skipped[reason].add(record.source)
        except NoReplyError as error:
            report.stopped = f"{record.source}: {error}"
            return


def _record_outcome(report: Report, source: str, old: Answer, new: Answer) -> None:
    report.lacks_statuses |= old.status is None
    report.old_times.add(old.seconds)
    report.new_times.add(new.seconds)
    if old.status == new.status and not is_success(new):
        if old.seconds is None:  # a captured request that a client got wrong is still refused
            report.same += 1
            return
        # This says nothing about the model: a wrong URL or Content-Type fails alike on both sides.
        report.skipped[f"both answered {new.status}"].add(source)
        return
    comparison = Comparison(report.rtol, report.atol)
    firsts = {each.kind: each for each in reversed(list(comparison.compare_answers(old, new)))}
    found = report.differences if firsts else report.ambiguities
    for kind, first in (firsts or comparison.ambiguities).items():
        found.setdefault(kind, (Group(), first))[0].add(source)
    if firsts:
        report.different += 1
    elif comparison.ambiguities:
        report.ambiguous += 1
    else:
        report.same += 1
    report.absolute_error = max(report.absolute_error, comparison.absolute_error)
    report.relative_error = max(report.relative_error, comparison.relative_error)
    if comparison.note:
        report.notes[comparison.note].add(source)
