"""Reading a request as the Hugging Face toolkit does, for a `predict_fn` that was written for it."""

import csv
import io
from collections.abc import Mapping

import numpy as np

from ....serializers.base import Options
from ....serializers.charsets import to_text
from ....serializers.errors import Misfit, unreadable
from ....serializers.formats.image import Image
from ....serializers.limits import Limits, check_separators
from ....serializers.media import parse_media_type
from ....serializers.values import value_of
from ....serializers.values.names import match_names
from ...common.messages import Body, Request
from ...common.transport import inflate
from ...models.base import Input, numeric
from ...models.estimators.estimator import estimator_in
from ..stages import decode as decoding
from ..stages.base import Call
from ..stages.setup import Setup


def suits(setup: Setup) -> bool:
    """Under `envelope: none`, any script gets a JSON object that no tensor holds."""
    if not (setup.hooks.predict_fn and setup.is_undeclared):
        return False
    if setup.hook_input.kind == "object":
        return setup.settings.envelope in ("auto", "none", "huggingface")
    return setup.settings.envelope == "none"


def decode(request: Request, call: Call) -> Body | Input:
    """The script's own input, or else the body. The script has the envelope, so the reply gets none."""
    setup, is_for_toolkit = call.setup, call.setup.hook_input.kind == "object"
    if is_for_toolkit and (inputs := _unread_inputs(request, setup.limits)):
        return Input(value_of({"inputs": inputs}), "user")
    body = decoding.decode(request, call)
    if is_for_toolkit and isinstance(body.decoder, Image):
        from PIL.Image import fromarray

        return Input(value_of({"inputs": fromarray(body.value.data)}), "user")
    if body.decoder.media_type == "application/json" and body.tail is None and _is_whole(body, setup):
        # It is read again, since lists of numbers have become arrays.
        data = setup.formats.read(body.decoder, body.content, body.options._replace(wants="json"))
        return Input(value_of(data), "user")
    return body


def _is_whole(body: Body, setup: Setup) -> bool:
    """A bare array of numbers stays a tensor: only a script for the PyTorch container takes one."""
    members, is_for_toolkit = body.value.members(), setup.hook_input.kind == "object"
    is_object = members is not None
    estimator = None if is_for_toolkit else estimator_in(setup.model)
    if members and estimator and (estimator.reads_text or match_names(estimator.names, list(members))):
        return False  # it is the estimator's own record, or its columns
    if is_object == is_for_toolkit:
        return is_object
    try:
        numeric(body.value, "float32")
    except Misfit:
        return True
    return False


def lone_result(results: object, call: Call) -> object:
    """A pipeline puts its result for one file in no list, and an `output_fn` for it expects that."""
    is_one = call.input and call.input.is_flat and not call.selection
    return results[0] if is_one and isinstance(results, (list, np.ndarray)) else results


def _unread_inputs(request: Request, limits: Limits) -> object:
    """What the toolkit puts under "inputs" for sound and for CSV, which our own formats read otherwise."""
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
