"""Negotiate: what can be refused before the body is read or the model runs."""

from ....serializers.errors import RequestError
from ...common.messages import Request
from ...common.transport import triton_as_json
from .base import Accepted, Call


def check_size(request: Request, call: Call) -> Request:
    size = len(request.body) or sum(len(part.body) for part in (request.parts or {}).values())
    call.setup.limits.check("body_bytes", size)
    return request


def negotiate(request: Request, call: Call) -> Request:
    """Later stages read what is found here, and never the header."""
    formats, default = call.setup.formats, call.setup.reply_type
    in_envelope, refusal = formats.offers(triton_as_json(call.accept)), None
    try:
        call.offers = formats.offers(call.accept, default)
    except RequestError as error:
        call.offers, refusal = in_envelope, error
    call.accepted = Accepted(in_envelope, formats.favourite(call.accept), refusal)
    return request
