"""The one way from requests to responses. It does no I/O: hosts are adapters around it."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ..serializers.base import Options
from ..serializers.errors import Misfit
from ..serializers.negotiation import Offer
from ..serializers.predictions import to_value
from ..serializers.shaping import only_row
from . import raw
from .complaints import as_rejection
from .errors import blame
from .hooks import Hooks
from .messages import Request, Response
from .models.base import Input, Model
from .reading import Body, read_body
from .scope import Scope
from .settings import Settings
from .signatures import Signature


@dataclass(slots=True)
class Call:
    """One request on its way through."""

    request: Request
    stage: str = "negotiate"
    offers: Sequence[Offer] = ()
    body: Body | None = None
    input: Input | None = None
    prediction: Any = None
    response: Response | None = None


class Pipeline:
    def __init__(
        self, model: Model, hooks: Hooks, settings: Settings, scope: Scope, signature: Signature | None
    ) -> None:
        self.model = model
        self.hooks = hooks
        self.settings = settings
        self.scope = scope
        self.formats = scope.formats
        self._default_accept = os.environ.get("SAGEMAKER_DEFAULT_INVOCATIONS_ACCEPT") or model.reply_type
        self.signature = signature
        wants = "bytes" if settings.raw_bytes else "numbers" if hooks.predict_fn else model.wants
        is_batch = os.environ.get("SAGEMAKER_BATCH", "").lower() == "true"
        self.reading = (signature.options if signature else Options(wants=wants))._replace(
            line_per_row=is_batch
        )
        self._writing = Options(
            {"nonfinite": settings.nonfinite, **model.reply_params}, line_per_row=is_batch
        )

    def __call__(self, requests: Sequence[Request]) -> list[Response]:
        """One response for each request. Never raises."""
        calls = [Call(request) for request in requests]
        with self.scope.entered():
            for call in calls:
                self._run(call, *self._steps)
        return [call.response for call in calls if call.response is not None]

    def with_hooks(self, hooks: Hooks) -> "Pipeline":
        return Pipeline(self.model, hooks, self.settings, self.scope, self.signature)

    def decode_for_hook(self, call: Call) -> Any:
        """Only the reading side, for user code that calls it by itself. Raises `RequestError`."""
        try:
            self._decode(call)
            assert call.input is not None
            return self.model.for_hook(call.input)
        except Misfit as misfit:
            assert call.body is not None
            raise call.body.locate(misfit) from None

    def encode_for_hook(self, call: Call) -> Response:
        """Only the writing side."""
        self._run(call, self._negotiate, self._write)
        assert call.response is not None
        return call.response

    @property
    def _steps(self) -> tuple[Callable[[Call], None], ...]:
        if self.hooks.transform_fn:
            return (self._transform,)
        return (self._negotiate, self._read, self._predict, self._write)

    def _run(self, call: Call, *steps: Callable[[Call], None]) -> None:
        try:
            for step in steps:
                step(call)
        except BaseException as error:  # SystemExit too: a hook must not end the worker
            call.response = self.fail(call, error)

    def fail(self, call: Call, error: BaseException) -> Response:
        if isinstance(error, Misfit) and call.body is not None:
            error = call.body.locate(error)
        return Response.of_error(blame(error, call.stage, call.request.id))

    def _negotiate(self, call: Call) -> None:
        if not self.hooks.output_fn:
            call.offers = self.formats.offers(call.request.headers.get("accept", ""), self._default_accept)

    def _read(self, call: Call) -> None:
        request, hooks = call.request, self.hooks
        call.stage = "decode"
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

    def _decode(self, call: Call) -> None:
        body = call.body = read_body(call.request, self.formats, self.reading, self._options_of_input)
        if self.signature is None:
            call.input = Input(body.value, "typed" if body.has_dtypes else "text")
        else:
            value, is_flat = self.signature.conform(body.value)
            call.input = Input(value, "signature", is_flat=is_flat)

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

    def _write(self, call: Call) -> None:
        hooks, context, prediction = self.hooks, call.request.context, call.prediction
        if hooks.postprocess:
            call.stage = "postprocess"
            prediction = raw.only_item(hooks.postprocess(context, prediction))
        if hooks.output_fn:
            call.stage = "output_fn"
            accept = raw.toolkit_accept(call.request, self._default_accept)
            response = raw.to_response(
                hooks.output_fn(context, prediction, accept), accept, context, self._writing
            )
        elif hooks.postprocess and _is_finished(prediction, context):
            response = raw.to_response(
                prediction, call.request.headers.get("accept", ""), context, self._writing
            )
        else:
            response = self._encode(call, prediction)
        self._finish(call, response)

    def _encode(self, call: Call, prediction: Any) -> Response:
        call.stage = "encode"
        value, given = to_value(prediction), call.input
        if given and given.is_flat:
            value = only_row(value)
        if (
            isinstance(value, str)
            and self.model.raw_text
            and self.settings.raw_text
            and call.offers[0].label == "application/json"
        ):
            return Response(200, "application/json", value.encode())
        body, label = self.formats.write(
            value, call.offers, self._writing._replace(rows=given.rows if given else None)
        )
        return Response(200, label, body)

    def _transform(self, call: Call) -> None:
        assert self.hooks.transform_fn is not None
        request = call.request
        arguments = raw.toolkit_body(request, self.reading.limits)
        accept = raw.toolkit_accept(request, self._default_accept)
        call.stage = "transform_fn"
        result = self.hooks.transform_fn(request.context, self.model.native, *arguments, accept)
        self._finish(call, raw.to_response(result, accept, request.context, self._writing))

    def _finish(self, call: Call, response: Response) -> None:
        raw.apply_context(response, call.request.context)
        call.response = response


def _is_finished(item: Any, context: Any) -> bool:
    is_labelled_text = isinstance(item, str) and bool(context.get_response_content_type(0))
    return is_labelled_text or isinstance(item, (bytes, bytearray))
