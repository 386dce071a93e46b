"""Keyword parameters that a client sends beside its input."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager

from ...serializers.errors import RequestError, last_line, quote_all


def bad_parameters(message: str) -> RequestError:
    return RequestError(message, type="input.parameters")


def require_known(params: Mapping[str, object], known: Collection[str] = ()) -> None:
    if unknown := [name for name in params if name not in known]:
        raise bad_parameters(f"unknown parameters {quote_all(unknown)}: the model takes {quote_all(known)}")


@contextmanager
def refusing_parameters(params: Mapping[str, object]) -> Iterator[None]:
    """Blame a failure on the parameters, if any were sent. For a model that does not declare its own."""
    try:
        yield
    except (KeyError, TypeError, ValueError) as error:
        if not params:
            raise
        message = f"the model refused the request with the parameters {quote_all(params)}: {last_line(error)}"
        raise bad_parameters(message) from error
