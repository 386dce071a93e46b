"""Conform: giving the input the dtypes, shapes and names that the model takes."""

from dataclasses import replace

from ....serializers.limits import MAX_PARTS, check_count
from ....serializers.values import value_of
from ....serializers.values.sparse import SparseValue
from ...models.base import Input
from .base import Call


def conform(given: Input, call: Call) -> Input:
    setup, signature = call.setup, call.setup.signature
    if isinstance(given.value, SparseValue):
        given = replace(given, value=setup.model.from_sparse(given.value))
        if isinstance(given.value, SparseValue):  # the model takes it as it is
            return replace(given, origin="user")
    if setup.decoder_options.wants != "json":
        check_count(len(given.value.members() or ()), MAX_PARTS, "names")
    if given.params and setup.request_chooses_signature:
        signature = setup.model.signature_for(given.params) or signature
    if signature is None:
        return given
    value, is_flat = signature.conform(given.value, setup.limits)
    if is_flat and call.envelope:
        call.envelope.is_flat = True
    return Input(value_of(value), "signature", given.params, is_flat, given.sent, given.wanted)
