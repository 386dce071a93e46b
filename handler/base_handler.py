"""The pipeline as a subclass of TorchServe's `BaseHandler`."""

import copy
import importlib
import json
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import torch

from ..serializers.errors import RequestError
from ..serializers.values import value_of
from .common.errors import blame, logged_load
from .common.forks import EndForks
from .common.messages import Request, Response
from .config.environment import export
from .config.folder import Folder
from .loaders.adapters import adapt
from .models.base import Input, Model
from .models.networks.module import Module
from .pipeline.assembly import Assembly, Overrides
from .pipeline.examples import warm_up
from .pipeline.halves import read_request
from .pipeline.runner import Pipeline
from .usercode import streams
from .usercode.context import Context
from .usercode.hooks import Hook, Hooks
from .usercode.import_scope import ImportScope, open_scope
from .usercode.torchserve import early_pieces, safeguards, ts_envelope, worker_rows
from .usercode.torchserve.worker_turns import WorkerTurns

if TYPE_CHECKING:
    BaseHandler = Any
else:
    # Importing it turns TF32 on, which would silently change the results of a model from SageMaker.
    _precision = torch.get_float32_matmul_precision()
    BaseHandler = importlib.import_module("ts.torch_handler.base_handler").BaseHandler
    if torch.get_float32_matmul_precision() != _precision:
        torch.set_float32_matmul_precision(_precision)

safeguards.install()  # at import, since TorchServe may load a subclass by itself

_STAGES = ("preprocess", "inference", "postprocess")


