"""What a worker does with a batch: sends it to the model, and finds the rows that are refused."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple

from ..handler.common.messages import Response
from ..handler.hosts.local import LocalModel
from ..handler.service import Overrides
from ..serializers.base import Options
from ..serializers.errors import RequestError
from ..serializers.formats.csv.totals import totals_error
from ..serializers.media import MediaType, parse_media_type
from .batches import RowBatch, TextBatch
from .columns import Settler, Survey, has_open_types
from .files import LINES, BatchError, in_flags
from .replies import Reply, accept_header, split_reply

MOST_REFUSED_FIRST = 1000
"""If a file starts with this many bad rows, the fault is the file's and the job stops."""
# These limits protect a server from its clients. Here they would only refuse our own batches.
_LIFTED_LIMITS = ("BODY_BYTES", "DECOMPRESSED_BYTES", "ELEMENTS", "REPLY_BYTES")
OFFLINE = {"SAGEMAKER_BATCH": "false"} | {f"MIMESERVE_MAX_{name}": str(2**40) for name in _LIFTED_LIMITS}
_PLACE_IN_REQUEST = re.compile(r"(?:\w+/[\w.+-]+: )?(?:(?:row|line) \d+[,:] |\$\[0\](?:: )?)?")


class Reject(NamedTuple):
    file: str
    line: int
    type: str
    message: str
    row: str


@dataclass
class Outcome:
    scored: int
    replies: list[Reply] = field(default_factory=list)
    rejects: list[Reject] = field(default_factory=list)


class Task(NamedTuple):
    batch: RowBatch
    settled: Survey
    is_first: bool
    """Whether the batch is the first of its file."""


class Needs(NamedTuple):
    """What the process that splits the files must know of the model."""

    options: Options
    has_open_types: bool


Attempt = Callable[[Sequence[int]], RequestError | None]


class Scorer:
    def __init__(
        self, folder: Path, settings: Mapping[str, str], output: MediaType, takes_rejects: bool
    ) -> None:
        variables = OFFLINE | {f"MIMESERVE_{name.upper()}": value for name, value in settings.items()}
        settler = Settler()
        self._model = LocalModel(
            folder, Overrides(variables=variables, stages=settler.stages), owns_process=True
        )
        self._output, self._takes_rejects = output, takes_rejects
        info, has_handle = self._model.info, self._model.info.has_own_handle
        if has_handle and settings:
            raise BatchError(
                "the model's handler decides what the reply holds, so --output and --keep cannot"
            )
        self._settler = None if has_handle or info.hooks.reads else settler
        self._hook_writes = has_handle or info.hooks.writes
        self._accept = accept_header(output, self._hook_writes)

    def needs(self) -> Needs:
        info = self._model.info
        options = info.decoder_options._replace(keep=info.settings.keep)
        picklable = (dict(each) if isinstance(each, MappingProxyType) else each for each in options)
        return Needs(Options._make(picklable), bool(self._settler and has_open_types(info.signature)))

    def survey(self, task: Task) -> Survey:
        if self._settler:
            self._settler.file, self._settler.surveys_dates = task.batch.file, True
        return self._read(task)[0]

    def score(self, task: Task) -> Outcome:
        batch, outcome = task.batch, Outcome(len(task.batch))
        if self._settler:
            self._settler.settled = task.settled
            self._settler.file, self._settler.surveys_dates = batch.file, False
        attempt = partial(self._predict, batch, outcome.replies)
        if attempt(rows := range(len(batch))) is None:
            return outcome
        # Most faults show in reading, which is far cheaper than a call of the model.
        refused = self._read(task)[1]
        readable = [row for row in rows if row not in refused]
        self._collect_refused(task, _failing_rows(readable, attempt) if readable else iter(()), refused)
        outcome.scored -= len(refused)
        outcome.rejects = [
            Reject(batch.file, batch.numbers[row], error.type, _problem(error), batch.original(row))
            for row, error in sorted(refused.items())
        ]
        return outcome

    def _read(self, task: Task) -> tuple[Survey, dict[int, RequestError]]:
        found, refused = Survey(), dict[int, RequestError]()
        if self._settler:
            self._settler.found = found
            rows = range(len(task.batch))
            self._collect_refused(
                task, _failing_rows(rows, lambda some: self._post(task.batch, some).error), refused
            )
            self._settler.found = None
        return found, refused

    def _collect_refused(
        self, task: Task, faults: Iterator[tuple[int, RequestError]], refused: dict[int, RequestError]
    ) -> None:
        batch, leading = task.batch, 0
        for row, error in faults:
            if not self._takes_rejects:
                remedy = "To score the other rows, add --rejects FILE"
                raise BatchError(f"{batch.place([row])}: {_problem(error)}\n{remedy}")
            refused[row] = error
            while leading in refused:
                leading += 1
            if task.is_first and leading >= MOST_REFUSED_FIRST:
                first = f"{batch.place([0])}: {_problem(refused[0])}"
                raise BatchError(f"{first}\nThe file's first {leading:,} rows are all refused")

    def _predict(self, batch: RowBatch, replies: list[Reply], rows: Sequence[int]) -> RequestError | None:
        response = self._post(batch, rows)
        if response.error is None:
            try:
                if (found := parse_media_type(response.content_type).name) != self._accept.partition(";")[0]:
                    raise BatchError(
                        f"expected a reply in {self._output.name}, and the model's code wrote {found}"
                    )
                replies.append(split_reply(response.whole(), self._output, len(rows), self._hook_writes))
            except BatchError as error:
                raise BatchError(f"{batch.place(rows)}: {error}") from None
        return response.error

    def _post(self, batch: RowBatch, rows: Sequence[int]) -> Response:
        """The response. An error that no single row can cause stops the job."""
        if isinstance(batch, TextBatch) and batch.is_totals:
            return Response(400, "text/plain", b"", error=totals_error(1))
        body, content_type = batch.request(rows, for_hook=self._settler is None)
        request = self._model.request(body, {"Content-Type": content_type, "Accept": self._accept})
        (response,) = self._model([request])
        reply = response.whole()
        if response.status < 400:
            return response
        error = response.error = response.error or RequestError(
            reply.decode(errors="replace"), response.status
        )
        has_header = not (isinstance(batch, TextBatch) and batch.media_type == LINES)
        if error.status not in (400, 413, 422):
            raise BatchError(f"{batch.place(rows)}: {error}")
        if error.type.startswith(("media.", "parquet.", "arrow.")) or (
            has_header and error.type == "input.names"
        ):
            raise BatchError(f"{batch.file}: {_problem(error)}")
        return response


def _failing_rows(rows: Sequence[int], attempt: Attempt) -> Iterator[tuple[int, RequestError]]:
    """The rows that fail alone, in order. Halving takes under two attempts a row, however many are bad."""
    if (error := attempt(rows)) is None:
        return
    if len(rows) == 1:
        yield rows[0], error
    else:
        yield from _failing_rows(rows[: len(rows) // 2], attempt)
        yield from _failing_rows(rows[len(rows) // 2 :], attempt)


def _problem(error: RequestError) -> str:
    """The message without its row number, which counts in the request and not in the file."""
    return in_flags(_PLACE_IN_REQUEST.sub("", error.message, count=1).lstrip("."))
