"""Half a pipeline, for user code that calls our `input_fn` or `output_fn` and does the rest itself."""

from contextvars import copy_context

from ...serializers.errors import Misfit
from ...serializers.formats.catalog import active
from ..common.forks import EndForks
from ..common.messages import Request, Response
from ..models.base import Input
from .failures import respond_to
from .runner import Pipeline
from .stages.base import Call, run_stages
from .stages.negotiate import negotiate


def read_request(pipeline: Pipeline, request: Request) -> tuple[object, Input]:
    """What `predict_fn` would get, and the input that it was made of. No envelope is opened."""
    call = Call(request, pipeline)
    try:
        given = run_stages(pipeline.stages.reading_alone, request, call)
        return pipeline.hook_input.argument(given), given
    except Misfit as misfit:
        raise call.locate(misfit) from None


def write_response(pipeline: Pipeline, prediction: object, request: Request, given: Input | None) -> Response:
    call = Call(request, pipeline, input=given)
    try:
        negotiate(request, call)
        if active not in copy_context():  # a running pipeline has checked the request's outputs already
            pipeline.selector.require_none(call)
        with EndForks():
            response: Response = run_stages(pipeline.stages.writing, prediction, call)
    except BaseException as error:
        return respond_to(error, call)
    return response
