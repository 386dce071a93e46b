"""Whose fault a model's exception is. It is the model's, unless there is evidence against the input."""

from collections.abc import Callable
from itertools import islice

from ...serializers.errors import RequestError, last_line, quote
from ...serializers.values import Value
from ..errors import is_out_of_memory
from ..models.base import Input
from ..models.dtype_hints import suggest_dtype
from ..models.library_errors import FRAMEWORKS, NOT_ABOUT_INPUT, is_argument_check, modules_of


def as_refusal(
    error: Exception,
    given: Input,
    in_hook: bool,
    example_passes: Callable[[], bool | None],
    input_passes: Callable[[], bool],
) -> RequestError | None:
    """A 422 if a library's check failed, or if the model answers its example and fails this input again."""
    if not isinstance(error, RequestError) and (refusal := suggest_dtype(error, given.value)):
        return refusal
    has_own_status = bool(vars(error).keys() & {"error_code", "status_code"})
    if isinstance(error, NOT_ABOUT_INPUT) or is_out_of_memory(error) or has_own_status:
        return None
    if in_hook and not any(module.startswith(FRAMEWORKS) for module in modules_of(error)):
        return None  # the hook failed, and not its call of the model
    is_healthy = example_passes()
    if is_healthy is False or not (is_argument_check(error) or (is_healthy and not input_passes())):
        return None
    return RequestError(
        f"the model refused {_describe(given.value)}: {last_line(error)}", type="model.refused"
    )


def _describe(value: Value) -> str:
    if members := value.members():
        return ", ".join(f"{quote(name)}, {_describe(members[name])}" for name in islice(members, 8))
    return f"an input of shape {list(value.shape)}"
