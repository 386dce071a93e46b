"""Reading a body with the fast paths and without them."""

from contextlib import contextmanager
from unittest.mock import patch

import numpy as np

from mimeserve import Options, RequestError, Table
from mimeserve.serializers.formats.catalog import active
from mimeserve.serializers.formats.numerals import chunks, fast_read, fast_write
from mimeserve.serializers.values import DictValue, ListValue, value_of

# Not from tests.support.models, which imports torch: the fuzzer uses this file.
CSV, JSON, LINES = "text/csv", "application/json", "application/jsonlines"
OPTIONS = [
    Options(),
    Options(wants="json"),
    Options(wants="numbers"),
    Options({"header": "present"}, wants="numbers"),
    Options(wants="numbers", columns={"a": "int64", "b": "float32"}, required=frozenset("ab")),
]


@contextmanager
def plain_paths():
    with patch.object(fast_read, "simdjson", None), patch.object(fast_write, "orjson", None):
        yield


def exactly(thing):
    """What tells apart any two values that differ, if only in a type or in the sign of zero."""
    if isinstance(thing, Table):
        return thing.names, list(map(exactly, thing.columns))
    return (thing.dtype, thing.shape, repr(thing.tolist())) if isinstance(thing, np.ndarray) else repr(thing)


def answers(value):
    """What a stage can ask of a decoded value, and of its parts."""
    if not isinstance(value, (ListValue, DictValue)):
        return exactly(value.data)
    if (members := value.members()) is not None:
        return repr(value.data), [(key, answers(part)) for key, part in members.items()]
    try:
        array = exactly(value.read_array())
    except RequestError as error:
        array = error.to_json()
    parts = [answers(part) for part in value.fields().values()] if value.fields() else None
    last = answers(value.items()[-1]) if len(value.shape) > 1 else None
    return repr(value.data), array, value.shape, value.count_rows(True), parts, last


def outcome(body, content_type, options):
    formats = active.get()
    try:
        value = formats.read(formats.decoder(content_type, body), body, options)
    except RequestError as error:
        return error.to_json()
    if isinstance(value, Table) and options.columns.keys() & set(value.labels):
        # A column that the signature does not name is never read: no model gets it.
        kept = [place for place, name in enumerate(value.labels) if name in options.columns]
        return value.names, [exactly(value.columns[place]) for place in kept]
    return answers(value_of(value))


def check_same(body, content_type):
    fast = [outcome(body, content_type, options) for options in OPTIONS]
    with patch.object(chunks, "PIECE_BYTES", 3):  # as a large body is read
        assert fast == [outcome(body, content_type, options) for options in OPTIONS]
    with plain_paths():
        assert fast == [outcome(body, content_type, options) for options in OPTIONS]
