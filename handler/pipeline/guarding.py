"""Telling the guard of paths and URLs which requests are being answered."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from ...serializers.errors import RequestError
from ..common.messages import Request, Response
from ..common.transport import inflate
from ..usercode.own_files import Serving
from .runner import Pipeline
from .stages.setup import Setup


def serving(setup: Setup, requests: Sequence[Request]) -> Serving:
    def sent() -> Iterator[bytes]:
        for request in requests:
            yield request.body
            with suppress(RequestError):
                yield inflate(request, setup.limits)
            yield from (part.body for part in (request.parts or {}).values())
            yield ascii(dict(request.headers)).encode()

    return Serving(setup.scope.paths, sent, is_alone=len(requests) == 1)


class GuardedPipeline(Pipeline):
    def __call__(self, requests: Sequence[Request]) -> list[Response]:
        if len(requests) > 1 and not self.merges:  # a file that is written for one is not the next one's
            return [self([each])[0] for each in requests]
        with (guard := serving(self, requests)):
            responses = super().__call__(requests)
        for response in responses:
            if self.hooks.shapes_reply and isinstance(response.body, Iterator):
                response.body = _pieces(response.body, guard)
        return responses


def _pieces(body: Iterator[bytes], guard: Serving) -> Iterator[bytes]:
    """A hook that is a generator runs when its pieces are read."""
    try:
        while True:
            with guard:
                piece = next(body, None)
            if piece is None:
                return
            yield piece
    finally:
        if close := getattr(body, "close", None):
            close()
