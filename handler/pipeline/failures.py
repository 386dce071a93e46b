"""The response to a request whose stage has raised."""

from ...serializers.errors import Misfit
from ..common.errors import blame
from ..common.messages import Response
from ..common.stopping import pass_on_ctrl_c
from ..common.transport import error_fields
from . import stock_toolkit
from .stages.base import Call


def respond_to(error: BaseException, call: Call, as_toolkit: bool = False) -> Response:
    def respond(error: BaseException) -> Response:
        failure = blame(error, call.stage, call.request.shown_id)
        failure = stock_toolkit.as_server_error(failure) if as_toolkit else failure
        own = call.envelope.error_fields(failure.status) if call.envelope else {}
        return Response.of_error(failure, **(own | error_fields(call.request)))

    try:
        return respond(call.locate(error) if isinstance(error, Misfit) else error)
    except BaseException as second:  # a user's exception may break whatever looks at it
        pass_on_ctrl_c(second)
        return respond(RuntimeError(f"{type(error).__name__} could not be reported: {type(second).__name__}"))
