"""The entry point that archives name as their handler."""

from collections.abc import Callable
from functools import partial
from typing import Any

from ...base_handler import Handler
from ...common.errors import LoadError, logged_load
from ...common.forks import EndForks
from ...common.messages import Part
from ...common.stopping import busy
from ...config.bundled_wheels import use_bundled_wheels
from ...config.environment import Environment, export
from ...config.folder import Folder
from ...usercode.context import Context
from ...usercode.import_scope import ImportScope
from ...usercode.torchserve import entry_point, safeguards, ts_envelope
from ...usercode.torchserve.stock_handler import StockHandler, working_in
from ...usercode.torchserve.worker_turns import WorkerTurns
from . import own_handle, worker_socket

__all__ = ["Handler", "handle", "start"]

_BUSY_FILE = Environment.read().busy_file
_handlers: dict[str, entry_point.Handle] = {}

safeguards.install()  # at import, since TorchServe may load a subclass of `Handler` by itself


def handle(data: list[Any] | None, context: Context) -> list[Any] | None:
    """TorchServe calls this once with no data to load the model, and then for each batch."""
    model_dir = str(context.system_properties["model_dir"])
    if data is None or model_dir not in _handlers:
        _handlers[model_dir] = _for_worker(start(context), context)
    with busy(_BUSY_FILE), EndForks():
        return None if data is None else _handlers[model_dir](data, context)


def start(context: Context, stock_context: Callable[[], Context] | None = None) -> Handler | StockHandler:
    """The folder's handler, or else the plain one, loaded. One for TorchServe may get another context."""
    with logged_load():
        folder = Folder.at(str(context.system_properties["model_dir"]))
        use_bundled_wheels(folder.path)
        scope = ImportScope(folder.import_paths)
        with scope:
            with working_in(folder):
                found = entry_point.find(folder)
                if isinstance(found, entry_point.EntryPoint):
                    return StockHandler(found, folder, stock_context() if stock_context else context, scope)
            handler = found()
            handler.scope = scope
            handler.initialize(context)
            handler.finish_loading(context)
    return handler


def _for_worker(handler: Handler | StockHandler, context: Context) -> entry_point.Handle:
    if isinstance(handler, StockHandler) and handler.is_async:
        raise LoadError("an asynchronous handler cannot be repackaged: give TorchServe the original archive")
    if isinstance(handler, StockHandler):
        safeguards.allow_repeats("for options")
    if ts_envelope.is_loaded():
        return partial(own_handle.answer_in_envelope, handler.handle)
    if isinstance(handler, Handler) and handler.overrides("handle"):
        return partial(own_handle.answer, handler.handle, handler.finish_loading(context).limits)
    worker_socket.buffer_reads()
    if isinstance(handler, Handler):
        return handler.handle
    export("TS_DECODE_INPUT_REQUEST", "false")  # a second try needs the bytes
    return partial(_answer, handler, WorkerTurns())


def _answer(handler: StockHandler, turns: WorkerTurns, rows: list[Any], context: Context) -> list[bytes]:
    requests = turns.begin(rows, context)
    for request, row in zip(requests, rows, strict=True):
        given = request.context.get_all_request_header(0)
        types = {name: own["content-type"] for name, own in given.items() if isinstance(own, dict)}
        request.parts = {name: Part(value, types.get(name, "")) for name, value in row.items()}
    return turns.end(requests, handler(requests), context)
