"""The entry point that archives name as their handler."""

from functools import partial
from typing import Any

from ...common.errors import logged_load
from ...common.forks import EndForks
from ...common.messages import Part
from ...common.stopping import busy
from ...config.environment import Environment, export
from ...service import Overrides, Service, load
from ...usercode.context import Context
from ...usercode.torchserve import safeguards, ts_envelope
from ...usercode.torchserve.entry_point import Handle
from ...usercode.torchserve.worker_turns import WorkerTurns
from . import own_handle, worker_socket

_BUSY_FILE = Environment.read().busy_file
_handlers: dict[str, Handle] = {}

safeguards.install()


def handle(data: list[Any] | None, context: Context) -> list[Any] | None:
    """TorchServe calls this once with no data to load the model, and then for each batch."""
    model_dir = str(context.system_properties["model_dir"])
    if data is None or model_dir not in _handlers:
        with logged_load():
            _handlers[model_dir] = _for_worker(load(model_dir, context, None, Overrides(host="torchserve")))
    with busy(_BUSY_FILE), EndForks():
        return None if data is None else _handlers[model_dir](data, context)


def _for_worker(service: Service) -> Handle:
    info, handle = service.info, service.handle
    assert handle is not None
    if info.is_stock:
        safeguards.allow_repeats("for options")
    if ts_envelope.is_loaded():
        return partial(own_handle.answer_in_envelope, handle)
    if info.has_own_handle and not info.is_stock:
        return partial(own_handle.answer, handle, info.settings.limits)
    worker_socket.buffer_reads()
    if not info.is_stock:
        return handle
    export("TS_DECODE_INPUT_REQUEST", "false")  # each request's body is decoded apart from the others'
    return partial(_answer, service, WorkerTurns())


def _answer(service: Service, turns: WorkerTurns, rows: list[Any], context: Context) -> list[bytes]:
    requests = turns.begin(rows, context)
    for request, row in zip(requests, rows, strict=True):
        given = request.context.get_all_request_header(0)
        types = {name: own["content-type"] for name, own in given.items() if isinstance(own, dict)}
        request.parts = {name: Part(value, types.get(name, "")) for name, value in row.items()}
    return turns.end(requests, service.answer(requests), context)
