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
# torch has no type for these. They are matched from the start, since a message may go on to quote its input.
_NO_MEMORY = re.compile(
    r"\[enforce fail at alloc_cpu\.cpp|(CUDA|HIP|MPS backend)( (driver )?error:)? out of memory"
    r"|(CUDA|cuDNN) error: \w+_ALLOC_FAILED|std::bad_alloc"
)
# Libraries whose compiled code has types of its own, but none for a lack of memory.
_WITH_OWN_TYPES = ("onnxruntime", "xgboost", "lightgbm", "_catboost")
_FAILED_ALLOCATION = re.compile(r"Failed to allocate memory|bad_alloc|out of memory")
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
        raise LoadError(f"{what} failed: {type(error).__name__}: {last_line(error)}") from error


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
    error = getattr(error, "request_error", error)  # one of ours, dressed as the toolkit's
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
            # Only its name, since its message often quotes the body.
            _log(logging.INFO, error, stage, request_id, type(error).__name__)
            return RequestError(f"{stage}: {_describe(error)}", 400, type="hook.unreadable")
    _log(logging.ERROR, error, stage, request_id, ascii(_describe(error)[:200])[1:-1])
    return RequestError(
        f"{stage} failed (request {request_id}): {_describe(error)}", 500, type="server.failed"
    )


def is_out_of_memory(error: BaseException) -> bool:
    """By its type, or by what a library itself says: never by the words of a hook or of a client."""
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
    """Whether Python code made it, with `raise` or `assert`, and so chose its words."""
    step = error.__traceback__
    while step and step.tb_next:
        step = step.tb_next
    return step is None or dis.opname[step.tb_frame.f_code.co_code[step.tb_lasti]] == "RAISE_VARARGS"


def without_quoted(message: str) -> str:
    """A library's own words. What it quotes may be the client's."""
    return _QUOTED.sub("''", message)


def _is_error_status(status: object) -> bool:
    return isinstance(status, int) and 400 <= status <= 599


def _describe(error: BaseException) -> str:
    name, text = type(error).__name__, last_line(error)
    return name if text == name else f"{name}: {text}"


def _log(level: int, error: BaseException, stage: str, request_id: str, summary: str) -> None:
    """The frames, but not the exception's own text, which may repeat the whole request."""
    frames = "".join(traceback.format_tb(error.__traceback__))
    text = "mimeserve: %s failed (request %s)\nTraceback (most recent call last):\n%s%s"
    log.log(level, text, stage, request_id, frames, summary)
