"""Whose fault an exception in a stage is, and the response that the client then gets."""

from ...serializers.errors import Misfit
from ..common.errors import blame
from ..common.forks import EndForks
from ..common.messages import Request, Response
from ..common.stopping import pass_on_ctrl_c
from ..common.transport import error_fields
from ..models.base import Input
from . import stock_toolkit
from .stages.base import Call, Run


def respond_to(error: BaseException, call: Call, as_toolkit: bool = False) -> Response:
    def respond(error: BaseException) -> Response:
        failure = blame(error, call.stage, call.request.shown_id)
        failure = stock_toolkit.as_server_error(failure) if as_toolkit else failure
        own = call.envelope.error_fields(failure.status) if call.envelope else {}
        return Response.of_error(failure, **(own | error_fields(call.request)))

    try:
        return respond(call.locate(error) if isinstance(error, Misfit) else error)
    except BaseException as second:  # even str() of a user's exception may raise
        pass_on_ctrl_c(second)
        return respond(RuntimeError(f"{type(error).__name__} could not be reported: {type(second).__name__}"))


class Judge:
    """Runs the predict stage. An exception there is the model's fault unless its adapter blames the input."""

    def __init__(self, predict: Run, is_hook: bool) -> None:
        self._predict, self._is_hook = predict, is_hook
        self.is_broken = False
        """The model has failed on its own example, and has answered nothing since."""

    def predict(self, given: Input | Request, call: Call) -> object:
        call.input = given if isinstance(given, Input) else None
        try:
            with EndForks():
                prediction = self._predict(given, call)
        except Exception as error:
            suspect = None if self.is_broken else call.input
            refusal = suspect and call.setup.model.refusal(error, suspect.value, self._is_hook)
            raise refusal or error from None
        self.is_broken = False
        return prediction
