"""Settling which is the day and which the month from a whole file, as the endpoint does from a whole body."""

from copy import copy
from dataclasses import replace

from ..handler.pipeline.stages.base import Call
from ..handler.pipeline.stages.setup import Setup
from ..handler.signatures import Columns, Spec
from ..serializers.media import parse_media_type
from ..serializers.values import Value
from ..serializers.values.arrays import is_missing
from ..serializers.values.dates import may_need_order, orders_shown

Orders = dict[str, set[str]]
"""For each column whose dates may need one, the orders that they have shown."""


def open_columns(call: Call) -> dict[str, Spec]:
    """The columns of dates for which neither the settings nor the content type give an order."""
    signature = call.setup.signature
    if not isinstance(signature, Columns) or "dates" in parse_media_type(call.request.content_type).params:
        return {}
    return {name: spec for name, spec in signature.specs.items() if spec.is_time and not spec.format}


def as_text(setup: Setup, specs: dict[str, Spec]) -> Setup:
    """A setup that leaves these columns as they were sent."""
    return _with_specs(setup, {name: replace(spec, dtype=None, zone=None) for name, spec in specs.items()})


def in_order(setup: Setup, specs: dict[str, Spec], orders: Orders) -> Setup:
    """A setup that reads each column in its order. Two orders make a format that settles neither."""
    formats = {name: " and ".join(orders[name]) for name in specs if orders.get(name)}
    return _with_specs(setup, {name: replace(specs[name], format=each) for name, each in formats.items()})


def find_orders(columns: dict[str, Value]) -> Orders:
    texts = {
        name: {str(cell) for cell in column.data.tolist() if not is_missing(cell)}
        for name, column in columns.items()
        if column.data.dtype.kind != "M"
    }
    return {name: orders_shown(each) for name, each in texts.items() if may_need_order(each)}


def _with_specs(setup: Setup, specs: dict[str, Spec]) -> Setup:
    if not specs or not isinstance(signature := setup.signature, Columns):
        return setup
    setup, options = copy(setup), setup.decoder_options
    setup.signature = replace(signature, specs={**signature.specs, **specs})
    setup.decoder_options = options._replace(columns={**options.columns, **dict.fromkeys(specs, "str")})
    return setup
