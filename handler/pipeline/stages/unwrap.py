"""Unwrap: from a body, which may be a client's envelope, to the input in it."""

from ...common.messages import Body
from ...envelopes import find_envelope
from ...envelopes.v2 import V2
from ...models.base import Input, Origin
from .base import Call, Samples


def unwrap(body: Body | Input, call: Call) -> Input | Samples:
    if isinstance(body, Input):  # the script reads its own envelope
        return body
    request, setup = call.request, call.setup
    envelope = find_envelope(body, setup.settings, setup.targets[request.route], request.context)
    if envelope is not None:
        call.envelope = envelope
        envelope.negotiate(request)
    if call.accepted and call.accepted.unless_v2 and not isinstance(envelope, V2):
        raise call.accepted.unless_v2
    if envelope is None:
        return as_input(body, call)
    value = envelope.open()
    if envelope.is_per_sample:
        return Samples(value.items())
    if call.selection and call.selection.keep:  # the reply is a table, which has names of its own
        envelope.wanted = frozenset()
    elif envelope.names_result:  # what the request asks for replaces the setting
        call.selection = None
    origin: Origin = "client" if envelope.has_dtypes else "untyped"
    return Input(value, origin, envelope.params, sent=envelope.sent, wanted=envelope.wanted)


def as_input(body: Body | Input, call: Call) -> Input:
    if isinstance(body, Input):
        return body
    return Input(body.value, "client" if body.has_dtypes else "untyped")
