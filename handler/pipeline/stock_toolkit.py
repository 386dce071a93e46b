"""The stages that the setting `stock_toolkit` adds, to answer as the SageMaker PyTorch toolkit does."""

import io
import json
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ...serializers.errors import RequestError
from ...serializers.values import ArrayValue
from ..models.base import Input
from .hooks.calling import send_encoded
from .stages.base import Call
from .stages.encode import to_value


def flatten_csv(given: Input, call: Call) -> Input:
    """Read a CSV body of one row or one column as a flat array, as the toolkit does."""
    is_csv = call.body is not None and call.body.decoder.media_type == "text/csv"
    if is_csv and isinstance(given.value, ArrayValue) and 1 in given.value.shape:
        return replace(given, value=ArrayValue(given.value.data.ravel()))
    return given


def encode(prediction: Any, call: Call) -> object:
    """Encode as the toolkit does. A prediction that it could not write is left to our own stages."""
    offer = call.offers[0]
    if call.envelope or offer.params or offer.label not in _ENCODERS or isinstance(prediction, Iterator):
        return prediction
    data = to_value(prediction, call).data if call.input and call.input.is_flat else prediction
    try:
        body = _ENCODERS[offer.label](data.tolist() if hasattr(prediction, "detach") else data)
    except (TypeError, ValueError, RuntimeError):
        return prediction
    return send_encoded((body, offer.label), offer.label, call)


def as_server_error(error: RequestError) -> RequestError:
    """The toolkit calls every failure a 500, unless the script has chosen a status."""
    if error.status not in (400, 406, 415, 422) or error.type == "request.rejected":
        return error
    return RequestError(error.message, 500, type=error.type, location=error.location)


def _json(data: object) -> str:
    def to_list(item: Any) -> object:
        if not hasattr(item, "tolist"):
            raise TypeError(type(item).__name__)
        return item.tolist()

    return json.dumps(data, default=to_list)


def _csv(data: Any) -> str:
    np.savetxt(text := io.StringIO(), data, fmt="%s", delimiter=",")
    return text.getvalue()


def _npy(data: Any) -> bytes:
    np.save(buffer := io.BytesIO(), data, allow_pickle=False)
    return buffer.getvalue()


_ENCODERS: dict[str, Callable[[Any], str | bytes]] = {
    "application/json": _json,
    "text/csv": _csv,
    "application/x-npy": _npy,
}
