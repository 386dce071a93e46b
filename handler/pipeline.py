"""The one way from requests to responses. It does no I/O: hosts are adapters around it."""

from collections.abc import Callable, Sequence
from time import perf_counter
from typing import Any

from ..serializers.base import Options
from ..serializers.errors import Misfit
from . import raw
from .call import Call
from .complaints import as_rejection
from .errors import blame
from .hooks import Hooks
from .merging import compatible, predict_merged
from .messages import Request, Response
from .models.base import Input, Model
from .reading import read_body
from .scope import Scope
from .settings import Settings
from .signatures import Signature
from .writing import Writer


class Pipeline:
    def __init__(
        self, model: Model, hooks: Hooks, settings: Settings, scope: Scope, signature: Signature | None
    ) -> None:
        self.model = model
        self.hooks = hooks
        self.settings = settings
        self.scope = scope
        self.signature = signature
        self.formats = scope.formats
        wants = "bytes" if settings.raw_bytes else "numbers" if hooks.predict_fn else model.wants
        reading = signature.options if signature else Options(wants=wants)
        self.reading = reading._replace(line_per_row=settings.is_batch_transform)
        self._writer = Writer(model, hooks, settings, self.formats)
        # User code is called once for each request.
        self.merges = settings.merge_batches and not (hooks.reads or hooks.predicts)

    def __call__(self, requests: Sequence[Request]) -> list[Response]:
        """One response for each request. Never raises."""
        calls = [Call(request) for request in requests]
        with self.scope.entered():
            if self.merges and len(calls) > 1:
                self._run_merged(calls)
            else:
                for call in calls:
                    self._run_alone(call)
        return [self._response(call) for call in calls]

    def with_hooks(self, hooks: Hooks) -> "Pipeline":
        return Pipeline(self.model, hooks, self.settings, self.scope, self.signature)

    def decode_for_hook(self, call: Call) -> Any:
        """Only the reading side, for user code that calls it by itself. Raises `RequestError`."""
        try:
            return self.model.for_hook(self._decode(call))
        except Misfit as misfit:
            raise call.body.locate(misfit) if call.body else misfit from None

    def encode_for_hook(self, call: Call) -> Response:
        """Only the writing side."""
        self._run(call, "decode", self._writer.negotiate)
        self._run(call, "encode", self._writer.write)
        return self._response(call)

    def fail(self, call: Call, error: BaseException) -> Response:
        if isinstance(error, Misfit) and call.body is not None:
            error = call.body.locate(error)
        return Response.of_error(blame(error, call.stage, call.request.id))

    def _run_alone(self, call: Call) -> None:
        if self.hooks.transform_fn:
            self._run(call, "predict", self._transform)
        else:
            self._run(call, "decode", self._read)
            self._run(call, "predict", self._predict)
            self._run(call, "encode", self._writer.write)

    def _run_merged(self, calls: list[Call]) -> None:
        for call in calls:
            self._run(call, "decode", self._read)
        keep_native = bool(self.hooks.output_fn or self.hooks.postprocess)
        for group in compatible([call for call in calls if call.response is None], self.model):
            start = perf_counter()
            is_merged = len(group) > 1 and predict_merged(group, self.model, keep_native)
            seconds = perf_counter() - start
            for call, _ in group:
                call.seconds["predict"] = seconds
                if not is_merged:
                    self._run(call, "predict", self._predict)
                self._run(call, "encode", self._writer.write)

    def _run(self, call: Call, name: str, step: Callable[[Call], None]) -> None:
        """Take one step, unless the call has its answer already."""
        if call.response is None:
            start = perf_counter()
            try:
                step(call)
            except BaseException as error:  # SystemExit too: a hook must not end the worker
                call.response = self.fail(call, error)
            call.seconds[name] = perf_counter() - start

    def _response(self, call: Call) -> Response:
        assert call.response is not None
        call.response.seconds = call.seconds
        return call.response

    def _read(self, call: Call) -> None:
        request, hooks = call.request, self.hooks
        self._writer.negotiate(call)
        if hooks.preprocess:
            row = raw.worker_row(request, self.reading.limits)
            call.stage = "preprocess"
            call.input = Input(hooks.preprocess(request.context, [row]), "user")
        elif hooks.input_fn:
            arguments = raw.toolkit_body(request, self.reading.limits)
            call.stage = "input_fn"
            call.input = Input(hooks.input_fn(request.context, *arguments), "user")
        else:
            self._decode(call)

    def _decode(self, call: Call) -> Input:
        body = call.body = read_body(call.request, self.formats, self.reading, self._options_of_input)
        if self.signature is None:
            call.input = Input(body.value, "typed" if body.has_dtypes else "text")
        else:
            value, is_flat = self.signature.conform(body.value)
            call.input = Input(value, "signature", is_flat=is_flat)
        return call.input

    def _options_of_input(self, name: str) -> Options:
        return self.signature.options_of(name) if self.signature else self.reading

    def _predict(self, call: Call) -> None:
        assert call.input is not None
        given, hooks, context = call.input, self.hooks, call.request.context
        try:
            if hooks.inference:
                call.stage = "inference"
                call.prediction = hooks.inference(context, self.model.for_hook(given))
            elif hooks.predict_fn:
                call.stage = "predict_fn"
                call.prediction = hooks.predict_fn(context, self.model.for_hook(given), self.model.native)
            else:
                call.stage = "predict"
                call.prediction = self.model.predict(given)
        except Exception as error:
            raise as_rejection(error, given, in_hook=call.stage != "predict") or error from None

    def _transform(self, call: Call) -> None:
        assert self.hooks.transform_fn is not None
        arguments = raw.toolkit_body(call.request, self.reading.limits)
        accept = self._writer.accept_for_hook(call)
        call.stage = "transform_fn"
        result = self.hooks.transform_fn(call.request.context, self.model.native, *arguments, accept)
        self._writer.write_raw(call, result, accept)
