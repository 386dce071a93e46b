"""An exception in the predict stage is the model's fault, unless its adapter blames the input."""

from ..common.forks import EndForks
from ..common.messages import Request
from ..models.base import Input
from .stages.base import Call, Run


class Judge:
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
