"""One run, from the input's files to an output that appears whole or not at all."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path

from ..archives.outputs import Advance, find_same, model_paths, progress_bar, writing_whole
from ..archives.sources import open_model
from ..serializers.formats.catalog import encode
from ..serializers.media import MediaType
from .columns import Survey
from .files import BatchError, Source, find_sources, format_of, reading
from .replies import accept_header, joining, split_reply
from .scorer import Reject, Scorer, Task
from .splitting import Splitter, splitter
from .workers import Workers


@dataclass
class Job:
    model: Path
    input: Path
    output: Path
    rejects: Path | None
    content_type: str | None
    accept: str | None
    settings: dict[str, str]
    """Settings that override the model's own."""
    workers: int
    threads: int | None
    chunk_rows: int

    def run(self, shows_progress: bool) -> tuple[int, int]:
        """How many rows were scored, and how many rejected."""
        media = format_of(str(self.output), self.accept, ". Name its format with --accept")
        if media.params.get("charset", "utf-8").lower() != "utf-8":
            raise BatchError("the output is always UTF-8: leave the charset out of --accept")
        targets = self._targets()
        sources = find_sources(self.input, self.content_type, targets)
        with ExitStack() as stack:
            # Both files are complete before either appears, and the output appears last.
            output, *rejects = (stack.enter_context(writing_whole(path)) for path in targets)
            write = stack.enter_context(joining(output, media.name))
            reject = stack.enter_context(_rejecting(rejects[0], str(self.rejects))) if rejects else None
            folder = stack.enter_context(open_model(self.model))
            load = partial(Scorer, folder, self.settings, media, bool(rejects))
            workers = Workers(self.workers, self.threads, load)
            stack.callback(workers.kill)
            needs = workers.start()
            splitters = [(source, splitter(source, needs.options)) for source in sources]
            tasks, size = partial(self._tasks, splitters), sum(each.size for each in sources)

            settled = Survey()
            with progress_bar("Reading", size, shows_progress and needs.has_open_types) as advance:
                sample = islice(tasks(Survey(), advance), None if needs.has_open_types else 1)
                for found in workers.map(Scorer.survey, sample):
                    settled.add(found)
            if settled.orders and not needs.has_open_types:  # any row may tell the day from the month
                with progress_bar("Reading", size, shows_progress) as advance:
                    for found in workers.map(Scorer.survey, tasks(Survey(), advance)):
                        settled.add(Survey(orders=found.orders))

            scored, rejected, first = 0, 0, list[Reject]()
            with progress_bar("Scoring", size, shows_progress) as advance:
                for outcome in workers.map(Scorer.score, tasks(settled, advance)):
                    for reply in outcome.replies:
                        write(reply)
                    if reject and outcome.rejects:
                        reject(outcome.rejects)
                    scored, rejected = scored + outcome.scored, rejected + len(outcome.rejects)
                    first = first or outcome.rejects[:1]
            if first and not scored:
                file, line, _, message, _ = first[0]
                raise BatchError(f"{file}, line {line}: {message}\nNo row could be scored")
            workers.finish()
        return scored, rejected

    def _targets(self) -> list[Path]:
        """The output and the rejects, with their links followed."""
        output, *rejects = (Path(os.path.realpath(path)) for path in (self.output, self.rejects) if path)
        if output in rejects or find_same(output, rejects):
            raise BatchError(f"{self.output} cannot hold the rejects too: choose another name")
        for target in (output, *rejects):
            if same := find_same(target, model_paths(self.model)):
                raise BatchError(f"{same} is in the model, and would be overwritten: choose another name")
        return [output, *rejects]

    def _tasks(
        self, splitters: list[tuple[Source, Splitter]], settled: Survey, advance: Advance
    ) -> Iterator[Task]:
        for source, split in splitters:
            before = 0
            with reading(source):
                for index, (batch, position) in enumerate(split(self.chunk_rows)):
                    yield Task(batch, settled, is_first=index == 0)
                    advance(position - before)
                    before = position
            advance(source.size - before)


@contextmanager
def _rejecting(path: Path, name: str) -> Iterator[Callable[[list[Reject]], None]]:
    # Escaping what looks like a formula would change the rows.
    media = MediaType(format_of(name, None).name, {"formulas": "keep"})

    def add(rejects: list[Reject]) -> None:
        body, _ = encode([each._asdict() for each in rejects], accept_header(media, for_hook=False))
        write(split_reply(body, media, len(rejects), by_hook=False))

    with joining(path, media.name) as write:
        yield add
