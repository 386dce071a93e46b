"""A cross-encoder reads a list of two texts as one pair, but JSON Lines and `instances` hold records."""

from dataclasses import replace

import numpy as np

from ....serializers.values import ListValue, Table
from ...models.base import Input
from .base import Call


def keep_records_apart(given: Input, call: Call) -> Input:
    is_lines = call.body is not None and call.body.decoder.media_type == "application/jsonlines"
    is_records = is_lines or (call.envelope is not None and call.envelope.key == "instances")
    rows = given.value.data if is_records and isinstance(given.value, ListValue) else []
    if len(rows) == 2 and all(isinstance(row, str) for row in rows):
        return replace(given, value=Table([np.array(rows, object)]))
    return given
