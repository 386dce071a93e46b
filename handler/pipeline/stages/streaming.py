"""A generator's pieces, each sent before the next is made."""

from collections.abc import Callable, Generator, Iterator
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
_EVENTS = Offer(EventStream(), EventStream.media_type, {})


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


def offer_of_pieces(call: Call) -> Offer | None:
    """The format that the client prefers, if it is one of pieces."""
    best = call.accepted.favourite if call.accepted else call.setup.formats.favourite(call.accept)
    return best if best and _holds_pieces(best, call.setup) else None


def _holds_pieces(offer: Offer, setup: Setup) -> bool:
    # Batch transform needs the lines counted first, and another charset may mark each piece's start.
    is_utf8 = offer.params.get("charset", "utf-8").lower() == "utf-8"
    is_in_pieces = type(offer.serializer) in (JsonLines, EventStream)
    return is_in_pieces and is_utf8 and not setup.encoder_options.line_per_row


def _offer_for(call: Call) -> Offer | None:
    offer = offer_of_pieces(call)
    # Clients that set `stream` read events, whatever their usual Accept says.
    if offer is None and call.setup.model_streams and _asks_in_body(call) and call.offers[0].is_json:
        return _EVENTS if _holds_pieces(_EVENTS, call.setup) else None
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
                elif piece and not _send_unlocked(send, replace(head, body=piece), call.setup):
                    break
                piece = next(pieces, None)
        except BaseException as error:  # SystemExit too: a hook must not end the worker
            # The response itself has no error, or a host would cut the stream off.
            error = call.locate(error) if isinstance(error, Misfit) else error
            failure = blame(error, call.stage, call.request.shown_id)
            unsent += bodies.error_record(failure, type(offer.serializer) is EventStream, piece or b"")
            head.broken_by = failure
    return replace(head, body=bytes(unsent))


def _send_unlocked(send: Callable[[Response], bool], piece: Response, setup: Setup) -> bool:
    """A slow client must not hold up the other models of this process."""
    setup.import_lock.__exit__(None, None, None)
    try:
        return send(piece)
    finally:
        setup.import_lock.__enter__()


def _encoded(
    source: Iterator[object], offer: Offer, setup: Setup, is_encoded: bool
) -> Generator[bytes, None, None]:
    size, options = 0, setup.encoder_options
    try:
        while True:
            with EndForks():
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
            with EndForks():
                close()
