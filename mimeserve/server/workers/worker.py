"""A worker. One thread both loads and runs the model, since some of torch's settings are per thread."""

import gc
import io
import os
import signal
import socket
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from functools import partial
from urllib.parse import parse_qsl

from ...handler.common.errors import LoadError, blame, log, logged_load
from ...handler.common.forks import EndForks, close_in_forks
from ...handler.common.messages import Part, Request, Response
from ...handler.common.stopping import exit_despite_threads, serve_through_interrupts
from ...handler.common.transport import FORMS, MULTIPART
from ...handler.config.environment import export
from ...handler.hosts.local import LocalModel
from ...machine.processors import VISIBLE_GPUS
from ...machine.threads import use_threads
from ...serializers.errors import RequestError
from ...serializers.media import parse_media_type
from ..api.metadata import describe
from ..api.openapi import document
from .channel import BlockingChannel
from .ignored import ignored
from .logs import allow_basic_config, caller_id
from .messages import Assignment, Loaded, ReplyChunk, RequestHead
from .timing import read_batching, read_timeout

_OUR_PACKAGE = __name__.partition(".")[0]


class Worker:
    """Predictions come on one channel. Health checks have another, so that no prediction holds them up."""

    _model: LocalModel

    def __init__(self, assignment: Assignment, predictions: socket.socket, checks: socket.socket) -> None:
        self._folder, self._threads = assignment.folder(), assignment.threads
        self._channel, self._checks = BlockingChannel(predictions), BlockingChannel(checks)
        close_in_forks(predictions)
        close_in_forks(checks)
        self._open: dict[str, tuple[int, str]] = {}
        """The server's number, and the shown id, of each request whose reply has not ended, by its id."""
        self._sending = threading.Lock()  # a handler may send chunks from threads of its own
        self._is_leaving = self.has_torchserve_handler = False

    def run(self, around_load: Callable[[], AbstractContextManager[None]] = nullcontext) -> None:
        with closing(self._channel), suppress(OSError):
            try:
                with around_load():
                    loaded = self._load()
            except LoadError as error:
                self._channel.send(f"cannot load the model: {error}")
                return
            with closing(self._model.service):
                self._channel.send(loaded)
                while not self._is_leaving:
                    self._answer(self._next_batch())

    def answer_checks(self) -> None:
        with closing(self._checks), suppress(OSError):
            while True:
                self._checks.send(self._check(self._checks.receive()[0]))

    def leave(self, *_: object) -> None:
        """Handle SIGTERM: finish the current prediction, if there is one, and then end."""
        self._is_leaving = True
        if not self._open:
            raise KeyboardInterrupt

    def _load(self) -> Loaded:
        with logged_load():
            self._model = LocalModel(
                self._folder, owns_process=threading.current_thread() is threading.main_thread()
            )
            info = self._model.info
            config, is_torchserve = info.folder.config() | self._folder.server_settings, info.is_stock
            self.has_torchserve_handler = is_torchserve
            for sentence in ignored(self._folder, info.takes_batches):
                log.warning("mimeserve: %s: %s", self._folder.name, sentence)
            batching = read_batching(config, is_torchserve)
            size, delay = batching if info.takes_batches else (1, 0)
            return Loaded(
                settings=info.settings,
                batch_size=size,
                batch_delay_ms=delay,
                timeout=read_timeout(config),
                may_retry=info.may_retry,
                has_plugins=bool(info.plugins),
                has_own_handle=info.has_own_handle,
                gives_embeddings=info.gives_embeddings,
                metadata=describe(info),
                openapi=document(info),
            )

    def _check(self, name: str) -> object:
        plugins = self._model.info.plugins
        assert plugins is not None
        try:
            with EndForks():
                if name == "ping":
                    return plugins.ping(self._model.info.model)
                return plugins.execution_parameters()
        except Exception as error:
            return ReplyChunk.of_error(blame(error, name, self._model.request(b"", {}).id))

    def _next_batch(self) -> list[Request]:
        requests: list[Request] = []
        to_come = 1
        while to_come:
            (to_come, number, threads, *head), body = self._channel.receive()
            requests.append(self._request(RequestHead(*head), body))
            self._open[requests[-1].id] = number, requests[-1].shown_id
        if threads != self._threads:  # the server has gained or lost workers
            use_threads(threads)
            self._threads = threads
        return requests

    def _request(self, head: RequestHead, body: bytes) -> Request:
        request = self._model.request(body, head.headers)
        request.route, request.caller_id = head.route, caller_id(head.headers)
        request.method, request.query = head.method, head.query
        request.send_early = partial(self._send_early, request.id)
        # Query parameters become parts, except with a form, where our stages would take them for fields.
        if head.query and (
            self._model.info.is_stock or parse_media_type(request.content_type).name not in FORMS
        ):
            pairs = parse_qsl(head.query.decode("latin-1"), keep_blank_values=True)
            request.parts = {name: Part(value.encode(), "") for name, value in pairs if name != "body"}
        if head.inputs is not None and (self._model.info.is_stock or len(head.inputs) > 1):
            # A TorchServe handler gets them without a type. Our stages read several as the files of a form.
            source, label = io.BytesIO(body), "" if self._model.info.is_stock else request.content_type
            request.parts = {name: Part(source.read(size), label) for name, size in head.inputs.items()}
            request.body, request.headers = b"", {**request.headers, "content-type": MULTIPART}
        return request

    def _answer(self, requests: list[Request]) -> None:
        try:
            responses = self._model(requests)
        except Exception as error:
            responses = [Response.of_error(blame(error, "predict", request.shown_id)) for request in requests]
        streams = []  # whole replies do not wait for them
        for request, response in zip(requests, responses, strict=True):
            if isinstance(response.body, bytes):
                self._send(request.id, response, response.body, is_last=True)
            else:
                streams.append((request, response))
        for request, response in streams:
            self._send(request.id, response, self._stream(request, response), is_last=True)

    def _stream(self, request: Request, response: Response) -> bytes:
        chunks = response.body
        assert not isinstance(chunks, bytes)
        try:
            with EndForks():
                is_wanted = self._send(request.id, response, b"")
                while is_wanted and (chunk := next(chunks, None)) is not None:
                    is_wanted = self._send(request.id, response, chunk)
                if hasattr(chunks, "close"):
                    chunks.close()
        except Exception as error:
            response.error = blame(error, "encode", request.shown_id)
        return b""

    def _send_early(self, request_id: str, response: Response) -> bool:
        return self._send(request_id, response, response.whole())

    def _send(self, request_id: str, response: Response, body: bytes, is_last: bool = False) -> bool:
        """Whether the client waits for more."""
        error = response.error or response.broken_by
        error_type = _label(error) if error else ""
        # Plain types only, since the server cannot unpickle the user's classes.
        headers = {f"{name}": f"{value}" for name, value in response.headers.items()}
        status, content_type = int(response.status), f"{response.content_type}"
        chunk = (status, content_type, headers, is_last, error_type, response.seconds)
        with self._sending, suppress(OSError):
            if request_id not in self._open:
                return False
            number, shown_id = self._open[request_id]
            headers.setdefault("x-request-id", shown_id)
            if is_last:
                del self._open[request_id]
            self._channel.send((number, len(self._open), self._is_leaving, *chunk), body)
            return not is_last and bool(self._channel.receive()[0])
        return False


