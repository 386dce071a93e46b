"""What TorchServe's front end and worker do for a handler, where neither is running."""

import asyncio
import importlib
import time
import weakref
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import ts
from ts.context import Context
from ts.utils.util import list_classes_from_module

from ....serializers.errors import RequestError
from ...common.errors import loading
from ...common.messages import Request, Response
from ...common.transport import torchserve_fields
from ...config.folder import Folder
from ..streams import answer_in_turns
from .stock_handler import StockHandler

_ADDED_HEADERS = {"explain": "False", "url_path": ""}


def new_context(folder: Folder, ours: Any) -> Context:
    """TorchServe's own context, with the device and the metrics of ours."""
    config, gpu_id = folder.config(), ours.system_properties["gpu_id"]
    batch_size = (config | folder.server_settings).get("batchSize", 1)
    return Context(
        folder.name, str(folder.path), None, batch_size, gpu_id, ts.__version__, True, ours.metrics, config
    )


class StandIn:
    def __init__(self, handler: StockHandler, is_async: bool) -> None:
        self._handler = handler
        if is_async:
            # One loop for all batches, since a handler keeps tasks and queues that belong to it.
            loop, begin = asyncio.new_event_loop(), handler.handle
            weakref.finalize(self, loop.close)
            handler.handle = lambda rows, context: loop.run_until_complete(begin(rows, context))
        if name := handler.folder.environment.service_envelope:
            with loading(f"importing TorchServe's envelope {name}"):
                module = importlib.import_module(f"ts.torch_handler.request_envelope.{name}")
                handler.handle = list_classes_from_module(module)[0](handler.handle).handle

    def __call__(self, requests: Sequence[Request]) -> list[Response]:
        read = list(map(_with_fields, requests))
        readable = [each for each in read if isinstance(each, Request)]
        answers = iter(answer_in_turns(readable, self._turn, self._handler.settings.max_reply_bytes))
        return [next(answers) if isinstance(each, Request) else each for each in read]

    def _turn(self, requests: Sequence[Request]) -> list[Response]:
        context, start = self._handler.context, time.perf_counter()
        context.cl_socket = requests[0].context.cl_socket
        responses = self._handler(requests)
        seconds = time.perf_counter() - start
        context.metrics.add_time("PredictionTime", round(seconds * 1000, 2))
        for response in responses:
            response.seconds = {"predict": seconds}
        return responses


def _with_fields(request: Request) -> Request | Response:
    """TorchServe passes the query on from /invocations only, and adds headers on its other routes."""
    if request.route == "grpc":  # its inputs are the fields already
        return request
    query = request.parts if request.route == "invocations" else None
    if request.route != "invocations":
        headers = request.context.get_all_request_header(0)
        headers.update({name: text for name, text in _ADDED_HEADERS.items() if name not in request.headers})
    try:
        return replace(request, parts={**(query or {}), **torchserve_fields(request)})
    except RequestError as error:
        return Response.of_error(error)
