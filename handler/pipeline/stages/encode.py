"""Our own stages from a prediction to a response."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress

from ....serializers.base import Options, whole
from ....serializers.errors import RequestError
from ....serializers.formats.csv.serializer import Csv
from ....serializers.limits import too_large
from ....serializers.registries import run_encoder
from ....serializers.room import NoRoom
from ....serializers.values import Text, Value, from_prediction
from ...errors import blame
from ...messages import Body, Request, Response
from ...usercode import bodies
from .setup import Setup
from .base import Call
from .streaming import Streamer


class Writer:
    def __init__(self, setup: Setup) -> None:
        model, settings = setup.model, setup.settings
        self._formats, self._scope, self._reply_type = setup.formats, setup.scope, setup.reply_type
        self._most_bytes = settings.max_reply_bytes
        self._raw_text = model.raw_text and settings.raw_text
        self._is_stock = settings.stock_toolkit
        nonfinite, formulas = (
            ("literal", "keep") if self._is_stock else (settings.nonfinite, settings.formulas)
        )
        self._options = Options(
            {"nonfinite": nonfinite, "formulas": formulas, **model.reply_params},
            line_per_row=settings.is_batch_transform,
            room=self._most_bytes,
            sample_rate=settings.sample_rate,
        )
        # It may read a hook's generator.
        self._to_response = (
            setup.scope.in_turn(bodies.to_response) if setup.hooks.writes else bodies.to_response
        )
        self.streamer = Streamer(setup, self._options)

    def collect(self, prediction: object, call: Call) -> Value:
        """The prediction as a value. The reply to one flat row has no batch axis."""
        value = from_prediction(prediction)
        if call.input and call.input.is_flat:
            return value.only_row()
        if call.envelope:
            call.envelope.returned = prediction
        return value

    def wrap(self, value: Value, call: Call) -> Value | Response:
        """Only JSON has envelopes, and only encoding shows whether JSON is used, so this encodes too."""
        if (envelope := call.envelope) is None:
            return value
        # Whatever the endpoint's default, a client that sends an envelope reads JSON.
        call.offers = self._formats.offers(call.request.headers.get("accept", ""))
        response = self._write(value, call, envelope.wrap)
        if any(offer.is_json and offer.label == response.content_type for offer in call.offers):
            envelope.finish(response)
        return self._finish(response, call, value)

    def encode(self, value: Value, call: Call) -> Response:
        if self._raw_text and isinstance(value, Text) and call.offers[0].is_json:
            return self._finish(Response(200, call.offers[0].label, value.data.encode()), call, value)
        return self._finish(self._write(value, call), call, value)

    def _write(self, value: Value, call: Call, for_json: Callable[[Value], Value] | None = None) -> Response:
        try:
            body, label = self._formats.write(value, call.offers, self._options_for(call), for_json)
        except NoRoom as excess:
            raise self._too_large(str(excess), call, value) from None
        return Response(200, label, body)

    def accept_for_hook(self, request: Request) -> str:
        accept = request.headers.get("accept", "")
        return (self._reply_type or "application/json") if accept in ("", "*/*") else accept

    def send_encoded(self, result: object, accept: str, call: Call) -> Response:
        """Send what a hook has encoded by itself."""
        body, label = bodies.split_reply(result, call.request.context)
        if isinstance(body, Iterator) and (
            offer := self.streamer.offer(call.request.headers.get("accept", ""))
        ):
            head = Response(200, label or offer.label, b"")
            return self.streamer.stream(body, head, offer, call, is_encoded=True)
        label = label or (accept if self._is_stock else None)
        try:
            return self._finish(self._to_response(body, label, accept, self._options), call)
        except NoRoom as excess:
            raise self._too_large(str(excess), call, None) from None

    def _options_for(self, call: Call) -> Options:
        options = self._options._replace(rows=call.input.rows) if call.input else self._options
        if call.selection is None:
            return options
        header = {} if _is_csv_without_header(call.body) else {"header": "present"}
        return options._replace(params={**options.params, **header}, as_records=True)

    def _finish(self, response: Response, call: Call, value: Value | None = None) -> Response:
        if not isinstance(response.body, bytes):
            response.body = self._watched(response.body, call)
        elif (size := len(response.body)) > self._most_bytes:
            raise self._too_large(f"{size:,} as {response.content_type}", call, value)
        bodies.apply_context(response, call.request.context)
        return response

    def _watched(self, pieces: Iterator[bytes], call: Call) -> Iterator[bytes]:
        """The pieces are made by user code after the last stage has ended, and so are checked here."""
        size, next_piece = 0, self._scope.in_turn(next)
        try:
            while (piece := next_piece(pieces, None)) is not None:
                size += len(piece)
                if size > self._most_bytes:
                    raise too_large("reply_bytes", self._most_bytes)
                yield piece
        except (Exception, SystemExit) as error:
            raise blame(error, call.stage, call.request.shown_id) from None

    def _too_large(self, found: str, call: Call, value: Value | None) -> RequestError:
        error = too_large("reply_bytes", self._most_bytes, found)
        error.message += self._way_to_fit(value, self._options_for(call))
        return error

    def _way_to_fit(self, value: Value | None, options: Options) -> str:
        # With more cells than there are bytes, only compression could help, and trying it copies them all.
        if (
            value is None
            or sum(math.prod(part.shape) for part in value.outputs("").values()) > self._most_bytes
        ):
            return ". Send fewer rows"
        for encoder in self._formats.encoders:
            # Text is slow, and seldom smaller. Pictures and sound lose precision.
            if not encoder.is_text and not any(kind in encoder.media_type for kind in ("image", "audio")):
                with suppress(Exception):
                    if (size := len(whole(run_encoder(encoder, value, options)))) <= self._most_bytes:
                        return f". Accept: {encoder.media_type} would fit, in {size:,} bytes"
        return ". No binary format would fit: send fewer rows"


def _is_csv_without_header(body: Body | None) -> bool:
    """Its client reads a line for each line that it sent."""
    return body is not None and isinstance(body.decoder, Csv) and not body.value.names
