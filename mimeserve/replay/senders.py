"""What a request is sent to: a model in this process, a model in another, or a URL."""

import multiprocessing
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from multiprocessing.connection import Connection
from pathlib import Path
from time import perf_counter
from urllib.parse import urlsplit

from ..handler.errors import LoadError
from ..handler.stopping import exit_despite_threads
from ..testing import Client
from .records import Answer

Sender = Callable[[bytes, Mapping[str, str]], Answer]
_TIMEOUT = 120


class NoReplyError(OSError):
    pass


def to_client(client: Client) -> Sender:
    def send(body: bytes, headers: Mapping[str, str]) -> Answer:
        start = perf_counter()
        reply = client.post(body, headers=headers)
        return Answer(reply.content_type, reply.body, reply.status, perf_counter() - start)

    return send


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
    """Two models in one process could agree only because they share a module, a patch or a seed."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=_answer_requests, args=(model, theirs))
    process.start()
    theirs.close()

    def send(body: bytes, headers: Mapping[str, str]) -> Answer:
        try:
            ours.send((body, headers))
            answer: Answer = ours.recv()
        except (OSError, EOFError) as error:
            raise NoReplyError(f"no reply from {model}: its process has ended") from error
        return answer

    try:
        try:
            failure = ours.recv()
        except EOFError:
            failure = "its process ended while it loaded"
        if failure:
            raise LoadError(f"--against {model}: {failure}")
        yield send
    finally:
        ours.close()
        process.join(10)
        process.kill()


def _answer_requests(model: Path, pipe: Connection) -> None:
    try:
        with suppress(EOFError, ConnectionError, KeyboardInterrupt), Client(model) as client:
            send = to_client(client)
            pipe.send(None)
            while True:
                pipe.send(send(*pipe.recv()))
    except (LoadError, OSError) as error:
        pipe.send(str(error))
    exit_despite_threads(0)
