"""One prediction, whichever protocol asked for it."""

import asyncio
import time
from collections.abc import Mapping
from functools import cache
from typing import NamedTuple, Protocol
from urllib.parse import quote

from ..serializers.errors import RequestError
from .metrics import Metrics, Served
from .workers.jobs import Job
from .workers.messages import ReplyChunk, RequestHead
from .workers.pool import Pool


class Call(Protocol):
    """A client's request and the way back to that client. Each protocol has its own."""

    named_version: str | None
    pool: Pool | None
    """`read` sets it as soon as it knows the model, so that a refusal is counted for that model."""

    async def read(self) -> tuple[Pool, RequestHead, bytes]: ...

    async def write(self, chunk: ReplyChunk) -> None: ...

    def error_chunk(self, error: Exception) -> ReplyChunk:
        """The chunk that ends the reply with this error."""

    async def client_left(self) -> bool:
        """Wait for the connection's next event, and say whether it is a disconnect."""


class Outcome(NamedTuple):
    error_type: str
    seconds: Mapping[str, float]
    streamed_bytes: int | None = None
    served: Served = Served()


async def infer(call: Call, metrics: Metrics) -> Outcome:
    """Queue the request, pass the worker's reply on as it comes, count it, and capture it."""
    pool = None
    try:
        pool, head, body = await call.read()
        job = pool.submit(head, body)
    except Exception as error:
        served = _served(call, pool or call.pool)
        await call.write(refusal := _with_model(call.error_chunk(error), served))
        metrics.record(served, refusal.status, refusal.error_type, {})
        return Outcome(refusal.error_type, {}, None, served)
    served, recorder = _served(call, pool), metrics.recorder
    recording = recorder.begin((served.name, served.version), head, body) if recorder else None
    watch: asyncio.Handle | asyncio.Task[None]

    def start_watching() -> None:
        nonlocal watch
        watch = asyncio.create_task(_withdraw_if_left(call, pool, job))

    # The watch for a disconnect starts late, so that a quick reply needs no task.
    watch = asyncio.get_running_loop().call_later(0.01, start_watching)
    status, error_type = 499, "request.abandoned"  # unless the reply gets to its end
    seconds: Mapping[str, float] = {}
    try:
        first = last = _with_model(await _next_chunk(job, call), served)
        while True:
            await call.write(last)
            if recorder and recording:
                recorder.add(recording, last)
            if last.is_last:
                break
            last = await _next_chunk(job, call)
        status, error_type = first.status, last.error_type
        if error_type and status < 400 and last is not first:  # a stream that failed after a good start
            status = last.status if last.status >= 400 else 500
        if job.started_at:
            seconds = {"queue": job.started_at - job.queued_at, **last.seconds}
    except BaseException as error:  # this task was cancelled, or the reply could not be written
        if isinstance(error, RequestError):
            status, error_type = error.status, error.type
        pool.withdraw(job)
        raise
    finally:
        watch.cancel()
        metrics.record(served, status, error_type, seconds, time.perf_counter() - job.queued_at)
        if recorder and recording:
            recorder.finish(recording, status)
    return Outcome(error_type, seconds, None if first.is_last else job.reply_bytes, served)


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
    except RequestError as error:
        return call.error_chunk(error)


async def _withdraw_if_left(call: Call, pool: Pool, job: Job) -> None:
    if await call.client_left():
        pool.withdraw(job)
