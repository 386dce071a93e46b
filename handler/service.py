"""The one way in: every host and command gets its model from `load`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..serializers.base import is_installed
from .common.errors import LoadError
from .common.forks import EndForks
from .common.messages import Request, Response
from .config.environment import ONNX_THREADS, Environment, exporting_default
from .config.folder import Folder
from .info import Info, info_of
from .media.huggingface.locations import guard_libraries
from .models.base import Device
from .pipeline.assembly import Assembly, Overrides, tune_process
from .pipeline.examples import example_file, warm_up
from .pipeline.first_use import import_ahead
from .pipeline.runner import Pipeline
from .usercode import streams
from .usercode.context import Context
from .usercode.hooks import Hooks
from .usercode.import_scope import ImportScope, open_scope

if TYPE_CHECKING:
    from .usercode.torchserve.entry_point import EntryPoint

__all__ = ["Info", "Overrides", "Service", "load"]


@dataclass(frozen=True)
class Service:
    """A loaded model."""

    info: Info
    answer: Callable[[Sequence[Request]], list[Response]]
    """Gives one response for each request, and raises nothing but Ctrl-C."""
    close: Callable[[], None]
    """Takes the folder's modules out of the process."""
    handle: Callable[[Any, Any], Any] | None = None
    """If a handler serves the folder: its own `handle`, which takes the rows of a TorchServe worker."""
    pipeline: Pipeline | None = None
    """For our `input_fn` and `output_fn` under the toolkit, which each run half of its stages."""


def load(
    folder: str | Path | Folder,
    context: Any = None,
    device: Device = None,
    overrides: Overrides | None = None,
) -> Service:
    """Load a model folder. `context` is what user code gets, and is made here if the host has none."""
    overrides = overrides or Overrides()
    folder = folder if isinstance(folder, Folder) else Folder.at(folder)
    folder = replace(folder, environment=Environment.read(overrides.variables))
    if context is None and overrides.host == "local":
        context = Context(folder)
    # ONNX Runtime ignores OMP_NUM_THREADS, and this reaches the sessions that user code makes too.
    with EndForks(), exporting_default(ONNX_THREADS, folder.environment.threads):
        if _needs_handler(folder, context, overrides):
            return _load_handler(folder, context, device, overrides)
        return _load_pipeline(folder, context, device, overrides)


def _needs_handler(folder: Folder, context: Any, overrides: Overrides) -> bool:
    """Only `BaseHandler` builds a model from a manifest's `modelFile`, or compiles one as `pt2` says."""
    if overrides.host != "local":
        return overrides.host == "torchserve"
    is_for_base = "modelFile" in folder.manifest or "pt2" in context.model_yaml_config
    return bool(folder.handler) or (is_for_base and is_installed("ts"))


def _load_pipeline(folder: Folder, context: Any, device: Device, overrides: Overrides) -> Service:
    assembly = Assembly(folder, context, open_scope(folder, is_shared=overrides.host == "toolkit"), overrides)
    pipeline = assembly.build(assembly.load_model(device))
    if not overrides.is_codec:
        warm_up(pipeline)
    answer = _in_turns(pipeline) if overrides.host == "local" else pipeline
    return Service(info_of(pipeline), answer, pipeline.scope.close, pipeline=pipeline)


def _load_handler(folder: Folder, context: Any, device: Device, overrides: Overrides) -> Service:
    # These import torch and TorchServe, which other models may not have.
    from .base_handler import Handler
    from .models.tensors import choose_device
    from .usercode.torchserve import entry_point, metrics

    if overrides.host == "local":
        context.system_properties["gpu_id"] = choose_device(device).index
        context.metrics = metrics.Metrics(folder)
        import_ahead(["prometheus_client"])  # for the first metric that the handler records
    scope = open_scope(folder)
    with scope:
        found = entry_point.find(folder, Handler)
        if isinstance(found, entry_point.EntryPoint):
            return _load_stock_handler(found, folder, context, scope, overrides)
        handler = found()
        pipeline = handler.load_with(context, scope, overrides)
    info = info_of(pipeline, has_own_handle=handler.overrides("handle"))
    if info.has_own_handle:
        hooks = streams.with_criteria(Hooks(handle=lambda own, rows: handler.handle(rows, own)))
        answer = _in_turns(replace(pipeline, hooks=hooks))
    else:
        answer = _in_turns(pipeline, handler.answer_requests)
    return Service(info, answer, scope.close, handler.handle, pipeline)


def _load_stock_handler(
    entry: "EntryPoint", folder: Folder, context: Any, scope: ImportScope, overrides: Overrides
) -> Service:
    from .usercode.torchserve.stand_in import StandIn, new_context
    from .usercode.torchserve.stock_handler import StockHandler

    is_local = overrides.host == "local"
    if entry.is_async and not is_local:
        raise LoadError("an asynchronous handler cannot be repackaged: give TorchServe the original archive")
    guard_libraries()
    handler = StockHandler(entry, folder, new_context(folder, context) if is_local else context, scope)
    tune_process(handler.settings)
    info = Info(
        folder,
        handler.settings,
        scope.formats,
        loader=f"TorchServe handler {entry.name}",
        stages="handle",
        hooks=Hooks(handle=handler.handle),
        example=example_file(folder, handler.settings),
        is_stock=True,
        has_own_handle=True,
        takes_batches=True,
        may_retry=handler.may_retry,
    )
    return Service(
        info, StandIn(handler, entry.is_async) if is_local else handler, scope.close, handler.handle
    )


def _in_turns(pipeline: Pipeline, once: streams.Turn | None = None) -> streams.Turn:
    """Repeat the pipeline, or `once` in its place, while user code streams. See `usercode/streams.py`."""
    once = once or pipeline
    if pipeline.hooks == Hooks():
        return once

    def turn(requests: Sequence[Request]) -> list[Response]:
        return list(map(streams.judged, requests, once(requests)))

    return lambda requests: streams.answer_in_turns(requests, turn, pipeline.settings.max_reply_bytes)
