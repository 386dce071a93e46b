"""One prediction, whichever protocol asked for it."""

import asyncio
import time
from collections.abc import Mapping
from functools import cache
from typing import NamedTuple, Protocol
from urllib.parse import quote

from ..serializers.errors import RequestError
from .budget import Share
from .metrics import Metrics, Served
from .workers.jobs import Job, call_on, held_bytes
from .workers.messages import ReplyChunk, RequestHead
from .workers.pool import Pool


class Call(Protocol):
    """A client's request and the way back to that client. Each protocol has its own."""

    share: Share
    named_version: str | None
    pool: Pool | None
    """`read` sets it as soon as it knows the model, so that a refusal is counted for that model."""

    @property
    def is_stopping(self) -> bool:
        """Whether a cancellation means that the server's time to stop has run out."""

    async def read(self) -> tuple[Pool, RequestHead, bytes]: ...

    async def write(self, chunk: ReplyChunk) -> None:
        """Returns once the chunk is on its way. Raises `RequestError` if the reply is cut off."""

    def error_chunk(self, error: Exception) -> ReplyChunk:
        """The chunk that ends the reply with this error."""

    async def client_left(self) -> bool:
        """Wait for the connection's next event, and say whether it is a disconnect."""


class Outcome(NamedTuple):
    status: int
    """What the request is counted as, which is not a 200 if its reply failed after a good start."""
    error_type: str
    seconds: Mapping[str, float]
    served: Served
    streamed_bytes: int | None = None
    cut_off: ReplyChunk | None = None
    """The error that stopped a write. The client has not been told of it."""


def as_failure(error: BaseException, is_stopping: bool) -> Exception:
    """The error to answer with. A cancellation is raised again, unless the server's stop has caused it."""
    if isinstance(error, Exception):
        return error
    if is_stopping and isinstance(error, asyncio.CancelledError):
        return RequestError("the server stopped before the end of the reply", 503, type="server.not_ready")
    raise error


async def infer(call: Call, metrics: Metrics) -> Outcome:
    """Queue the request, pass the worker's reply on as it comes, count it, and capture it.

    The caller closes `call.share`.
    """
    pool = None
    try:
        pool, head, body = await call.read()
        job = pool.submit(head, body)
    except BaseException as error:
        served = _served(call, pool or call.pool)
        refusal = _with_model(call.error_chunk(as_failure(error, call.is_stopping)), served)
        error.__traceback__ = None  # its frames hold the body, and may wait long for the garbage collector
        await call.write(refusal)
        metrics.record(served, refusal.status, refusal.error_type, {})
        return Outcome(refusal.status, refusal.error_type, {}, served)
    served, recorder, job.hold = _served(call, pool), metrics.recorder, call.share.hold_reply
    recording = recorder.begin((served.name, served.version), head, body) if recorder else None
    del body  # the job frees it as soon as it can
    watch: asyncio.Handle | asyncio.Task[None]

    def start_watching() -> None:
        nonlocal watch
        watch = asyncio.create_task(_withdraw_if_left(call, pool, job))

    # The watch for a disconnect starts late, so that a quick reply needs no task.
    watch = asyncio.get_running_loop().call_later(0.01, start_watching)
    status, error_type = 499, "request.abandoned"  # unless the reply gets to its end
    seconds: Mapping[str, float] = {}
    is_stream, cut_off = False, None
    try:
        chunk = _with_model(await _next_chunk(job, call), served)
        first_status, is_stream = chunk.status, not chunk.is_last
        while True:
            await call.write(chunk)
            if recorder and recording:
                recorder.add(recording, chunk)
            if chunk.is_last:
                break
            call.share.count_reply(-held_bytes(chunk))
            del chunk
            chunk = await _next_chunk(job, call)
        status, error_type = first_status, chunk.error_type
        if error_type and status < 400 and is_stream:  # it failed after a good start
            status = chunk.status if chunk.status >= 400 else 500
        if job.started_at:
            seconds = {"queue": job.started_at - job.queued_at, **chunk.seconds}
    except BaseException as error:  # this task was cancelled, or the reply could not be written
        if not isinstance(failure := as_failure(error, call.is_stopping), RequestError):
            raise
        status, error_type, cut_off = failure.status, failure.type, ReplyChunk.of_error(failure)
        error.__traceback__ = None
    finally:
        watch.cancel()
        if error_type:
            pool.withdraw(job)
            call_on(pool.loop, job.release)
        metrics.record(served, status, error_type, seconds, time.perf_counter() - job.queued_at)
        if recorder and recording:
            recorder.finish(recording, status)
    return Outcome(status, error_type, seconds, served, job.reply_bytes if is_stream else None, cut_off)


def _served(call: Call, pool: Pool | None) -> Served:
    if pool is None:
        return Served()
    return Served(pool.folder.name, pool.folder.version, not call.named_version)


def _with_model(chunk: ReplyChunk, served: Served) -> ReplyChunk:
    """Adds the header `x-model: NAME/VERSION`, unless the model's own code has set it."""
    if not served.name or "x-model" in map(str.lower, chunk.headers):
        return chunk
    return chunk._replace(headers={**chunk.headers, "x-model": _model_header(served)})


@cache
def _model_header(served: Served) -> str:
    return "/".join(quote(part, safe="", errors="replace") for part in (served.name, served.version))


async def _next_chunk(job: Job, call: Call) -> ReplyChunk:
    try:
        return await job.next_chunk()
    except (RequestError, asyncio.CancelledError) as error:
        return call.error_chunk(as_failure(error.with_traceback(None), call.is_stopping))


async def _withdraw_if_left(call: Call, pool: Pool, job: Job) -> None:
    if await call.client_left():
        pool.withdraw(job)
