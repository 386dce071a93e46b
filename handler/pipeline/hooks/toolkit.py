"""The functions of the SageMaker toolkit's `inference.py`."""

from ....serializers.values import value_of
from ...common.messages import Request, Response
from ...models.base import Input
from ...models.estimators.dmatrix import dmatrix_value
from ...usercode import bodies
from ..stages.base import Call
from .calling import accept_for_hook, run_hook, run_predicting_hook, send_encoded


def input_fn(request: Request, call: Call) -> Input:
    body = bodies.toolkit_body(request, call.setup.limits, call.setup.hooks.gets_exact_body)
    data = run_hook(call, "input_fn", *body)
    return Input(dmatrix_value(data, body[1] or "") or value_of(data), "user")


def predict_fn(given: Input, call: Call) -> object:
    return run_predicting_hook(call, "predict_fn", given, call.setup.model.native)


def output_fn(prediction: object, call: Call) -> Response:
    accept = accept_for_hook(call)
    return send_encoded(run_hook(call, "output_fn", prediction, accept), accept, call)


def transform_fn(request: Request, call: Call) -> Response:
    body, accept = bodies.toolkit_body(request, call.setup.limits), accept_for_hook(call)
    return send_encoded(run_hook(call, "transform_fn", call.setup.model.native, *body, accept), accept, call)