class Handler(BaseHandler):  # type: ignore[misc]
    """Serves a model folder. Override `preprocess`, `inference` or `postprocess`: each gets one request."""

    # Defaults for a subclass whose __init__ does not call its base's.
    model: Any = None
    device: Any = None
    _scope: ImportScope | None = None
    _host_overrides = Overrides(host="torchserve")
    _assembly: Assembly | None = None
    _model: Model | None = None
    _pipeline: Pipeline | None = None
    _served: Any = None
    _is_profiled = False
    _turns: WorkerTurns | None = None

    def load_with(self, context: Context, scope: ImportScope, overrides: Overrides) -> Pipeline:
        """Called by `load`. If TorchServe makes the subclass itself, it calls only `initialize`."""
        self._scope, self._host_overrides = scope, overrides
        self.initialize(context)
        return self.finish_loading(context)

    def initialize(self, context: Context) -> None:
        with logged_load():
            self.context = context
            assembly = self._start(context)
            manifest = (context.manifest or {}).get("model", {})
            context_for_base = copy.copy(context)
            context_for_base.model_yaml_config = copy.deepcopy(context.model_yaml_config or {})
            if assembly.hooks.model_fn or not self._base_loads(manifest):
                # With this manifest, BaseHandler picks the device and calls our _load_torchscript_model.
                context_for_base.manifest = {"model": {"serializedFile": "model.pt"}}
            with assembly.scope:
                super().initialize(context_for_base)
            self.manifest = context.manifest
            if self._model is not None and isinstance(getattr(self.model, "_orig_mod", self.model), _StandIn):
                self.model = self._model.native
            elif self._model is not None:
                self._model.native = self.model  # BaseHandler may have compiled it
            self._served = self.model
            if not self.overrides("initialize"):
                self.finish_loading(context)

    def _start(self, context: Context) -> Assembly:
        # Outside a worker, the variable would only leak to servers that this process starts.
        if not isinstance(context, Context) and not ts_envelope.is_loaded():
            export("TS_DECODE_INPUT_REQUEST", "false")  # the worker's own JSON parse would be wasted
        folder = Folder.at(str(context.system_properties["model_dir"]))
        self._is_profiled = bool(folder.environment.torch_profiler)
        overrides = (
            replace(self._host_overrides, stages={}) if self.overrides("handle") else self._host_overrides
        )
        methods = {name: self._as_hook(name) for name in _STAGES if self.overrides(name)}
        self._assembly = Assembly(folder, context, self._scope or open_scope(folder), overrides, **methods)
        return self._assembly

    def _base_loads(self, manifest: dict[str, Any]) -> bool:
        file = manifest.get("serializedFile", "")
        return (
            file.endswith(".so")
            or (bool(file and manifest.get("modelFile")) and not file.endswith(".safetensors"))
            or (file.endswith(".pt") and self.overrides("_load_torchscript_model"))
        )

    def _load_torchscript_model(self, model_pt_path: str) -> Any:
        assert self._assembly is not None
        if self.overrides("_load_torchscript_model"):
            return super()._load_torchscript_model(model_pt_path)
        self._model = self._assembly.load_model(self.device)
        hooks = self._assembly.hooks
        # BaseHandler calls eval() on the result. The toolkit does not if hooks both load and predict.
        is_users = hooks.model_fn and (hooks.predict_fn or hooks.transform_fn)
        return self._model.native if type(self._model) is Module and not is_users else _StandIn()

    def overrides(self, name: str) -> bool:
        return getattr(type(self), name) is not getattr(Handler, name)

    def _as_hook(self, name: str) -> Hook:
        def hook(context: Context, data: Any) -> Any:
            self.context = context
            return getattr(self, name)(data)

        return hook

    def finish_loading(self, context: Context) -> Pipeline:
        """The pipeline around `self.model`, which a subclass may have loaded or replaced by itself."""
        if self._pipeline is None or self._served is not self.model:
            assembly = self._assembly or self._start(context)
            if self._model is None or self._served is not self.model:
                self._model = adapt(self.model, self.device)
            if self.model is None and self.overrides("handle"):  # it keeps its model elsewhere
                assembly.hooks = replace(assembly.hooks, inference=self._as_hook("inference"))
            if assembly.hooks != Hooks() and not self.overrides("handle"):
                self._turns = WorkerTurns()
            # Stored before the warm-up, in which a subclass's super() calls reach this method again.
            self._served, self._pipeline = self.model, assembly.build(self._model)
            is_ours = not (self._pipeline.hooks.reads or self.overrides("handle") or ts_envelope.is_loaded())
            if is_ours and self._pipeline.decoder_options.wants == "files":
                safeguards.allow_repeats("numbered")
            warm_up(self._pipeline)
            self.context = context
        return self._pipeline

    def handle(self, data: list[Any], context: Context) -> list[Any]:
        start = time.perf_counter()
        self.context = context
        pipeline = self.finish_loading(context)
        if ts_envelope.has_unwrapped(data, context):
            return ts_envelope.answer(pipeline, data, context)
        turns = self._turns
        if turns:
            requests = turns.begin(data, context)
        else:
            requests = [worker_rows.to_request(row, context, index) for index, row in enumerate(data)]
        if not self.overrides("handle"):  # or else the subclass expects whole replies from its base
            for request in requests:
                early_pieces.allow(request)
        if self._is_profiled:
            responses = self._profiled(lambda _: self.answer_requests(requests))
        else:
            responses = self.answer_requests(requests)
        self.context = context
        if type(self) is not Handler or pipeline.settings.profile:
            context.metrics.add_time(
                "HandlerTime", round((time.perf_counter() - start) * 1000, 2), None, "ms"
            )
        if pipeline.settings.profile:
            for stage in ("decode", "predict", "encode"):
                milliseconds = 1000 * sum(response.seconds.get(stage, 0) for response in responses)
                context.metrics.add_time(f"{stage.title()}Time", round(milliseconds, 3), None, "ms")
        if turns:
            return turns.end(requests, list(map(streams.judged, requests, responses)), context)
        return [worker_rows.send(response, context, index) for index, response in enumerate(responses)]

    def answer_requests(self, requests: Sequence[Request]) -> list[Response]:
        """What `handle` does, for a host that has requests and not TorchServe's rows."""
        pipeline = self.finish_loading(self.context)
        special = [self._describe_or_explain(request) for request in requests]
        if not any(special):
            return pipeline(requests)
        return [
            response or pipeline([request])[0] for response, request in zip(special, requests, strict=True)
        ]

    def _describe_or_explain(self, request: Request) -> Response | None:
        """TorchServe marks its describe and explain routes with a header."""
        if request.headers.get("describe") == "True":
            try:
                self.context = request.context
                with EndForks():
                    described = self.describe_handle()
                text = described if isinstance(described, str) else json.dumps(described, indent=2)
                return Response(200, "application/json", text.encode())
            except Exception as error:
                return Response.of_error(blame(error, "describe_handle", request.shown_id))
        if request.headers.get("explain") != "True":
            return None
        if not hasattr(self, "get_insights") and not self.overrides("explain_handle"):
            message = "this model gives no explanations: its handler has no get_insights"
            return Response.of_error(RequestError(message, 400, type="request.rejected"))
        pipeline = self.finish_loading(self.context)
        hooks = replace(pipeline.hooks, explain=self._explain, postprocess=lambda _, items: items)
        return replace(pipeline, hooks=hooks)([request])[0]

    def _explain(self, context: Context, data: Any, rows: list[Any]) -> Any:
        self.context, self.explain = context, True
        return self.explain_handle(data, rows)

    def _profiled(self, run: Callable[[Any], list[Response]]) -> list[Response]:
        """BaseHandler's profiler around the whole pipeline."""
        proxy: Any = copy.copy(self)
        proxy.context, proxy.inference = None, run
        proxy.preprocess = proxy.postprocess = lambda data: data
        responses: list[Response] = proxy._infer_with_profiler(None)[0]
        return responses

    def preprocess(self, data: Any) -> Any:
        """The request's payload as a tensor on the device, as `predict_fn` would get it."""
        if not (isinstance(data, list) and data and isinstance(data[0], dict)):
            return super().preprocess(data)
        request = worker_rows.to_request(data[0], self.context, 0)
        return read_request(self.finish_loading(self.context), request)[0]

    def inference(self, data: Any, *args: Any, **kwargs: Any) -> Any:
        if args:
            return super().inference(data, *args, **kwargs)
        return self.finish_loading(self.context).model.predict(Input(value_of(data), "user", kwargs))

    def postprocess(self, data: Any) -> list[Any]:
        """A list of one item: the value to encode."""
        if self.overrides("preprocess") and isinstance(data, torch.Tensor) and data.shape[:1] == (1,):
            return list(super().postprocess(data))  # written for BaseHandler, where axis 0 is the batch
        return [data]


class _StandIn(torch.nn.Identity):
    """A dummy for BaseHandler to call `eval` and `compile` on, when the real model must be left as it is."""
