"""Under TorchServe, calling a `handle` that takes the worker's rows, and so passes none of our stages."""

import copy
from typing import Any

from ts.utils.util import PredictionException

from ....serializers.errors import RequestError
from ....serializers.limits import Limits
from ...common.errors import blame
from ...common.forks import EndForks
from ...common.messages import Response
from ...common.transport import refuse_repeat
from ...usercode import bodies
from ...usercode.context import Context
from ...usercode.torchserve import worker_rows
from ...usercode.torchserve.entry_point import Handle
from ...usercode.torchserve.stock_handler import failure_status


def answer(handle: Handle, limits: Limits, rows: list[Any], context: Context) -> Any:
    """As on our own server, it gets bodies unpacked, and no form that has lost a field."""
    refusals = {}
    for index, row in enumerate(rows):
        request = worker_rows.to_request({}, context, index)
        try:
            refuse_repeat(request)
            if "content-encoding" in request.headers and "body" in row:
                request.body = bytes(row["body"])
                row["body"] = bytearray(bodies.unpack(request, limits))
        except RequestError as error:
            refusals[index] = worker_rows.send(Response.of_error(error), context, index)
    if not refusals:
        return _call(handle, rows, context)
    others, own = [index for index in range(len(rows)) if index not in refusals], copy.copy(context)
    own.request_processor = [context.request_processor[index] for index in others]
    own.request_ids = dict(enumerate(map(context.get_request_id, others)))
    results = _call(handle, [rows[index] for index in others], own) if others else []
    by_index = dict(zip(others, results, strict=True)) | refusals
    return [by_index[index] for index in range(len(rows))]


def answer_in_envelope(handle: Handle, instances: list[Any], context: Context) -> Any:
    """Under TorchServe's envelope, nothing tells whose each instance is, so a refusal fails them all."""
    for index in range(len(context.request_processor)):
        try:
            refuse_repeat(worker_rows.to_request({}, context, index))
        except RequestError as error:
            raise PredictionException("a form in this batch uses a name twice", error.status) from None
    return _call(handle, instances, context)


def _call(handle: Handle, rows: list[Any], context: Context) -> Any:
    try:
        with EndForks():
            return handle(rows, context)
    except PredictionException:
        raise
    except Exception as error:  # the worker would choose the status by the words of the message
        blame(error, "handle", str(context.get_request_id(0)))  # for the log
        status = failure_status(error)
        raise PredictionException(
            "Out of resources" if status == 507 else "Prediction failed", status
        ) from None
