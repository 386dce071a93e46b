"""Wrap and encode: from a prediction to a response."""

from ....serializers.base import Options
from ....serializers.formats.csv.serializer import Csv
from ....serializers.room import NoRoom
from ....serializers.values import Text, Value, from_prediction
from ...common.messages import Body, Response
from ...usercode import bodies
from .base import Call
from .reply_size import reply_too_large, within_limit


def to_value(prediction: object, call: Call) -> Value:
    """The prediction as a value. The reply to one flat row has no batch axis."""
    value = call.prediction = from_prediction(prediction)
    if call.envelope:
        value = call.envelope.select(value)
    if call.input and call.input.is_flat:
        return value.only_row()
    if call.envelope:
        call.envelope.returned = prediction
    return value


def plan_envelope(value: Value, call: Call) -> Value:
    """`encode` puts it on, since only JSON gets it, and only trying the formats shows if JSON is used."""
    if call.envelope and call.accepted:
        call.offers, call.for_json = call.accepted.in_envelope, call.envelope.wrap
    return value


def encode(value: Value, call: Call) -> Response:
    setup, options, first = call.setup, _options_for(call), call.offers[0]
    try:
        if setup.sends_raw_text and isinstance(value, Text) and first.is_json and not call.envelope:
            return finish(Response(200, first.label, value.data.encode()), call)
        body, label = setup.formats.write(value, call.offers, options, call.for_json)
        response = Response(200, label, body)
        if call.envelope and any(offer.is_json and offer.label == label for offer in call.offers):
            call.envelope.finish(response)
        return finish(response, call)
    except NoRoom as excess:
        raise reply_too_large(excess, setup, value, options) from None


def finish(response: Response, call: Call) -> Response:
    """Hold a reply to its limit, and give it the status and the headers that user code has set."""
    response.body = within_limit(response, call)
    bodies.apply_context(response, call.request.context)
    return response


def _options_for(call: Call) -> Options:
    options = call.setup.encoder_options
    rows = call.input.rows if call.input else options.rows
    if call.selection is None:
        return options._replace(rows=rows)
    header = {} if _is_csv_without_header(call.body) else {"header": "present"}
    return options._replace(rows=rows, params={**options.params, **header}, as_records=True)


def _is_csv_without_header(body: Body | None) -> bool:
    """Its client reads a line for each line that it sent."""
    return body is not None and isinstance(body.decoder, Csv) and not body.value.names
