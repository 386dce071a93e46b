"""A position in a pool. It keeps a worker running there, and sees each of that worker's batches through."""

import asyncio
import itertools
import math
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from ...handler.common.errors import log
from ...serializers.errors import RequestError
from .handles import WorkerHandle
from .jobs import Job
from .messages import Assignment, Loaded, ReplyChunk
from .timing import TIMEOUT_SETTINGS

_RETRY_SECONDS, _SLOW_SECONDS, _EXIT_SECONDS = 2, 120, 2
_QUICK_RESTARTS = 5
_PATIENCE_SECONDS = 10
"""Requests wait for a new worker this long, and twice as long as the last load took besides."""


class Events(NamedTuple):
    """What a slot tells its pool."""

    idle: Callable[["WorkerSlot"], None]
    changed: Callable[[], None]
    """Its worker has become ready, or has ceased to be, or its outage has begun or ended."""
    retry: Callable[[Job], None]
    load_failed: Callable[[str], None]


class Plan(NamedTuple):
    """What a slot's workers are to load, and how long they may take."""

    assignment: Assignment
    source: str
    startup_seconds: float
    usual_seconds: float
    """What the pool's other workers took, or 0 if none has loaded."""


class WorkerSlot:
    def __init__(self, index: int, worker: WorkerHandle, plan: Plan, events: Events) -> None:
        self.index, self.worker, self._events = index, worker, events
        self._assignment, self._source, self._startup_seconds, self.load_seconds = plan
        self.is_ready = self._has_timed_out = False
        self.loaded: Loaded | None = None
        self.outage: RequestError | None = None
        """The reply to a request that no other slot can take. With none, such a request waits."""
        self.started_at = time.time()
        self.has_tried = asyncio.Event()
        """Its first worker has loaded or failed."""
        self._jobs: dict[int, Job] = {}
        """The unanswered jobs of its batch, by the number that each chunk of a job's reply must carry."""
        self._numbers = itertools.count()
        self._unused_workers = 0
        """How many in a row have loaded, and have had no batch."""
        self._timer: asyncio.TimerHandle | None = None
        self._deadline = math.inf
        self._loop = asyncio.get_running_loop()
        self._task = self._loop.create_task(self._supervise())
        self._stopping: asyncio.Task[None] | None = None
        self._end = math.inf

    @property
    def is_leaving(self) -> bool:
        return self._stopping is not None

    def run(self, batch: list[Job]) -> None:
        assert self.loaded is not None
        self._jobs, now, worker = (
            {next(self._numbers): job for job in batch},
            time.perf_counter(),
            self.worker,
        )
        self._unused_workers = 0
        may_retry = len(batch) > 1 and self.loaded.may_retry and worker.is_replaceable
        for place, (number, job) in enumerate(self._jobs.items(), 1):
            worker.channel.send((len(batch) - place, number, worker.threads, *job.head), job.body)
            job.started_at, job.may_retry = now, may_retry and not job.sequence
            job.body = job.body if job.may_retry else b""
        self._restart_timer()

    def stop(self, end: float) -> "asyncio.Task[None]":
        """The worker has until `end` to finish its batch and unload. It may be called again."""
        self._end = min(end, self._end)
        self._stopping = self._stopping or self._loop.create_task(self._stop())
        return self._stopping

    async def _stop(self) -> None:
        while self._jobs and time.monotonic() < self._end:
            await asyncio.sleep(0.01)
        self.has_tried.set()
        self._task.cancel()
        await asyncio.wait([self._task])
        # A process that hangs or is still loading is killed.
        may_unload = not self._has_timed_out and (self.is_ready or not self.worker.is_replaceable)
        left = None if self._end == math.inf else max(self._end - time.monotonic(), 0)
        self._retire()
        self._fail_batch("its worker was stopped", "server.worker_died")
        await self.worker.finish(left if may_unload else 0)
        await self.worker.release()

    async def _supervise(self) -> None:
        while True:
            first = await self._load()
            if isinstance(first, Loaded):
                await self._serve(first)
            self._retire()
            ending = f"a worker ended with status {await self.worker.finish(_EXIT_SECONDS)}"
            self._fail_batch(ending, "server.worker_died")
            self._has_timed_out = False
            self.has_tried.set()
            if self.is_leaving:
                return
            if isinstance(first, Loaded):
                log.warning("mimeserve: %s: %s: starting another", self._source, ending)
                if self._unused_workers > _QUICK_RESTARTS:
                    await asyncio.sleep(_RETRY_SECONDS)
            else:
                self._begin_outage(load_failed())
                self._events.load_failed(first or f"cannot load the model: {ending}")
                await asyncio.sleep(_RETRY_SECONDS)

    async def _load(self) -> Loaded | str:
        """What the worker has loaded, or why it has not. The reason is empty if it ended without one."""
        self.started_at, began = time.time(), self._loop.time()
        loading, limit = self._loop.create_task(self._start_worker()), self._startup_seconds or math.inf
        try:
            if self.load_seconds and (patience := _PATIENCE_SECONDS + 2 * self.load_seconds) < limit:
                if not (await asyncio.wait([loading], timeout=patience))[0]:
                    log.warning("mimeserve: %s: a new worker has not loaded in %d s", self._source, patience)
                    self._begin_outage(not_ready("a new worker is still loading"))
                limit -= patience
            if not (await asyncio.wait([loading], timeout=None if limit == math.inf else limit))[0]:
                self.worker.kill()
                seconds = self._startup_seconds
                return f"cannot load the model: it took over {seconds:g} seconds (the setting startupTimeout)"
        finally:
            loading.cancel()
        if isinstance(first := loading.result(), Loaded):
            self.load_seconds = self._loop.time() - began
        return first

    async def _start_worker(self) -> Loaded | str:
        try:
            await self.worker.start(self._assignment)
            first: Loaded | str = (await self.worker.channel.receive())[0]
        except EOFError:
            return ""
        except Exception as error:  # such as no more files, processes or threads
            return f"cannot start a worker: {type(error).__name__}: {error}"
        return first

    async def _serve(self, loaded: Loaded) -> None:
        self.is_ready, self.loaded = True, loaded
        self._unused_workers += 1
        self.has_tried.set()
        self._recover()
        self._events.idle(self)
        await self.worker.channel.listen(self._pass_reply)

    def _pass_reply(self, message: tuple[Any, ...], body: bytes) -> None:
        number, unanswered, is_leaving, status, content_type, *rest = message
        chunk = ReplyChunk(status, content_type, body, *rest)
        job = self._jobs.get(number)  # there is none after a timeout
        if not self.is_ready:  # it is being replaced
            return
        if not self._has_timed_out and (job is None or unanswered != len(self._jobs) - chunk.is_last):
            self._replace_confused()
            return
        if job:
            job.reply(chunk)
        if chunk.is_last:
            self._jobs.pop(number, None)
        else:
            self.worker.channel.send(bool(job and job.is_wanted))
        self._restart_timer()
        if unanswered:
            return
        if is_leaving or (self._has_timed_out and self.worker.is_replaceable):
            self.worker.channel.close()
            return
        if self._has_timed_out:
            self._recover()
        self._events.idle(self)

    def _replace_confused(self) -> None:
        """Kill a worker whose replies cannot be trusted. `_supervise` fails its batch and starts another."""
        log.error("mimeserve: %s: a worker sent a reply that matches none of its requests", self._source)
        self._retire()
        self.worker.kill()
        self.worker.channel.close()

    def _restart_timer(self) -> None:
        """It only moves the deadline if a timer is running, since a new one for each request is slow."""
        if self._jobs and self.is_ready and self.loaded:
            seconds = self.loaded.timeout or _SLOW_SECONDS
            self._deadline = time.monotonic() + seconds
            self._timer = self._timer or self._loop.call_later(seconds, self._check_deadline)

    def _check_deadline(self) -> None:
        self._timer = None
        if self._jobs and (left := self._deadline - time.monotonic()) > 0:
            self._timer = self._loop.call_later(left, self._check_deadline)
        elif self._jobs:
            self._time_out()

    def _time_out(self) -> None:
        assert self.loaded is not None
        if not self.loaded.timeout:
            text = "mimeserve: %s: a prediction has taken %d seconds so far. To limit that, set %s"
            log.warning(text, self._source, _SLOW_SECONDS, TIMEOUT_SETTINGS)
            return
        problem = f"it timed out after {self.loaded.timeout:g} seconds (the setting {TIMEOUT_SETTINGS})"
        self._fail_batch(problem, "server.timeout")
        self._has_timed_out = True
        self.worker.kill()
        if not self.worker.is_replaceable:
            message = "a prediction has timed out, and is still running"
            self._begin_outage(RequestError(message, 503, type="server.unhealthy"))

    def _fail_batch(self, problem: str, type: str) -> None:
        """Requests that may be retried run again one by one, so that only the one at fault fails."""
        jobs, self._jobs = self._jobs, {}
        for job in reversed(jobs.values()):
            if job.may_retry:
                text = "mimeserve: %s: a batch failed, and one of it is tried alone: %s"
                log.warning(text, self._source, problem)
                self._events.retry(job)
            else:
                job.fail(problem, type)
        self._events.changed()

    def _retire(self) -> None:
        if self._timer:
            self._timer.cancel()
        self.is_ready, self._timer = False, None
        self._events.changed()

    def _begin_outage(self, error: RequestError) -> None:
        self.outage = error
        self._events.changed()

    def _recover(self) -> None:
        self.outage, self._has_timed_out = None, False
        self._events.changed()


def load_failed() -> RequestError:
    return RequestError("the model could not be loaded: see the log", 503, type="server.load_failed")


def not_ready(state: str) -> RequestError:
    return RequestError(f"not ready: {state}", 503, type="server.not_ready")
