"""Giving `predict_fn` the request as the Hugging Face toolkit does: the whole object, as plain JSON.

A script of that kind may also be written for a tensor or for bare text. So it gets those where they can hold
the request, unless its source reads the key "inputs" or it fails on them.
"""

import csv
import io
from collections.abc import Mapping

import numpy as np

from ....serializers.base import Options
from ....serializers.charsets import to_text
from ....serializers.errors import Misfit, RequestError, last_line, unreadable
from ....serializers.formats.image import Image
from ....serializers.limits import Limits, check_separators
from ....serializers.media import parse_media_type
from ....serializers.values import value_of
from ...common.messages import Body, Request
from ...common.transport import inflate
from ...models.base import Input
from ..stages import decode as decoding
from ..stages import unwrap as unwrapping
from ..stages.base import Call, Samples
from ..stages.setup import Setup
from . import toolkit

_WRONG_KIND = (AttributeError, TypeError, LookupError)


def suits(setup: Setup) -> bool:
    may_want_it = setup.hooks.is_huggingface or setup.settings.envelope == "none"
    return bool(setup.hooks.predict_fn) and may_want_it and setup.is_undeclared


def decode(request: Request, call: Call) -> Body | Input:
    try:
        return decoding.decode(request, call)
    except RequestError as refusal:
        if refusal.status == 413 or not (whole := _whole(call)):
            raise
        return whole


def unwrap(body: Body | Input, call: Call) -> Input | Samples:
    if isinstance(body, Input):
        return body
    try:
        given = unwrapping.unwrap(body, call)
    except RequestError as refusal:
        if not refusal.type.startswith("envelope.") or not (whole := _whole(call)):
            raise
        return whole
    lacks_inputs = call.envelope.key == "inputs" if call.envelope else body.value.members() is None
    if (call.setup.hooks.reads_inputs_key and lacks_inputs) or (isinstance(given, Input) and given.params):
        return _whole(call) or given
    return given


def predict_fn(given: Input, call: Call) -> object:
    envelope = call.envelope
    try:
        return toolkit.predict_fn(given, call)
    except (Misfit, *_WRONG_KIND) as error:
        first, is_sample = error, envelope is not None and envelope.is_per_sample
        if given.origin == "user" or is_sample or not (whole := _whole(call)):
            raise
    try:
        return toolkit.predict_fn(whole, call)
    except _WRONG_KIND as second:
        if call.setup.hooks.reads_inputs_key or _takes_dict(first, second):
            raise
        if isinstance(first, Misfit):
            note = f". On the plain JSON, predict_fn raised {type(second).__name__}: {last_line(second)}"
            first = Misfit(first.type, first.problem + note, first.path)
    call.envelope, call.input = envelope, given
    raise first


def lone_result(results: object, call: Call) -> object:
    """A pipeline puts its result for one file in no list, and an `output_fn` for it expects that."""
    is_one = call.input and call.input.is_flat and not call.selection
    return results[0] if is_one and isinstance(results, (list, np.ndarray)) else results


def _whole(call: Call) -> Input | None:
    """The request as the toolkit reads it. The script has the envelope then, so the reply gets none."""
    body, setup = call.body, call.setup
    if body is not None and body.decoder.media_type == "application/json":
        if body.tail is not None or (body.value.members() is None and not setup.hooks.is_huggingface):
            return None
        with setup.format_turn:  # it is read again, since lists of numbers have become arrays
            data = setup.formats.read(body.decoder, body.content, body.options._replace(wants="json"))
    elif setup.hooks.is_huggingface and (inputs := _inputs(call.request, body, setup.limits)):
        data = {"inputs": inputs}
    else:
        return None
    call.envelope, call.input = None, Input(value_of(data), "user")
    return call.input


def _inputs(request: Request, body: Body | None, limits: Limits) -> object:
    if body is not None and isinstance(body.decoder, Image):
        from PIL.Image import fromarray

        return fromarray(body.value.data)
    name, params = parse_media_type(request.content_type)
    if name.startswith("audio/"):
        return inflate(request, limits)
    return _csv_inputs(inflate(request, limits), params, limits) if name == "text/csv" else None


def _csv_inputs(content: bytes, params: Mapping[str, str], limits: Limits) -> object:
    """The column "inputs", or records of questions and contexts."""
    check_separators(content, [b",", b"\n"], limits)
    rows = csv.DictReader(io.StringIO(to_text(content, Options(params)), newline=""), strict=True)
    try:
        if not {"inputs", "question", "context"} & set(names := rows.fieldnames or ()):
            return None
        records = []
        for record in rows:
            if None in record or None in record.values():
                raise csv.Error(f"expected {len(names)} cells, as in the header: quote text with commas")
            records.append(record)
    except csv.Error as error:
        row = rows.reader.line_num
        raise unreadable("csv.syntax", f"text/csv: row {row}: {error}", row=row) from None
    return [record["inputs"] for record in records] if "inputs" in names else records


def _takes_dict(first: Exception, second: Exception) -> bool:
    """Whether a script that has failed on both forms is one for the whole object."""
    return isinstance(second, KeyError) or hasattr(dict, getattr(first, "name", None) or "")
