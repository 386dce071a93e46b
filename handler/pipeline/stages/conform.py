"""Conform: giving the input the dtypes, shapes and names that the model takes."""

from dataclasses import replace

from ....serializers.limits import MAX_PARTS, check_count
from ....serializers.values import ArrayValue, value_of
from ....serializers.values.sparse import SparseValue
from ...models.base import Input
from ...models.networks.saved_model import SavedModel
from ...signatures import Columns
from .base import Call


def conform(given: Input, call: Call) -> Input:
    setup, signature = call.setup, call.setup.signature
    if isinstance(given.value, SparseValue):
        given = replace(given, value=setup.model.from_sparse(given.value))
        if isinstance(given.value, SparseValue):  # the model takes it as it is
            return replace(given, origin="user")
    if setup.decoder_options.wants != "json":
        check_count(len(given.value.members() or ()), MAX_PARTS, "names")
    if given.params and isinstance(setup.model, SavedModel) and not setup.hooks.predicts:
        signature = setup.model.signature_for(given.params) or signature
    if signature is None:
        # The model gets a flat row as it came. Only a reply that we make a table has a batch axis to drop.
        return replace(given, is_flat=True) if call.selection and _is_flat_row(given, call) else given
    if isinstance(signature, Columns):
        kept = call.selection.keep if call.selection else ()
        signature = Columns(signature.specs, signature.takes_fewer_unnamed, kept)
    value, is_flat = signature.conform(given.value, setup.limits)
    return Input(value_of(value), "signature", given.params, is_flat, given.sent, given.wanted)


def _is_flat_row(given: Input, call: Call) -> bool:
    """A model of files gets a flat array of them, which is a batch."""
    is_vector = isinstance(given.value, ArrayValue) and len(given.value.shape) == 1
    return is_vector and given.rows == 1 and call.setup.model.wants != "files"
