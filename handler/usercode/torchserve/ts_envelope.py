"""Running under one of TorchServe's own request envelopes, which hand over bare instances."""

import json
import sys
from typing import Any

from ts.utils.util import PredictionException

from ...common.messages import Request
from ..context import Context, view
from ..streams import Turn


def is_loaded() -> bool:
    """The worker imports its envelope before it loads the model, and tells the handler nothing."""
    return "ts.torch_handler.request_envelope.base" in sys.modules


def has_unwrapped(data: list[Any], context: Context) -> bool:
    if len(data) != len(context.request_processor) or not all(isinstance(row, dict) for row in data):
        return True
    if not is_loaded() or not any(row and not row.keys() & {"body", "data"} for row in data):
        return False
    return "body" in context.get_all_request_header(0)  # or else the rows are the fields of forms


def answer(turn: Turn, instances: list[Any], context: Context) -> list[Any]:
    """A JSON value for each instance. Whose each instance is has been lost, so an error fails them all."""
    requests = []
    for instance in instances:
        headers = {"accept": "application/json"}
        if isinstance(instance, (bytes, bytearray)):
            body = bytes(instance)
        else:
            body, headers["content-type"] = json.dumps(instance).encode(), "application/json"
        requests.append(Request(body, headers, str(context.get_request_id(0)), view(context, 0)))
    responses = turn(requests)
    bodies = [response.whole() for response in responses]
    for response in responses:
        if response.error is not None:
            # With company in the batch, the message would show one client's data to another.
            alone = len(context.request_processor) == 1
            message = response.error.message if alone else "a request in this batch failed"
            raise PredictionException(ascii(message)[1:-1], response.status)
    return list(map(json.loads, bodies))
