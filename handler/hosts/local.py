"""A model in this process, for hosts that are not TorchServe."""

import itertools
import threading
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path

from ...serializers.base import is_installed
from ..common.forks import EndForks
from ..common.messages import Headers, Request, Response
from ..config.folder import Folder
from ..models.huggingface.sentences import Embedder
from ..pipeline.assembly import Assembly
from ..pipeline.runner import Pipeline
from ..usercode import streams
from ..usercode.context import Context
from ..usercode.hooks import Hooks
from ..usercode.plugins import Plugins


class LocalModel:
    def __init__(self, path: str | Path) -> None:
        self.folder = Folder.at(path)
        self._context = Context(self.folder)
        # Ids look like TorchServe's UUIDs, without a system call for each request.
        self._id_prefix, self._numbers = str(uuid.uuid4())[:24], itertools.count()
        self._lock = threading.RLock()  # neither a model nor a hook need be thread-safe
        self.pipeline: Pipeline
        self.plugins: Plugins | None = None
        self.has_own_handle = False
        self.has_torchserve_handler = False
        """Whether TorchServe's defaults apply, since the handler was written for it."""
        self.may_retry = True
        """Whether a request may run a second time."""
        self._answer: streams.Turn
        with EndForks():
            if self._needs_base_handler():
                self._start_handler()
            else:
                self._start_pipeline()
        self.takes_batches = self.pipeline.merges or self.has_torchserve_handler
        """Whether batchSize and maxBatchDelay apply."""

    @property
    def gives_embeddings(self) -> bool:
        """Whether our own stages take texts to vectors, with no user code in the place of one."""
        hooks = self.pipeline.hooks
        is_replaced = hooks.reads or hooks.shapes_reply
        return isinstance(self.pipeline.model, Embedder) and not (is_replaced or self.has_own_handle)

    def _start_pipeline(self) -> None:
        assembly = Assembly(self.folder, self._context)
        assembly.import_hooks()
        self.plugins, assembly.hooks = assembly.plugins, streams.with_criteria(assembly.hooks)
        self.pipeline = assembly.build(assembly.load_model())
        self._answer = _in_turns(self.pipeline)

    def _start_handler(self) -> None:
        from ..models.tensors import default_device
        from ..usercode.torchserve import metrics, stand_in
        from .torchserve import Handler, start

        gpu_id = self._context.system_properties["gpu_id"] = default_device().index
        recorded = self._context.metrics = metrics.Metrics(self.folder)
        handler = start(self._context, lambda: stand_in.new_context(self.folder, gpu_id, recorded))
        if not isinstance(handler, Handler):
            self.has_own_handle = self.has_torchserve_handler = True
            self.may_retry = handler.may_retry
            self.pipeline, self._answer = handler.pipeline, stand_in.StandIn(handler)
            return
        self.pipeline = answering = handler.finish_loading(self._context)
        self.plugins = handler.loaded_plugins()
        self.has_own_handle = handler.overrides("handle")
        if self.has_own_handle:
            hooks = Hooks(handle=lambda own, rows: handler.handle(rows, own))
            answering = answering.with_hooks(streams.with_criteria(hooks))
        self._answer = _in_turns(answering, answering if self.has_own_handle else handler.answer_requests)

    def _needs_base_handler(self) -> bool:
        if self.folder.handler:
            return True
        return is_installed("ts") and (
            "modelFile" in self.folder.manifest or "pt2" in self._context.model_yaml_config
        )

    def request(self, body: bytes, headers: Mapping[str, str]) -> Request:
        request_id = f"{self._id_prefix}{next(self._numbers):012x}"
        lowered = {name.lower(): value for name, value in headers.items()}
        return Request(body, lowered, request_id, self._context.for_request(Headers(headers), request_id))

    def __call__(self, requests: Sequence[Request]) -> list[Response]:
        with self._lock, EndForks():
            return self._answer(requests)


def _in_turns(pipeline: Pipeline, answer: streams.Turn | None = None) -> streams.Turn:
    """Only user code can stream in TorchServe's ways, so other models are spared the work."""
    once = answer or pipeline
    if pipeline.hooks == Hooks():
        return once

    def turn(requests: Sequence[Request]) -> list[Response]:
        return list(map(streams.judged, requests, once(requests)))

    return lambda requests: streams.answer_in_turns(requests, turn, pipeline.settings.max_reply_bytes)
