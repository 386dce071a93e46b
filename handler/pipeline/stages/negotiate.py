"""Negotiate: what can be refused before the body is read or the model runs."""

from ...common.messages import Request
from ...common.transport import triton_as_json
from .base import Call


def check_size(request: Request, call: Call) -> Request:
    size = len(request.body) or sum(len(part.body) for part in (request.parts or {}).values())
    call.setup.limits.check("body_bytes", size)
    return request


def negotiate(request: Request, call: Call) -> Request:
    call.offers = call.setup.formats.offers(triton_as_json(call.accept), call.setup.reply_type)
    return request
