"""One model's queue, and the workers that it feeds. It lives on one event loop, and needs no lock."""

import asyncio
import itertools
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from ...handler.common.errors import LoadError, log
from ...handler.config.folder import Folder
from ...serializers.errors import RequestError
from .handles import WorkerHandle
from .jobs import Job, JobQueue, call_on
from .messages import Loaded, ReplyChunk, RequestHead
from .timing import TIMEOUT_SETTINGS

_RETRY_SECONDS, _SLOW_SECONDS, _EXIT_SECONDS = 2, 120, 2


@dataclass(eq=False)
class WorkerSlot:
    """A position in a pool. When its worker ends, a new one takes the slot."""

    index: int
    worker: WorkerHandle
    is_ready: bool = False
    has_timed_out: bool = False
    jobs: dict[int, Job] = field(default_factory=dict)
    """The unanswered jobs of its batch, by the number that each chunk of a job's reply must carry."""
    timer: asyncio.TimerHandle | None = None

    @property
    def may_unload(self) -> bool:
        """Whether a stop waits for it to unload. A process that hangs or is still loading is killed."""
        return not self.has_timed_out and (self.is_ready or not self.worker.is_replaceable)


class Pool:
    loop: asyncio.AbstractEventLoop

    def __init__(self, folder: Folder, source: str, new_worker: Callable[[], WorkerHandle], size: int = 1):
        self.folder, self.source, self._new_worker = folder, source, new_worker
        self.slots = [WorkerSlot(index, new_worker()) for index in range(size)]
        self.queue = JobQueue()
        self.loaded: Loaded | None = None
        self.failure: LoadError | None = None
        """Why the model could not load at start. It is not tried again."""
        self.load_finished = asyncio.Event()
        self._outage: RequestError | None = None
        self._idle: list[WorkerSlot] = []
        self._tasks: list[asyncio.Task[None]] = []
        self._batch_timer: asyncio.TimerHandle | None = None
        self._is_closed = False
        self._numbers = itertools.count()

    def start(self) -> None:
        self.loop = asyncio.get_running_loop()
        if self.failure:
            self.load_finished.set()
        else:
            self._tasks = [self.loop.create_task(self._supervise(slot)) for slot in self.slots]

    async def stop(self, seconds: float | None) -> None:
        """Answer what is waiting and unload, within that time."""
        self._is_closed, start = True, time.monotonic()

        def left() -> float | None:
            return None if seconds is None else max(start + seconds - time.monotonic(), 0)

        self._dispatch()
        while left() != 0 and (self.queue or any(slot.jobs for slot in self.slots)):
            await asyncio.sleep(0.01)
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await asyncio.gather(*(slot.worker.finish(left() if slot.may_unload else 0) for slot in self.slots))

    def ready(self) -> Loaded:
        """What the workers have loaded, or a 503 that says why none can answer."""
        if self.failure:
            raise _load_failed()
        if self.loaded is None or self._is_closed:
            state = "the server is stopping" if self._is_closed else "the model is loading"
            raise RequestError(f"not ready: {state}", 503, type="server.not_ready")
        if self._outage:
            raise RequestError(self._outage.message, 503, type=self._outage.type)
        return self.loaded

    def admit(self) -> Loaded:
        """Like `ready`, but a full queue is a 503 too."""
        loaded = self.ready()
        if len(self.queue) >= (limit := loaded.settings.max_queue * len(self.slots)):
            message = f"the queue is full at {limit:,} (the setting max_queue): try again shortly"
            raise RequestError(message, 503, type="server.busy")
        return loaded

    def submit(self, head: RequestHead, body: bytes) -> Job:
        job = Job(head, body, self.admit().settings)
        call_on(self.loop, self._enqueue, job)
        return job

    def withdraw(self, job: Job) -> None:
        job.abandon()
        call_on(self.loop, self.queue.discard, job)

    async def ask_plugin(self, name: str) -> Any:
        """A plugin's answer, or None if there is no plugin or no ready worker. It raises as `ready` does."""
        with suppress(EOFError):
            for slot in [*self._idle, *self.slots] if self.ready().has_plugins else []:
                if slot.is_ready:
                    asked = asyncio.run_coroutine_threadsafe(slot.worker.check(name), self.loop)
                    return await asyncio.shield(asyncio.wrap_future(asked))
        return None

    def _enqueue(self, job: Job) -> None:
        if self._outage:  # it began while the job was on its way from another event loop
            job.reply(self._outage)
        else:
            self.queue.append(job)
            self._dispatch()

    def _dispatch(self) -> None:
        """The worker that has been idle longest goes first."""
        for slot in self._idle.copy():
            if self.queue and self.loaded and (batch := self._due_batch(slot, self.loaded)):
                self._idle.remove(slot)
                slot.jobs, now = {next(self._numbers): job for job in batch}, time.perf_counter()
                may_retry = len(batch) > 1 and self.loaded.may_retry and slot.worker.is_replaceable
                for place, (number, job) in enumerate(slot.jobs.items(), 1):
                    slot.worker.channel.send((len(batch) - place, number, *job.head), job.body)
                    job.started_at, job.may_retry = now, may_retry and not job.sequence
                    job.body = job.body if job.may_retry else b""
                    self.queue.remove(job)
                self._restart_timer(slot)

    def _due_batch(self, slot: WorkerSlot, loaded: Loaded) -> list[Job]:
        jobs, is_full = self.queue.next_batch(loaded.batch_size, slot.index, len(self.slots))
        if jobs and not is_full and not self._is_closed:
            wait = jobs[0].queued_at + loaded.batch_delay_ms / 1000 - time.perf_counter()
            if wait > 0:
                self._batch_timer = self._batch_timer or self.loop.call_later(wait, self._end_batch_delay)
                return []
        return jobs

    def _end_batch_delay(self) -> None:
        self._batch_timer = None
        self._dispatch()

    async def _supervise(self, slot: WorkerSlot) -> None:
        while True:
            await slot.worker.start(self.folder.path)
            first = None
            with suppress(EOFError):
                first, _ = await slot.worker.channel.receive()
                if isinstance(first, Loaded):
                    await self._serve(slot, first)
            self._retire(slot)
            ending = f"a worker ended with status {await slot.worker.finish(_EXIT_SECONDS)}"
            self._fail_batch(slot, ending, "server.worker_died")
            slot.has_timed_out = False
            if isinstance(first, Loaded):
                log.warning("mimeserve: %s: %s: starting another", self.source, ending)
            elif self.loaded is None:
                return self._give_up(first or f"cannot load the model: {ending}")
            else:
                log.warning("mimeserve: %s: %s. Trying again", self.source, first or ending)
                if not any(each.is_ready for each in self.slots):
                    self._refuse_all(_load_failed())
                await asyncio.sleep(_RETRY_SECONDS)
            slot.worker = self._new_worker()

    async def _serve(self, slot: WorkerSlot, loaded: Loaded) -> None:
        slot.is_ready = True
        if all(each.is_ready for each in self.slots):
            self.loaded = loaded
            self.load_finished.set()
        self._mark_idle(slot)
        await slot.worker.channel.listen(partial(self._pass_reply, slot))

    def _mark_idle(self, slot: WorkerSlot) -> None:
        slot.has_timed_out, self._outage = False, None
        self._idle.append(slot)
        self._dispatch()

    def _pass_reply(self, slot: WorkerSlot, message: tuple[Any, ...], body: bytes) -> None:
        number, unanswered, is_leaving, status, content_type, *rest = message
        chunk = ReplyChunk(status, content_type, body, *rest)
        job = slot.jobs.get(number)  # there is none after a timeout
        if not slot.is_ready:  # it is being replaced
            return
        if not slot.has_timed_out and (job is None or unanswered != len(slot.jobs) - chunk.is_last):
            self._replace_confused(slot)
            return
        if job:
            job.reply(chunk)
        if chunk.is_last:
            slot.jobs.pop(number, None)
        else:
            slot.worker.channel.send(bool(job and job.is_wanted))
        self._restart_timer(slot)
        if unanswered:
            return
        if is_leaving or (slot.has_timed_out and slot.worker.is_replaceable):
            slot.worker.channel.close()
        else:
            self._mark_idle(slot)

    def _replace_confused(self, slot: WorkerSlot) -> None:
        """Kill a worker whose replies cannot be trusted. `_supervise` fails its batch and starts another."""
        log.error("mimeserve: %s: a worker sent a reply that matches none of its requests", self.source)
        self._retire(slot)
        slot.worker.kill()
        slot.worker.channel.close()

    def _restart_timer(self, slot: WorkerSlot) -> None:
        if slot.timer:
            slot.timer.cancel()
        if slot.jobs and slot.is_ready and self.loaded:
            slot.timer = self.loop.call_later(self.loaded.timeout or _SLOW_SECONDS, self._time_out, slot)

    def _time_out(self, slot: WorkerSlot) -> None:
        assert self.loaded is not None
        if self.loaded.timeout is None:
            text = "mimeserve: %s: a prediction has taken %d seconds so far. To limit that, set %s"
            log.warning(text, self.source, _SLOW_SECONDS, TIMEOUT_SETTINGS)
            return
        problem = f"it timed out after {self.loaded.timeout:g} seconds (the setting {TIMEOUT_SETTINGS})"
        self._fail_batch(slot, problem, "server.timeout")
        slot.has_timed_out = True
        slot.worker.kill()
        if not slot.worker.is_replaceable:
            message = "a prediction has timed out, and is still running"
            self._refuse_all(RequestError(message, 503, type="server.unhealthy"))

    def _retire(self, slot: WorkerSlot) -> None:
        slot.is_ready = False
        self._restart_timer(slot)
        self._idle = [each for each in self._idle if each is not slot]

    def _fail_batch(self, slot: WorkerSlot, problem: str, type: str) -> None:
        """Requests that may be retried run again one by one, so that only the one at fault fails."""
        for job in reversed(slot.jobs.values()):
            if job.may_retry:
                text = "mimeserve: %s: a batch failed, and one of it is tried alone: %s"
                log.warning(text, self.source, problem)
                job.runs_alone = True
                self.queue.insert(0, job)
            else:
                job.fail(problem, type)
        slot.jobs = {}
        self._dispatch()

    def _refuse_all(self, error: RequestError) -> None:
        self._outage = error
        while self.queue:
            self.queue.pop().reply(error)

    def _give_up(self, reason: str) -> None:
        self.failure = LoadError(reason)
        self.load_finished.set()
        for slot, task in zip(self.slots, self._tasks, strict=True):
            task.cancel()
            slot.is_ready = False
            slot.worker.kill()


def _load_failed() -> RequestError:
    return RequestError("the model could not be loaded: see the log", 503, type="server.load_failed")