def _label(error: RequestError) -> str:
    """The type for the metrics. User code may put anything in a type, so all of its own count as one."""
    if error.type == "request.rejected":
        return error.type
    origin: BaseException | None = error
    while origin is not None:  # we may have reworded the user's error, and kept its type
        if getattr(origin, "type", None) == error.type and _was_raised_elsewhere(origin):
            return "custom"
        origin = origin.__context__
    return error.type


def _was_raised_elsewhere(error: BaseException) -> bool:
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    return bool(frames) and not str(frames[-1].f_globals.get("__name__")).startswith(f"{_OUR_PACKAGE}.")


@contextmanager
def _loading_own_process() -> Iterator[None]:
    with allow_basic_config():
        yield
    gc.collect()
    gc.freeze()  # else a request would now and then wait for a pass over all that was loaded


def main(assignment: Assignment, predictions: socket.socket, checks: socket.socket) -> None:
    """Work in a process of its own."""
    if assignment.devices is not None:
        export(VISIBLE_GPUS, assignment.devices)
    use_threads(assignment.threads)
    serve_through_interrupts()
    worker = Worker(assignment, predictions, checks)

    def follow_server() -> None:
        worker.answer_checks()  # that channel stays open for as long as the server lives
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=follow_server, daemon=True).start()
    signal.signal(signal.SIGTERM, worker.leave)
    os.register_at_fork(after_in_child=partial(signal.signal, signal.SIGTERM, signal.SIG_DFL))
    with suppress(KeyboardInterrupt):
        worker.run(_loading_own_process)
    if worker.has_torchserve_handler:
        exit_despite_threads(0)
