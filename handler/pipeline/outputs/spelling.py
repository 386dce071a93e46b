"""Giving kept JSON numbers the digits that they were sent with, which reading them as floats has lost."""

import re
from collections.abc import Mapping
from contextlib import suppress
from copy import copy
from weakref import WeakKeyDictionary

import numpy as np

from ....serializers.errors import CannotHold
from ....serializers.formats.json.document import SPELLED, Json, out_of_range
from ....serializers.formats.json.lines import JsonLines
from ....serializers.values import ArrayValue, Text, Value, value_of
from ....serializers.values.numeral import Numeral, as_numbers
from ....serializers.values.texts import TextColumn
from ...common.messages import Body
from ...envelopes.base import Envelope
from ...models.base import Input
from ..stages.base import Call
from .keeping import exact_column, kept_columns

_MINUS_ZERO = re.compile(rb"-0(?![.\deE])")
_CONSTANTS = ("NaN", "Infinity", "-Infinity")
_samples: WeakKeyDictionary[Envelope, dict[int, Value]] = WeakKeyDictionary()
"""So that a body whose samples go to the model one at a time is read again only once."""


def as_spelled(
    kept: Mapping[str, Value], given: Input, for_model: list[str], call: Call
) -> Mapping[str, Value]:
    """`kept` came from `given`, and the model gets those in `for_model` too."""
    body = call.body
    if body is None or not isinstance(body.decoder, (Json, JsonLines)) or given.origin != "untyped":
        return kept
    names = [name for name, column in kept.items() if _may_differ(column, body.content)]
    if not names or (texts := _with_texts(given, body.decoder, body, call.envelope)) is None:
        return kept
    spelled = dict(kept)
    for name, column in kept_columns(texts, names).items():
        cells = list(map(_cell, kept[name].json(), column.json()))
        if name in for_model:
            _refuse_overflow(cells)
        spelled[name] = _column(cells, call)
    return spelled


def _with_texts(
    given: Input, decoder: Json | JsonLines, body: Body, envelope: Envelope | None
) -> Value | None:
    """`given` once more, with each number as its text. None if a hook has made it."""
    if envelope and envelope in _samples:
        return _samples[envelope].get(id(given.value.data))
    texts = value_of(decoder.decode_spelled(body.content, body.options))
    if envelope is None:
        return texts
    document = dict(texts.members() or {})
    if envelope.is_per_sample:
        pairs = zip(envelope.document[envelope.key].data, document[envelope.key].items(), strict=True)
        _samples[envelope] = (
            {} if envelope.target.has_sample_hooks else {id(read): each for read, each in pairs}
        )
        return _samples[envelope].get(id(given.value.data))
    if isinstance(inner := document[envelope.key], Text):  # Azure ML's JSON in a string
        document[envelope.key] = value_of(SPELLED.decode(inner.data))
    twin = copy(envelope)
    twin.document = document
    return twin.open()


def _may_differ(column: Value, content: bytes) -> bool:
    """Texts and integers are exact as they are, so only floats cost a second reading of the body."""
    if isinstance(column, TextColumn):
        return False
    if column.data.dtype.kind == "f" or float in map(type, cells := column.data.tolist()):
        return True
    return 0 in cells and bool(_MINUS_ZERO.search(content))


def _cell(read: object, text: object) -> object:
    if isinstance(read, str) or not isinstance(text, str):
        return text
    if text in _CONSTANTS:
        return read
    if text.lstrip("-").isdigit() and text != "-0":
        return int(text)
    # Writers differ in how they spell an exponent.
    return read if text == repr(read) and "e" not in text else Numeral(text)


def _refuse_overflow(cells: list[object]) -> None:
    """The model must not get infinity for a number that was let through to be kept."""
    for cell in cells:
        if isinstance(cell, Numeral) and np.isinf(float(cell.text)):
            raise out_of_range(cell.text)


def _column(cells: list[object], call: Call) -> Value:
    if call.offers and not call.offers[0].serializer.takes_values:  # a user's format knows plain numbers
        with suppress(CannotHold):
            cells = as_numbers(cells)
    return ArrayValue(exact_column(cells))
