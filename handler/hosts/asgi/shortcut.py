"""Answering on the event loop what is known to be quick.

Waking the model's thread, and being woken by it, takes about as long as a small model's forward pass.
"""

from ...hooks import Hooks
from ...messages import Request, Response
from ..local import LocalModel

# Less than Python lets the model's thread hold up the loop in any case.
QUICK_SECONDS = 0.002
# TorchScript compiles on one of its first few calls with a shape.
QUICK_IN_A_ROW = 8
_MOST_BYTES, _MOST_KINDS = 2**14, 1024
_OUR_PACKAGE = __name__.partition(".")[0]


class Shortcut:
    def __init__(self, model: LocalModel) -> None:
        self._model = model
        self._is_allowed = not (_has_user_code(model) or model.pipeline.merges) and (
            model.pipeline.model.is_steady()
        )
        self._quick_in_a_row: dict[int, int] = {}

    def kind_of(self, request: Request) -> int | None:
        """The same for requests that differ only in their numbers. None for one that must always queue."""
        body = request.body
        # What is not ASCII may unpack to any size.
        if not self._is_allowed or len(body) > _MOST_BYTES or not body.isascii():
            return None
        layout = body.translate(None, b"0123456789+-.eE")
        return hash((layout, request.content_type, request.headers.get("accept")))

    def answer(self, kind: int, request: Request) -> Response | None:
        """None unless this kind has been quick, and the model is free."""
        if self._quick_in_a_row.get(kind, 0) < QUICK_IN_A_ROW:
            return None
        pipeline = self._model.pipeline
        return pipeline.scope.run_if_free(lambda: pipeline([request])[0])

    def note(self, kind: int, response: Response) -> None:
        count, seconds = self._quick_in_a_row.pop(kind, 0), response.seconds
        if response.status == 200 and sum(seconds.values()) - seconds["queue"] < QUICK_SECONDS:
            if len(self._quick_in_a_row) >= _MOST_KINDS:
                self._quick_in_a_row.clear()
            self._quick_in_a_row[kind] = count + 1


def _has_user_code(model: LocalModel) -> bool:
    """It may take any time, and may count on one thread."""
    formats = model.pipeline.formats
    packages = {type(each).__module__.partition(".")[0] for each in (*formats.decoders, *formats.encoders)}
    return model.has_handler or model.pipeline.hooks != Hooks() or packages != {_OUR_PACKAGE}
