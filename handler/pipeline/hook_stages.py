"""Each kind of hook as a stage: what it is given, and what is made of its result."""

from types import SimpleNamespace
from typing import Any

import numpy as np

from ...serializers.values import Value, from_prediction, value_of
from ..messages import Request, Response
from ..models.base import Input
from ..models.parameters import require_known
from ..usercode import bodies
from ..usercode.hooks import Hook
from .encoding import Writer
from .stage import Call, Run, Setup


def input_fn(hook: Hook, setup: Setup) -> Run:
    limits, is_exact = setup.reading.limits, setup.hooks.gets_exact_body
    return lambda request, _: Input(
        value_of(hook(request.context, *bodies.toolkit_body(request, limits, is_exact))), "user"
    )


def preprocess(hook: Hook, setup: Setup) -> Run:
    limits = setup.reading.limits
    return lambda request, _: Input(
        value_of(hook(request.context, [bodies.worker_row(request, limits)])), "user"
    )


def predict(hook: Hook, setup: Setup, *arguments: object) -> Run:
    def run(given: Input, call: Call) -> object:
        require_known(given.params)  # a hook has no way to get them
        if setup.estimator_hook:
            return setup.estimator_hook.call(lambda data: hook(call.request.context, data, *arguments), given)
        return hook(call.request.context, setup.for_hook(given), *arguments)

    return run


def explain(hook: Hook, setup: Setup) -> Run:
    def run(given: Input, call: Call) -> object:
        return predict(hook, setup, [bodies.worker_row(call.request, setup.reading.limits)])(given, call)

    return run


def postprocess(hook: Hook, setup: Setup, writer: Writer) -> Run:
    is_last = not setup.hooks.output_fn

    def run(prediction: object, call: Call) -> object:
        context = call.request.context
        item = bodies.only_item(hook(context, prediction))
        is_labelled_text = isinstance(item, str) and context.get_response_content_type(0)
        if is_last and (is_labelled_text or isinstance(item, (bytes, bytearray))):
            return writer.pass_on(item, call.request.headers.get("accept", ""), call)
        return item

    return run


def output_fn(hook: Hook, setup: Setup, writer: Writer) -> Run:
    hook = setup.scope.in_turn(hook)

    def run(prediction: object, call: Call) -> Response:
        accept = writer.accept_for_hook(call.request)
        return writer.pass_on(hook(call.request.context, prediction, accept), accept, call)

    return run


def transform_fn(hook: Hook, setup: Setup, writer: Writer) -> Run:
    hook = setup.scope.in_turn(hook)

    def run(request: Request, call: Call) -> Response:
        body, accept = bodies.toolkit_body(request, setup.reading.limits), writer.accept_for_hook(request)
        return writer.pass_on(hook(request.context, setup.model.native, *body, accept), accept, call)

    return run


def handle(hook: Hook, setup: Setup, writer: Writer) -> Run:
    hook = setup.scope.in_turn(hook)

    def run(request: Request, call: Call) -> Response:
        bodies.toolkit_body(request, setup.reading.limits)  # refuses broken gzip, forms and text
        (reply,) = hook(request.context, [bodies.worker_row(request, setup.reading.limits, decode=False)])
        return writer.pass_on(reply, writer.accept_for_hook(request), call)

    return run


def pre_inference(hook: Hook, setup: Setup) -> Run:
    inputs, _ = _metadata(setup)
    return lambda given, call: Input(
        from_prediction(hook(call.request.context, given.value.json(), inputs)), "untyped"
    )


def post_inference(hook: Hook, setup: Setup) -> Run:
    _, outputs = _metadata(setup)
    is_session = bool(outputs) and not setup.hooks.predicts

    def run(prediction: Value, call: Call) -> Value:
        result = _as_session_gives(prediction.data, outputs) if is_session else prediction.data
        return from_prediction(hook(call.request.context, result, outputs))

    return run


def _metadata(setup: Setup) -> tuple[list[Any], list[Any]]:
    """Cortex's hooks get objects with a name, a shape and a type, as an ONNX session has them."""
    native = setup.model.native
    if hasattr(native, "get_inputs") and hasattr(native, "get_outputs"):
        return native.get_inputs(), native.get_outputs()
    specs = setup.signature.inputs.items() if setup.signature else ()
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
