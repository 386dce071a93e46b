"""A generator's pieces, each sent before the next is made."""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import replace

from ....serializers.base import Options, whole
from ....serializers.errors import Misfit
from ....serializers.formats.json.events import EventStream
from ....serializers.formats.json.lines import JsonLines
from ....serializers.limits import too_large
from ....serializers.negotiation import Offer
from ....serializers.room import NoRoom
from ....serializers.values import from_prediction
from ...errors import blame
from ...messages import Response
from ...models.base import Input
from ...usercode import bodies
from .setup import Setup
from .base import Call

_END = object()


class Streamer:
    def __init__(self, setup: Setup, options: Options) -> None:
        self._formats, self._options, hooks = setup.formats, options, setup.hooks
        self._pull: Callable[[Iterator[object], object], object] = next
        self._close = _close
        self._model_streams = setup.model_streams
        if hooks.predicts or hooks.writes or hooks.postprocess or setup.scope.may_import_late:
            self._pull, self._close = setup.scope.in_turn(next), setup.scope.in_turn(_close)

    def offer(self, accept: str) -> Offer | None:
        """The format that `accept` prefers, if it is one of pieces."""
        best = self._formats.favourite(accept)
        if best is None or type(best.serializer) not in (JsonLines, EventStream):
            return None
        # Batch transform needs the lines counted first, and another charset may mark each piece's start.
        is_plain = not self._options.line_per_row and best.params.get("charset", "utf-8").lower() == "utf-8"
        return best if is_plain else None

    def ask_model(self, given: Input, call: Call) -> Input:
        """Tell a model that can answer either way whether the client wants pieces.

        JSON Lines alone does not ask for them, since it also has a line for each row of a whole reply.
        """
        offer = self._offer_for(call)
        is_asked = _asks_in_body(call) or (offer and type(offer.serializer) is EventStream)
        return replace(given, is_streamed=True) if offer and is_asked and not call.selection else given

    def _offer_for(self, call: Call) -> Offer | None:
        offer = self.offer(call.request.headers.get("accept", ""))
        # Clients that set `stream` read events, whatever their usual Accept says.
        if offer is None and self._model_streams and _asks_in_body(call) and call.offers[0].is_json:
            return self.offer(EventStream.media_type)
        return offer

    def stream_prediction(self, prediction: object, call: Call) -> object:
        """The response, if this is a generator and the client asks for pieces. Otherwise the prediction."""
        if isinstance(prediction, Iterator) and (offer := self._offer_for(call)):
            return self.stream(prediction, Response(200, offer.label, b""), offer, call)
        return prediction

    def stream(
        self, source: Iterator[object], head: Response, offer: Offer, call: Call, is_encoded: bool = False
    ) -> Response:
        """Send the pieces, and return the last. A host that cannot stream gets them all in that one.

        The generator is read to its end here, so no other request runs between two of its pieces.
        """
        send, unsent = call.request.send_early, bytearray()
        with closing(self._encoded(source, offer, is_encoded)) as pieces:
            piece = next(pieces, None)  # until there is one, a failure still has its own status
            bodies.apply_context(head, call.request.context)
            try:
                while piece is not None and head.status not in bodies.NO_BODY:
                    if send is None:
                        unsent += piece
                    elif piece and not send(replace(head, body=piece)):
                        break
                    piece = next(pieces, None)
            except BaseException as error:  # SystemExit too: a hook must not end the worker
                # The response itself has no error, or a host would cut the stream off.
                error = call.locate(error) if isinstance(error, Misfit) else error
                failure = blame(error, call.stage, call.request.shown_id)
                unsent += bodies.error_record(failure, type(offer.serializer) is EventStream, piece or b"")
        return replace(head, body=bytes(unsent))

    def _encoded(
        self, source: Iterator[object], offer: Offer, is_encoded: bool
    ) -> Generator[bytes, None, None]:
        size, room = 0, self._options.room
        try:
            while (item := self._pull(source, _END)) is not _END:
                if not is_encoded or (piece := bodies.as_bytes(item)) is None:
                    value = from_prediction([item] if isinstance(offer.serializer, JsonLines) else item)
                    piece = whole(self._formats.write(value, [offer], self._options)[0])
                if (size := size + len(piece)) > room:
                    raise too_large("reply_bytes", room)
                yield piece
        except NoRoom:
            raise too_large("reply_bytes", room) from None
        finally:
            self._close(source)


def _asks_in_body(call: Call) -> bool:
    return call.envelope is not None and call.envelope.asks_for_stream


def _close(source: Iterator[object]) -> None:
    if close := getattr(source, "close", None):
        close()
