"""A generator's pieces, each sent before the next is made."""

from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import replace

from ....serializers.base import whole
from ....serializers.errors import Misfit
from ....serializers.formats.json.events import EventStream
from ....serializers.formats.json.lines import JsonLines
from ....serializers.limits import too_large
from ....serializers.negotiation import Offer
from ....serializers.room import NoRoom
from ....serializers.values import from_prediction
from ...common.errors import blame
from ...common.forks import EndForks
from ...common.messages import Response
from ...models.base import Input
from ...usercode import bodies
from .base import Call
from .setup import Setup

_END = object()


def ask_model(given: Input, call: Call) -> Input:
    """Tell a model that can answer either way whether the client wants pieces.

    JSON Lines alone does not ask for them, since it also has a line for each row of a whole reply.
    """
    offer = _offer_for(call)
    is_asked = _asks_in_body(call) or (offer and type(offer.serializer) is EventStream)
    return replace(given, is_streamed=True) if offer and is_asked and not call.selection else given


def stream_if_asked(prediction: object, call: Call) -> object:
    """The response, if this is a generator and the client asks for pieces. Otherwise the prediction."""
    if isinstance(prediction, Iterator) and (offer := _offer_for(call)):
        return stream(prediction, Response(200, offer.label, b""), offer, call)
    return prediction


def offer_of_pieces(accept: str, setup: Setup) -> Offer | None:
    """The format that `accept` prefers, if it is one of pieces."""
    best = setup.formats.favourite(accept)
    if best is None or type(best.serializer) not in (JsonLines, EventStream):
        return None
    # Batch transform needs the lines counted first, and another charset may mark each piece's start.
    is_utf8 = best.params.get("charset", "utf-8").lower() == "utf-8"
    return best if is_utf8 and not setup.encoder_options.line_per_row else None


def _offer_for(call: Call) -> Offer | None:
    offer = offer_of_pieces(call.accept, call.setup)
    # Clients that set `stream` read events, whatever their usual Accept says.
    if offer is None and call.setup.model_streams and _asks_in_body(call) and call.offers[0].is_json:
        return offer_of_pieces(EventStream.media_type, call.setup)
    return offer


def _asks_in_body(call: Call) -> bool:
    return call.envelope is not None and call.envelope.asks_for_stream


def stream(
    source: Iterator[object], head: Response, offer: Offer, call: Call, is_encoded: bool = False
) -> Response:
    """Send the pieces, and return the last. A host that cannot stream gets them all in that one.

    The generator is read to its end here, so no other request runs between two of its pieces.
    """
    send, unsent = call.request.send_early, bytearray()
    with closing(_encoded(source, offer, call.setup, is_encoded)) as pieces:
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
    source: Iterator[object], offer: Offer, setup: Setup, is_encoded: bool
) -> Generator[bytes, None, None]:
    size, options = 0, setup.encoder_options
    try:
        while True:
            with setup.prediction_turn, EndForks():
                item = next(source, _END)
            if item is _END:
                return
            if not is_encoded or (piece := bodies.as_bytes(item)) is None:
                value = from_prediction([item] if isinstance(offer.serializer, JsonLines) else item)
                piece = whole(setup.formats.write(value, [offer], options)[0])
            if (size := size + len(piece)) > options.room:
                raise too_large("reply_bytes", options.room)
            yield piece
    except NoRoom:
        raise too_large("reply_bytes", options.room) from None
    finally:
        if close := getattr(source, "close", None):
            with setup.prediction_turn, EndForks():
                close()
