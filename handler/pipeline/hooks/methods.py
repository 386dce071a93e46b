"""The methods that a subclass of `Handler` overrides."""

from ....serializers.values import value_of
from ...common.messages import Request, Response
from ...models.base import Input
from ...usercode import bodies
from ..stages.base import Call
from .calling import accept_for_hook, run_hook, run_predicting_hook, send_encoded


def preprocess(request: Request, call: Call) -> Input:
    rows = [bodies.worker_row(request, call.setup.limits)]
    return Input(value_of(run_hook(call, "preprocess", rows)), "user")


def inference(given: Input, call: Call) -> object:
    return run_predicting_hook(call, "inference", given)


def explain_handle(given: Input, call: Call) -> object:
    return run_predicting_hook(call, "explain", given, [bodies.worker_row(call.request, call.setup.limits)])


def postprocess(prediction: object, call: Call) -> object:
    return bodies.only_item(run_hook(call, "postprocess", prediction))


def send_if_encoded(item: object, call: Call) -> object:
    """`postprocess` has written the reply itself if it gives bytes, or text with a type."""
    is_labelled_text = isinstance(item, str) and call.request.context.get_response_content_type(0)
    if is_labelled_text or isinstance(item, (bytes, bytearray)):
        return send_encoded(item, call.accept, call)
    return item


def handle(request: Request, call: Call) -> Response:
    bodies.toolkit_body(request, call.setup.limits)  # refuses broken gzip, forms and text
    (reply,) = run_hook(call, "handle", [bodies.worker_row(request, call.setup.limits, decode=False)])
    return send_encoded(reply, accept_for_hook(call), call)
