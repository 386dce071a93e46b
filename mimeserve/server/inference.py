"""One prediction, whichever protocol asked for it."""

import asyncio
from collections.abc import Mapping
from typing import NamedTuple, Protocol

from ..serializers.errors import RequestError
from .metrics import Metrics
from .workers.jobs import Job
from .workers.messages import ReplyChunk, RequestHead
from .workers.pool import Pool


class Call(Protocol):
    """A client's request and the way back to that client. Each protocol has its own."""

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


async def infer(call: Call, metrics: Metrics) -> Outcome:
    """Queue the request, pass the worker's reply on as it comes, and count it."""
    try:
        pool, head, body = await call.read()
        job = pool.submit(head, body)
    except Exception as error:
        await call.write(refusal := call.error_chunk(error))
        metrics.record(refusal.status, refusal.error_type, {})
        return Outcome(refusal.error_type, {})
    watch: asyncio.Handle | asyncio.Task[None]

    def start_watching() -> None:
        nonlocal watch
        watch = asyncio.create_task(_withdraw_if_left(call, pool, job))

    # The watch for a disconnect starts late, so that a quick reply needs no task.
    watch = asyncio.get_running_loop().call_later(0.01, start_watching)
    try:
        first = last = await _relay_chunk(job, call)
        while not last.is_last:
            last = await _relay_chunk(job, call)
    except BaseException:  # this task was cancelled, or the connection broke
        pool.withdraw(job)
        raise
    finally:
        watch.cancel()
    seconds = {"queue": job.started_at - job.queued_at, **last.seconds} if job.started_at else {}
    metrics.record(first.status, last.error_type, seconds)
    return Outcome(last.error_type, seconds, None if first.is_last else job.reply_bytes)


async def _relay_chunk(job: Job, call: Call) -> ReplyChunk:
    try:
        chunk = await job.next_chunk()
    except RequestError as error:
        chunk = call.error_chunk(error)
    await call.write(chunk)
    return chunk


async def _withdraw_if_left(call: Call, pool: Pool, job: Job) -> None:
    if await call.client_left():
        pool.withdraw(job)
