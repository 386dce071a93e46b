"""TorchServe's two ways to stream a reply.

A handler may send pieces to the worker's socket while it runs. Or it may set `context.stopping_criteria`, and
is then called repeatedly for the same request until its criterion is met. Each of those calls is a *turn*,
and gives one piece.
"""

import io
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import wraps
from typing import Any

from ...serializers.errors import RequestError
from ...serializers.limits import too_large
from ..common.errors import blame
from ..common.messages import FRAMING, STREAM_NEXT, Headers, Request, Response, check_header, check_status
from .bodies import error_record
from .hooks import Hook, Hooks

# For each hook that wraps its result in a sequence, the types of that sequence.
_HOLDERS: dict[str, type | tuple[type, ...]] = {
    "postprocess": (list, tuple),
    "handle": (list, tuple),
    "output_fn": tuple,
    "transform_fn": tuple,
}

Turn = Callable[[Sequence[Request]], list[Response]]


class StreamClosed(RequestError):
    """Raised in a streaming handler to stop it, once nobody will read its pieces."""


class Stream:
    """The pieces of one streamed reply. They are joined into one body if the host cannot stream."""

    def __init__(self, request: Request, most_bytes: int) -> None:
        self.request, self._most_bytes = request, most_bytes
        self.failure: RequestError | None = None
        self._first: Response | None = None
        self._latest, self._gathered = b"", bytearray()

    def send(self, piece: Response) -> None:
        if self.failure:
            return
        self._first, self._latest = self._first or piece, piece.whole()
        if self.request.send_early is None:
            self._gathered += self._latest
            if len(self._gathered) > self._most_bytes:
                self.failure = too_large("reply_bytes", self._most_bytes)
        elif not self.request.send_early(piece):
            self.failure = StreamClosed("the client has left", 400)

    def end(self, last: Response) -> Response:
        last = Response.of_error(self.failure) if self.failure else last
        last.headers.pop(STREAM_NEXT, None)
        if self._first is None:
            return last
        body = last.whole()
        if last.error and not self.request.send_early:
            return last
        if last.error:  # the status has been sent already, so the error goes in the body
            is_events = self._first.content_type.startswith("text/event-stream")
            body = error_record(last.error, is_events, self._latest)
        body = bytes(self._gathered + body)
        return replace(self._first, body=body, seconds=last.seconds, broken_by=last.error)

    def end_early(self, last: Response) -> Response:
        """Send the last piece too, since the response must wait for the rest of the batch."""
        last = self.end(last)
        if self._first is None or self.request.send_early is None or self.failure:
            return last
        self.request.send_early(last)
        return replace(last, body=b"", broken_by=None)


class Socket:
    """Takes the frames that `send_intermediate_predict_response` writes for TorchServe's front end."""

    def __init__(self, streams: Sequence[Stream]) -> None:
        self._streams = {stream.request.id: stream for stream in streams}

    def close(self) -> None:
        """Drop the streams, so that a context which outlives its request does not keep the body in memory."""
        self._streams = {}

    def sendall(self, frame: bytes) -> None:
        source = io.BytesIO(frame)

        def number() -> int:
            return int.from_bytes(source.read(4), "big", signed=True)

        def text() -> str:
            return source.read(number()).decode()

        code, message = number(), text()
        while self._streams and (length := number()) >= 0:
            stream = self._streams[source.read(length).decode()]
            _, status, _ = text(), number(), text()
            headers = {text(): text() for _ in range(number())}
            body = source.read(number())
            if code == 200:
                stream.send(labelled(status, headers, body))
            else:
                stream.failure = RequestError(message, code if 400 <= code <= 599 else 500)
        if all(stream.failure for stream in self._streams.values()):
            raise StreamClosed("every stream has ended", 400)


def labelled(status: int, headers: dict[str, str], body: bytes) -> Response:
    """A reply with the headers that a handler has set. As on TorchServe, it may have no type."""
    status = check_status(status)
    kept = {name: value for name, value in headers.items() if name.lower() not in FRAMING}
    for name, value in kept.items():
        check_header(name, value)
    others = {name: value for name, value in kept.items() if name.lower() != "content-type"}
    return Response(status, Headers(kept).get("content-type") or "", body, others)


def goes_on(response: Response) -> bool:
    return response.error is None and response.headers.get(STREAM_NEXT) == "true"


def answer_in_turns(requests: Sequence[Request], turn: Turn, most_bytes: int) -> list[Response]:
    """Do the part of TorchServe's front end: pass pieces on, and call again for those that go on."""
    waiting = streams = [Stream(request, most_bytes) for request in requests]
    ends: dict[Stream, Response] = {}
    while waiting:
        socket = Socket(waiting)
        for stream in waiting:
            stream.request.context.cl_socket = socket
        responses = turn([stream.request for stream in waiting])
        socket.close()
        others_go_on = any(map(goes_on, responses))
        for stream, response in zip(waiting, responses, strict=True):
            if has_more := goes_on(response):
                stream.request.context.is_further_turn = True
                stream.send(response)
            if stream.failure or not has_more:
                ends[stream] = stream.end_early(response) if others_go_on else stream.end(response)
        waiting = [stream for stream in waiting if stream not in ends]
    return [ends[stream] for stream in streams]


def with_criteria(hooks: Hooks) -> Hooks:
    """`hooks`, wrapped to store each result on the context, where `judged` applies the criteria to it."""

    def noting(name: str, hook: Hook) -> Hook:
        @wraps(hook)
        def run(context: Any, *arguments: Any) -> Any:
            if name in ("preprocess", "handle") and getattr(context, "is_further_turn", False):
                arguments = ([{}],)  # TorchServe sends a request's data only once
            result = hook(context, *arguments)
            if getattr(context, "stopping_criteria", None):
                is_first_item = isinstance(result, _HOLDERS.get(name, ())) and result
                context.turn_result = result[0] if is_first_item else result
            return result

        return run

    names = ("preprocess", "input_fn", "inference", "predict_fn", *_HOLDERS)
    changed: dict[str, Any] = {name: noting(name, hook) for name in names if (hook := getattr(hooks, name))}
    return replace(hooks, **changed)


def judged(request: Request, response: Response) -> Response:
    """The response to one turn, marked with `STREAM_NEXT` if the stopping criterion asks for another."""
    context = request.context
    response.headers.pop(STREAM_NEXT, None)
    if context.stopping_criteria and response.error is None:
        try:
            if wants_more(context.stopping_criteria[0], context.turn_result):
                response.headers[STREAM_NEXT] = "true"
        except Exception as error:
            return Response.of_error(blame(error, "stopping_criteria", request.shown_id))
    return response


def wants_more(criterion: Callable[[object], object], result: object) -> bool:
    verdict = criterion(result)
    return verdict is not None and not verdict
