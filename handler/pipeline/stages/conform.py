"""Our own stages from a request to the model's input."""

from dataclasses import replace
from typing import get_args

from ....serializers.base import Options
from ....serializers.limits import MAX_PARTS, check_count
from ....serializers.values import value_of
from ....serializers.values.sparse import SparseValue
from ...envelopes import Target, find_envelope
from ...envelopes.tfserving import TfServingRows
from ...envelopes.v2 import V2
from ...messages import Body, Request, RouteKind
from ...models.base import Input
from ...transport import triton_as_json
from .decode import read_body
from .setup import Setup
from .base import Call, Samples


class Reader:
    def __init__(self, setup: Setup) -> None:
        self._settings, self._signature, self._formats = setup.settings, setup.signature, setup.formats
        self._options, self._limits = setup.decoder_options, setup.decoder_options.limits
        self._reply_type, self._from_sparse = setup.reply_type, setup.model.from_sparse
        self._signature_for = None if setup.hooks.predicts else setup.model.signature_for
        has_sample_hooks = bool(setup.hooks.pre_inference or setup.hooks.post_inference)
        target = Target(
            setup.model, setup.signature, self._limits, has_sample_hooks, setup.settings.max_reply_bytes
        )
        self._targets = {route: replace(target, route=route) for route in get_args(RouteKind)}

    def check_size(self, request: Request, call: Call) -> Request:
        size = len(request.body) or sum(len(part.body) for part in (request.parts or {}).values())
        self._limits.check("body_bytes", size)
        return request

    def negotiate(self, request: Request, call: Call) -> Request:
        self.check_size(request, call)
        accept = triton_as_json(request.headers.get("accept", ""))
        call.offers = self._formats.offers(accept, self._reply_type)
        return request

    def decode(self, request: Request, call: Call) -> Body:
        options = self._options._replace(keep=call.selection.keep) if call.selection else self._options
        call.body = read_body(request, self._formats, options, self._options_of_input)
        return call.body

    def unwrap(self, body: Body, call: Call) -> Input | Samples:
        request = call.request
        target = self._targets[request.route]
        envelope = call.envelope = find_envelope(body, self._settings, target, request.context)
        if isinstance(envelope, V2):
            envelope.negotiate(request)
        elif triton_as_json(accept := request.headers.get("accept", "")) != accept:  # only V2 has that type
            call.offers = self._formats.offers(accept, self._reply_type)
        if envelope is None:
            return self.leave_wrapped(body, call)
        value = envelope.open()
        if envelope.is_per_sample:
            return Samples(value.items())
        return Input(
            value, "client" if envelope.has_dtypes else "untyped", envelope.params, sent=envelope.sent
        )

    def leave_wrapped(self, body: Body, call: Call) -> Input:
        return Input(body.value, "client" if body.has_dtypes else "untyped")

    def conform(self, given: Input, call: Call) -> Input:
        if isinstance(given.value, SparseValue):
            given = replace(given, value=self._from_sparse(given.value))
            if isinstance(given.value, SparseValue):  # the model takes it as it is
                return replace(given, origin="user")
        if self._options.wants != "json":
            check_count(len(given.value.members() or ()), MAX_PARTS, "names")
        chosen = self._signature_for(given.params) if given.params and self._signature_for else None
        if (signature := chosen or self._signature) is None:
            return given
        value, is_flat = signature.conform(given.value, self._limits)
        if is_flat and isinstance(call.envelope, TfServingRows):
            call.envelope.is_flat = True
        return Input(value_of(value), "signature", given.params, is_flat, given.sent, given.wanted)

    def _options_of_input(self, name: str) -> Options:
        if self._signature is None or self._options.wants == "files":
            return self._options
        return self._signature.options_of(name)
