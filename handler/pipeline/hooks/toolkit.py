"""Each kind of hook as a stage: what it is given, and what is made of its result."""

from functools import cached_property
from types import SimpleNamespace
from typing import Any

import numpy as np

from ....serializers.values import Value, from_prediction, value_of
from ...messages import Request, Response
from ...models.base import Input
from ...models.parameters import require_known
from ...usercode import bodies
from ...usercode.hooks import Hook
from ..stages.encode import Writer
from ..stages.setup import Setup
from ..stages.base import Call


class HookStages:
    """A method is chosen only if the hook of its name exists.

    Those that return a response hold their turn for the hook alone, and not while a stream is sent.
    """

    def __init__(self, setup: Setup, writer: Writer) -> None:
        self._setup, self._writer, self._limits = setup, writer, setup.settings.limits
        self._hooks: Any = setup.hooks

    # The SageMaker toolkit's functions.

    def input_fn(self, request: Request, call: Call) -> Input:
        body = bodies.toolkit_body(request, self._limits, self._hooks.gets_exact_body)
        return Input(value_of(self._hooks.input_fn(request.context, *body)), "user")

    def predict_fn(self, given: Input, call: Call) -> object:
        return self._predict(self._hooks.predict_fn, given, call, self._setup.model.native)

    def output_fn(self, prediction: object, call: Call) -> Response:
        accept = self._writer.accept_for_hook(call.request)
        with self._setup.scope:
            reply = self._hooks.output_fn(call.request.context, prediction, accept)
        return self._writer.send_encoded(reply, accept, call)

    def transform_fn(self, request: Request, call: Call) -> Response:
        body, accept = bodies.toolkit_body(request, self._limits), self._writer.accept_for_hook(request)
        with self._setup.scope:
            reply = self._hooks.transform_fn(request.context, self._setup.model.native, *body, accept)
        return self._writer.send_encoded(reply, accept, call)

    # A handler's methods.

    def preprocess(self, request: Request, call: Call) -> Input:
        rows = [bodies.worker_row(request, self._limits)]
        return Input(value_of(self._hooks.preprocess(request.context, rows)), "user")

    def inference(self, given: Input, call: Call) -> object:
        return self._predict(self._hooks.inference, given, call)

    def explain(self, given: Input, call: Call) -> object:
        return self._predict(
            self._hooks.explain, given, call, [bodies.worker_row(call.request, self._limits)]
        )

    def postprocess(self, prediction: object, call: Call) -> object:
        context = call.request.context
        item = bodies.only_item(self._hooks.postprocess(context, prediction))
        is_labelled_text = isinstance(item, str) and context.get_response_content_type(0)
        if not self._hooks.output_fn and (is_labelled_text or isinstance(item, (bytes, bytearray))):
            return self._writer.send_encoded(item, call.request.headers.get("accept", ""), call)
        return item

    def handle(self, request: Request, call: Call) -> Response:
        bodies.toolkit_body(request, self._limits)  # refuses broken gzip, forms and text
        rows = [bodies.worker_row(request, self._limits, decode=False)]
        with self._setup.scope:
            (reply,) = self._hooks.handle(request.context, rows)
        return self._writer.send_encoded(reply, self._writer.accept_for_hook(request), call)

    def _predict(self, hook: Hook, given: Input, call: Call, *arguments: object) -> object:
        require_known(given.params)  # a hook has no way to get them
        if estimator_hook := self._setup.estimator_hook:
            return estimator_hook.call(lambda data: hook(call.request.context, data, *arguments), given)
        return hook(call.request.context, self._setup.for_hook(given), *arguments)

    # Cortex's functions, around each sample.

    def pre_inference(self, given: Input, call: Call) -> Input:
        inputs, _ = self._metadata
        return Input(
            from_prediction(self._hooks.pre_inference(call.request.context, given.value.json(), inputs)),
            "untyped",
        )

    def post_inference(self, prediction: Value, call: Call) -> Value:
        _, outputs = self._metadata
        is_session = outputs and not self._hooks.predicts
        result = _as_session_gives(prediction.data, outputs) if is_session else prediction.data
        return from_prediction(self._hooks.post_inference(call.request.context, result, outputs))

    @cached_property
    def _metadata(self) -> tuple[list[Any], list[Any]]:
        """Objects with a name, a shape and a type, as an ONNX session has for its inputs and outputs."""
        native, signature = self._setup.model.native, self._setup.signature
        if hasattr(native, "get_inputs") and hasattr(native, "get_outputs"):
            return native.get_inputs(), native.get_outputs()
        specs = signature.inputs.items() if signature else ()
        return [SimpleNamespace(name=name, shape=spec.shape, type=spec.dtype) for name, spec in specs], []


def _as_session_gives(prediction: Any, outputs: list[Any]) -> list[Any]:
    """Hooks written for an ONNX model index a list of its outputs, each with its batch axis."""
    parts = [prediction[each.name] for each in outputs] if len(outputs) > 1 else [prediction]
    return [
        [value_of(part).json()] if _lost_batch_axis(part, each) else value_of(part).json()
        for part, each in zip(parts, outputs, strict=True)
    ]


def _lost_batch_axis(part: Any, output: Any) -> bool:
    if output.type.startswith("seq"):
        return not isinstance(part, list)
    return bool(np.ndim(part) < len(output.shape or ()))
