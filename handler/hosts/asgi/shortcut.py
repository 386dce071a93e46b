"""Answering on the event loop what is known to be quick.

Waking the model's thread, and being woken by it, takes about as long as a small model's forward pass.
"""

import asyncio
from collections.abc import Awaitable, Callable

from ...messages import Request, Response
from ..local import LocalModel

# Python lets the model's thread hold up the loop this long in any case.
QUICK_SECONDS = 0.005
# TorchScript compiles on one of its first few calls with a shape.
QUICK_IN_A_ROW = 8
MOST_KINDS = 1024
_MOST_BYTES = 2**14

Submit = Callable[[Request], Awaitable[Response]]


def allows_shortcut(model: LocalModel) -> bool:
    """User code may take any time, and may count on its thread."""
    has_user_code = model.has_handler or model.folder.program() or model.plugins
    return not (has_user_code or model.pipeline.merges) and model.pipeline.model.is_steady()


class Shortcut:
    """Stands before the queue of a model that allows it. For one event loop."""

    def __init__(self, model: LocalModel, submit: Submit) -> None:
        self._model, self._submit = model, submit
        self._quick_in_a_row: dict[int | None, int] = {}
        self._under_way = 0

    async def __call__(self, request: Request) -> Response:
        kind = _kind_of(request)
        is_quick = not self._under_way and self._quick_in_a_row.get(kind, 0) >= QUICK_IN_A_ROW
        self._under_way += 1
        try:
            response = self._answer(request) if is_quick else await self._submit(request)
        finally:
            # Not at once: the rest of a burst must queue, or it would hold up the loop and get no 503.
            asyncio.get_running_loop().call_soon(self._end)
        if kind is not None:
            self._note(kind, response)
        return response

    def _answer(self, request: Request) -> Response:
        (response,) = self._model([request])
        response.seconds = {"queue": 0.0, **response.seconds}
        return response

    def _end(self) -> None:
        self._under_way -= 1

    def _note(self, kind: int, response: Response) -> None:
        count, seconds = self._quick_in_a_row.pop(kind, 0), response.seconds
        if response.status == 200 and sum(seconds.values()) - seconds["queue"] < QUICK_SECONDS:
            if len(self._quick_in_a_row) >= MOST_KINDS:
                self._quick_in_a_row.clear()
            self._quick_in_a_row[kind] = count + 1


def _kind_of(request: Request) -> int | None:
    """The same for bare numbers of one shape. In any other body, a number could set the amount of work."""
    if len(request.body) > _MOST_BYTES:
        return None
    layout = request.body.translate(None, b"0123456789+-.eE")
    if layout.translate(None, b"[], \t\r\n"):
        return None
    return hash((layout, request.content_type, request.headers.get("accept")))
