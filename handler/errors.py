"""Load errors, and what a client and the log are told of an exception."""

import logging
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from ..serializers.errors import RequestError, last_line

log = logging.getLogger("mimeserve")

_READING_STAGES = ("input_fn", "preprocess", "pre_inference")


class LoadError(Exception):
    """The model cannot be served. The message gives the cause and the remedy."""

    is_logged = False


@contextmanager
def loading(what: str) -> Iterator[None]:
    """Turn any failure into a `LoadError` that names `what`."""
    try:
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


def hide_load_errors() -> None:
    """For a command that reports them itself. They are logged with a traceback meant for a server's log."""
    log.addFilter(lambda _: not isinstance(sys.exc_info()[1], LoadError))


def blame(error: BaseException, stage: str, request_id: str) -> RequestError:
    """What the client is told about an exception in `stage`."""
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
    text = last_line(error).lower()
    return isinstance(error, MemoryError) or "out of memory" in text or "can't allocate" in text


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
