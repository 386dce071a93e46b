"""Load errors, and what a client and the log are told of an exception."""

import dis
import errno
import logging
import re
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from ...serializers.errors import RequestError, last_line
from .forks import EndForks
from .stopping import pass_on_ctrl_c

log = logging.getLogger("mimeserve")

_READING_STAGES = ("input_fn", "preprocess", "pre_inference")
_TORCHSCRIPT_FAILED = "The following operation failed in the TorchScript interpreter"
# torch raises a plain RuntimeError for these. Only the start counts, since the rest may quote the input.
_NO_MEMORY = re.compile(
    r"\[enforce fail at alloc_cpu\.cpp|(CUDA|HIP|MPS backend)( (driver )?error:)? out of memory"
    r"|(CUDA|cuDNN) error: \w+_ALLOC_FAILED|std::bad_alloc"
)
# These libraries raise their own exception types, so only the message shows a lack of memory.
_WITH_OWN_TYPES = ("onnxruntime", "xgboost", "lightgbm", "_catboost")
_FAILED_ALLOCATION = re.compile(r"Failed to allocate memory|bad_alloc|out of memory")
_NOT_IN_MAIN = re.compile(
    r"Can't get attribute '(.+?)' on <module '__main__'|module '__main__' has no attribute '(.+?)'"
)
_QUOTED = re.compile(r"""(?<!\w)b?(['"])(\\.|[^\\])*?(\1|\\?$)""")


class LoadError(Exception):
    """The model cannot be served. The message gives the cause and the remedy."""

    is_logged = False


@contextmanager
def loading(what: str) -> Iterator[None]:
    """Turn any failure into a `LoadError` that names `what`."""
    try:
        with EndForks():
            yield
    except LoadError:
        raise
    except (Exception, SystemExit) as error:
        raise LoadError(f"{what} failed: {_cause_of(error)}") from error


def _cause_of(error: BaseException) -> str:
    if isinstance(error, AttributeError) and (missing := _NOT_IN_MAIN.match(str(error))):
        return (
            f"the model needs {missing[1] or missing[2]} of the script that saved it, and no file of the "
            "folder defines that at its top level. Copy it into code/inference.py, outside "
            '`if __name__ == "__main__":`, or save the model with cloudpickle'
        )
    return f"{type(error).__name__}: {last_line(error)}"


@contextmanager
def logged_load() -> Iterator[None]:
    """Put a load error on one line of the log, ahead of the host's own, which often hides it."""
    try:
        with loading("loading"):
            yield
    except LoadError as error:
        if not error.is_logged:
            error.is_logged = True
            log.error(
                "mimeserve: cannot load the model: %s", " ".join(str(error).split()), exc_info=error.__cause__
            )
        raise


@contextmanager
def log_filter(keeps: Callable[[logging.LogRecord], bool]) -> Iterator[None]:
    log.addFilter(keeps)
    try:
        yield
    finally:
        log.removeFilter(keeps)


def unlogged_load() -> AbstractContextManager[None]:
    """Keep load errors out of the log inside the block, for a command that prints them itself."""
    return log_filter(lambda _: not isinstance(sys.exc_info()[1], LoadError))


def blame(error: BaseException, stage: str, request_id: str) -> RequestError:
    """What the client is told about an exception in `stage`."""
    pass_on_ctrl_c(error)
    error = getattr(error, "request_error", error)  # a RequestError wrapped in the toolkit's error type
    if isinstance(error, RequestError):
        if _is_error_status(error.status):
            return error
    else:
        # By name, since neither TorchServe nor the toolkit need be installed.
        names = {kind.__name__ for kind in type(error).__mro__}
        if "UnsupportedFormatError" in names:
            status, code = (406, "not_acceptable") if stage == "output_fn" else (415, "unsupported")
            return RequestError(f"{stage}: {last_line(error)}", status, type=f"media.{code}")
        if names & {"PredictionException", "BaseInferenceToolkitError"}:
            status = getattr(error, "error_code", getattr(error, "status_code", 0))
            if _is_error_status(status):
                return RequestError(getattr(error, "message", ""), int(status))
        elif stage in _READING_STAGES and isinstance(error, Exception) and not is_out_of_memory(error):
            # Log only the exception's type, since its message often quotes the body.
            _log(logging.INFO, error, stage, request_id, type(error).__name__)
            return RequestError(f"{stage}: {_describe(error)}", 400, type="hook.unreadable")
    _log(logging.ERROR, error, stage, request_id, ascii(_describe(error)[:200])[1:-1])
    return RequestError(
        f"{stage} failed (request {request_id}): {_describe(error)}", 500, type="server.failed"
    )


def is_out_of_memory(error: BaseException) -> bool:
    """Judged by the exception's type or a library's own message, never by a hook's or a client's text."""
    return any(map(_lacks_memory, filter(None, (error, error.__cause__))))


def _lacks_memory(error: BaseException) -> bool:
    kinds = {(kind.__module__.partition(".")[0], kind.__name__) for kind in type(error).__mro__}
    if kinds & {("torch", "OutOfMemoryError"), ("tensorflow", "ResourceExhaustedError")}:
        return True
    if type(error).__module__.startswith(_WITH_OWN_TYPES):
        return bool(_FAILED_ALLOCATION.search(without_quoted(last_line(error))))
    if isinstance(error, OSError):
        return error.errno == errno.ENOMEM
    return isinstance(error, MemoryError) or bool(_NO_MEMORY.match(compiled_failure(error)))


def compiled_failure(error: BaseException) -> str:
    """The message of a `RuntimeError` from compiled code, such as torch's. It is empty for any other."""
    if not isinstance(error, RuntimeError) or is_from_raise(error):
        return ""
    return last_line(error) if str(error).startswith(_TORCHSCRIPT_FAILED) else str(error)


def is_from_raise(error: BaseException) -> bool:
    """Whether it came from `raise` or `assert` in Python code, where the message could be anything."""
    step = error.__traceback__
    while step and step.tb_next:
        step = step.tb_next
    return step is None or dis.opname[step.tb_frame.f_code.co_code[step.tb_lasti]] == "RAISE_VARARGS"


def without_quoted(message: str) -> str:
    """The message with its quoted parts emptied, since those may come from the client."""
    return _QUOTED.sub("''", message)


def _is_error_status(status: object) -> bool:
    return isinstance(status, int) and 400 <= status <= 599


def _describe(error: BaseException) -> str:
    name, text = type(error).__name__, last_line(error)
    return name if text == name else f"{name}: {text}"


def _log(level: int, error: BaseException, stage: str, request_id: str, summary: str) -> None:
    """Log the traceback without the exception's own text, which may repeat the whole request."""
    frames = "".join(traceback.format_tb(error.__traceback__))
    text = "mimeserve: %s failed (request %s)\nTraceback (most recent call last):\n%s%s"
    log.log(level, text, stage, request_id, frames, summary)
