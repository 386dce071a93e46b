"""Whose fault a model's exception is. It is the model's, unless there is evidence against the input."""

from collections.abc import Callable, Sequence
from itertools import islice
from typing import NamedTuple

from ...serializers.errors import RequestError, last_line, quote
from ...serializers.values import Value
from ..common.errors import is_out_of_memory
from ..common.forks import EndForks
from ..common.messages import Request
from ..models.base import Input
from ..models.estimators.dtype_hints import suggest_dtype
from ..models.library_errors import FRAMEWORKS, NOT_ABOUT_INPUT, is_argument_check, modules_of
from .stages.base import Call, Run, Stage, run_stages
from .stages.setup import Setup


class Example(NamedTuple):
    """A request that the model should be able to answer."""

    make: Callable[[], Request]
    has_passed: bool


class Judge:
    """Runs the predict stage, and tells its failures apart."""

    def __init__(self, reading: Sequence[Stage], predict: Run, is_hook: bool) -> None:
        self._reading, self._predict, self._is_hook = reading, predict, is_hook
        self._has_answered = False
        self.example: Example | None = None

    def predict(self, given: Input | Request, call: Call) -> object:
        call.input = given if isinstance(given, Input) else None
        try:
            with EndForks():
                prediction = self._predict(given, call)
        except Exception as error:
            refusal = call.input and self._as_refusal(error, call.input, call)
            raise refusal or error from None
        self._has_answered = True
        return prediction

    def _as_refusal(self, error: Exception, given: Input, call: Call) -> RequestError | None:
        """A 422 if a library's check failed, or if the example passes and this input fails again."""
        if not isinstance(error, RequestError) and (refusal := suggest_dtype(error, given.value)):
            return refusal
        has_own_status = bool(vars(error).keys() & {"error_code", "status_code"})
        if isinstance(error, NOT_ABOUT_INPUT) or is_out_of_memory(error) or has_own_status:
            return None
        if self._is_hook and not any(module.startswith(FRAMEWORKS) for module in modules_of(error)):
            return None  # the hook failed, and not its call of the model
        is_healthy = self._example_passes(call.setup)
        if is_healthy is False:
            return None
        if is_argument_check(error) or (is_healthy and not self._passes(given, call)):
            message = f"the model refused {_describe(given.value)}: {last_line(error)}"
            return RequestError(message, type="model.refused")
        return None

    def _example_passes(self, setup: Setup) -> bool | None:
        """Whether the model answers its example now. None if there is no example, or it is itself wrong."""
        if self.example is None or (self._has_answered and not self.example.has_passed):
            return None
        call = Call(self.example.make(), setup)
        try:
            given = run_stages(self._reading, call.request, call)
        except (Exception, SystemExit):
            return None
        return self._passes(given, call) if isinstance(given, Input) else None

    def _passes(self, given: Input, call: Call) -> bool:
        try:
            with EndForks():
                self._predict(given, call)
        except (Exception, SystemExit):
            return False
        return True


def _describe(value: Value) -> str:
    if members := value.members():
        return ", ".join(f"{quote(name)}, {_describe(members[name])}" for name in islice(members, 8))
    return f"an input of shape {list(value.shape)}"
