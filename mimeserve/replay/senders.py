"""What a request is sent to: a model in this process, a model in another, or a URL."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from pathlib import Path
from time import perf_counter
from urllib.parse import urlsplit

from ..archives.sources import open_model
from ..handler.common.errors import LoadError
from ..processes import ModelProcess, ProcessEndedError
from ..testing import Client
from .records import Answer

Sender = Callable[[bytes, Mapping[str, str]], Answer]
_TIMEOUT = 120


class NoReplyError(OSError):
    pass


def ask(client: Client, body: bytes, headers: Mapping[str, str]) -> Answer:
    start = perf_counter()
    reply = client.post(body, headers=headers)
    return Answer(reply.content_type, reply.body, reply.status, perf_counter() - start)


def to_url(url: str) -> Sender:
    """`http.client` knows of no proxy and follows no redirect, so only this address is contacted."""
    parts = urlsplit(url)
    connect = HTTPSConnection if parts.scheme == "https" else HTTPConnection
    target = ("/invocations" if parts.path in ("", "/") else parts.path) + (parts.query and f"?{parts.query}")

    def send(body: bytes, headers: Mapping[str, str]) -> Answer:
        try:
            # A kept connection may have been closed meanwhile, and no request may be sent twice.
            with closing(connect(parts.netloc, timeout=_TIMEOUT)) as connection:
                connection.connect()
                start = perf_counter()
                with suppress(BrokenPipeError, ConnectionResetError):  # a 413 comes before the body's end
                    connection.request("POST", target, body, {**headers, "Connection": "close"})
                reply = connection.getresponse()
                content = reply.read()
        except (OSError, HTTPException, ValueError) as error:
            raise NoReplyError(f"no reply from {url}: {error}") from error
        return Answer(reply.getheader("Content-Type", ""), content, reply.status, perf_counter() - start)

    return send


@contextmanager
def to_process(model: Path) -> Iterator[Sender]:
    """Loads the model in another process, so that the two models share no module, patch or seed."""
    with ExitStack() as stack:
        try:
            process = ModelProcess(partial(Client, stack.enter_context(open_model(model))))
            stack.callback(process.end, 2)
            stack.callback(process.release)
            process.send(bool)  # any reply shows that the model has loaded
            process.receive()
        except ProcessEndedError as error:
            raise LoadError(f"--against {model}: its process ended ({error}) while it loaded") from error
        except (LoadError, OSError) as error:
            raise LoadError(f"--against {model}: {error}") from error

        def send(body: bytes, headers: Mapping[str, str]) -> Answer:
            process.send(ask, body, headers)
            try:
                answer: Answer = process.receive()
            except ProcessEndedError as error:
                raise NoReplyError(f"no reply from {model}: its process ended ({error})") from error
            return answer

        yield send
