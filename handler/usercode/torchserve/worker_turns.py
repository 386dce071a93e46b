"""Further turns under TorchServe, whose front end calls again while the worker says that more will come."""

from collections.abc import Callable
from typing import Any

from ts.context import Context

from ...common.messages import STREAM_NEXT, Request, Response
from ..context import view
from ..streams import goes_on
from . import worker_rows


class WorkerTurns:
    """The worker would apply a handler's criteria to encoded replies, so it gets their verdicts instead."""

    def __init__(self) -> None:
        self._unfinished: dict[str, Request] = {}
        self._criteria: object = None
        self._verdicts: list[Callable[[object], bool | None]] = []

    def begin(self, rows: list[Any], context: Context) -> list[Request]:
        if context.stopping_criteria is self._verdicts:
            context.stopping_criteria = self._criteria
        requests = []
        for index, row in enumerate(rows):
            request = self._unfinished.get(context.get_request_id(index))
            if request is None:
                request = worker_rows.to_request(row, context, index)
            else:
                request.context = view(context, index)
            request.context.is_further_turn = request.id in self._unfinished
            requests.append(request)
        return requests

    def end(self, requests: list[Request], responses: list[Response], context: Context) -> list[bytes]:
        bodies = [worker_rows.send(response, context, index) for index, response in enumerate(responses)]
        earlier, self._unfinished, verdicts = self._unfinished, {}, []
        for index, (request, response) in enumerate(zip(requests, responses, strict=True)):
            # The front end writes no head for a stream whose first piece is its last.
            was_marked = context.get_response_headers(index).pop(STREAM_NEXT, "") == "true"
            verdict = True if was_marked or request.id in earlier else None
            if goes_on(response):
                self._unfinished[request.id], verdict = request, False
            verdicts.append(verdict)
        if context.stopping_criteria or verdicts.count(None) < len(verdicts):
            self._criteria = context.stopping_criteria
            context.stopping_criteria = self._verdicts = list(map(_saying, verdicts))
        return bodies


def _saying(verdict: bool | None) -> Callable[[object], bool | None]:
    return lambda _: verdict
