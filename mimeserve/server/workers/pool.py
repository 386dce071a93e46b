"""One model's queue, and the workers that it feeds. It lives on one event loop, and needs no lock."""

import asyncio
import itertools
import math
import time
from collections.abc import Coroutine, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from ...handler.common.errors import LoadError, log
from ...handler.config.folder import Folder
from ...serializers.errors import RequestError
from .handles import NewWorker, WorkerHandle
from .jobs import Job, JobQueue, call_on
from .limits import Limits
from .messages import Assignment, Loaded, ReplyChunk, RequestHead
from .timing import TIMEOUT_SETTINGS

_RETRY_SECONDS, _SLOW_SECONDS, _EXIT_SECONDS = 2, 120, 2


@dataclass(eq=False)
class WorkerSlot:
    """A position in a pool. When its worker ends, a new one takes the slot."""

    index: int
    worker: WorkerHandle
    is_ready: bool = False
    loaded: Loaded | None = None
    has_timed_out: bool = False
    jobs: dict[int, Job] = field(default_factory=dict)
    """The unanswered jobs of its batch, by the number that each chunk of a job's reply must carry."""
    timer: asyncio.TimerHandle | None = None
    task: "asyncio.Task[None] | None" = None
    started_at: float = field(default_factory=time.time)
    has_tried: asyncio.Event = field(default_factory=asyncio.Event)
    """Its first worker has loaded or failed."""

    @property
    def may_unload(self) -> bool:
        """Whether a stop waits for it to unload. A process that hangs or is still loading is killed."""
        return not self.has_timed_out and (self.is_ready or not self.worker.is_replaceable)


class Pool:
    loop: asyncio.AbstractEventLoop

    def __init__(
        self,
        folder: Folder,
        source: str,
        new_worker: NewWorker,
        settings: Mapping[str, Any] | None = None,
        packages: str = "",
    ) -> None:
        self.folder, self.source, self._new_worker, self._packages = folder, source, new_worker, packages
        self.limits = Limits.read(settings := settings or {})
        self.min_workers: int = settings.get("minWorkers", 1)
        self.max_workers: int = settings.get("maxWorkers", 1)
        self.waits_for_load = False
        """Whether a request waits for a model that is loading, as on TorchServe."""
        self.slots: list[WorkerSlot] = []
        self.queue = JobQueue()
        self.loaded: Loaded | None = None
        self.failure: LoadError | None = None
        """Why the model could not load. It is not tried again unless it is scaled."""
        self.load_finished = asyncio.Event()
        self.load_seconds = 0.0
        self._outage: RequestError | None = None
        self._idle: list[WorkerSlot] = []
        self._leaving: list[WorkerSlot] = []
        self._batch_timer: asyncio.TimerHandle | None = None
        self._is_closed = False
        self._numbers = itertools.count()

    def start(self) -> None:
        self.loop = asyncio.get_running_loop()
        if not self.failure:
            self._grow()
        if not self.slots:
            self.load_finished.set()

    async def stop(self, seconds: float | None) -> None:
        """Answer what is waiting and unload, within that time."""
        self._is_closed, end = True, math.inf if seconds is None else time.monotonic() + seconds
        self.load_finished.set()
        self._dispatch()
        while self.queue and time.monotonic() < end:
            await asyncio.sleep(0.01)
        await asyncio.gather(*(self._drain(slot, end) for slot in self.slots + self._leaving))
        self._refuse_all(_not_ready("the model has stopped"))

    def scale(self, least: int, most: int, seconds: float) -> Coroutine[Any, Any, bool]:
        """Grow to `least` workers or shrink to `most`. One that goes has that long to finish its requests."""
        self.min_workers, self.max_workers, end = least, most, time.monotonic() + seconds
        return self._resize(end) if most or not self.queue else self._resize_once_empty(end)

    async def _resize_once_empty(self, end: float) -> bool:
        """The last workers answer what is queued before they go. No new request is admitted meanwhile."""
        while self.queue and not self.max_workers and time.monotonic() < end:
            await asyncio.sleep(0.01)
        return bool(self.max_workers) or await self._resize(end)  # a later call may have scaled it up

    def _resize(self, end: float) -> Coroutine[Any, Any, bool]:
        kept = 0 if self.failure else self.max_workers
        self.slots, leaving, self.failure = self.slots[:kept], self.slots[kept:], None
        self._leaving += leaving
        self._idle = [slot for slot in self._idle if slot in self.slots]
        if not self.slots and self.min_workers:
            self.load_finished.clear()
        self._grow()
        if not self.slots:
            self._refuse_all(self._no_workers())
        self._check_loaded()
        self._dispatch()
        return self._settle(leaving, end)

    @property
    def queue_size(self) -> int:
        return self.limits.queue_size or (
            self.loaded.settings.max_queue * len(self.slots) if self.loaded else 0
        )

    def ready(self) -> Loaded:
        """What the workers have loaded, or a 503 that says why none can answer."""
        if self.failure:
            raise _load_failed()
        if self._is_closed:
            raise _not_ready("the server is stopping")
        if not self.load_finished.is_set():
            raise _not_ready("the model is loading")
        if self.loaded is None or not self.slots or not self.max_workers:
            raise self._no_workers()
        if self._outage:
            raise RequestError(self._outage.message, 503, type=self._outage.type)
        return self.loaded

    def admit(self) -> Loaded:
        """Like `ready`, but a full queue is a 503 too."""
        loaded = self.ready()
        if len(self.queue) >= (limit := self.queue_size):
            setting = "jobQueueSize" if self.limits.queue_size else "max_queue"
            raise _busy(f"the queue is full at {limit:,} (the setting {setting})")
        if self.limits.needs_free_worker and len(self.queue) >= len(self._idle) * loaded.batch_size:
            raise _busy("no worker is free (the setting useJobTicket)")
        return loaded

    async def admitted(self) -> Loaded:
        if self.waits_for_load:
            await self.load_finished.wait()
        return self.admit()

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

    def _no_workers(self) -> RequestError:
        message = f'Model "{self.folder.name}" has no worker to serve inference request.'
        return RequestError(
            f"{message} Please use scale workers API to add workers.", 503, type="server.not_ready"
        )

    def _grow(self) -> None:
        for index in range(len(self.slots), self.min_workers):
            self.slots.append(slot := WorkerSlot(index, self._new_worker()))
            slot.task = self.loop.create_task(self._supervise(slot))

    async def _settle(self, leaving: list[WorkerSlot], end: float) -> bool:
        await asyncio.gather(*(self._drain(slot, end) for slot in leaving))
        self._leaving = [slot for slot in self._leaving if slot not in leaving]
        for slot in self.slots.copy():
            await slot.has_tried.wait()
        return all(slot.is_ready for slot in self.slots)

    async def _drain(self, slot: WorkerSlot, end: float) -> None:
        while slot.jobs and time.monotonic() < end:
            await asyncio.sleep(0.01)
        slot.has_tried.set()
        if slot.task:
            slot.task.cancel()
            await asyncio.wait([slot.task])
        left = None if end == math.inf else max(end - time.monotonic(), 0)
        seconds = left if slot.may_unload else 0
        self._retire(slot)
        self._fail_batch(slot, "its worker was stopped", "server.worker_died")
        await slot.worker.finish(seconds)

    def _expire(self, job: Job) -> None:
        if not job.has_reply:
            message = f"there was no reply within {self.limits.client_seconds:g} seconds"
            job.reply(
                RequestError(f"{message} (the setting clientTimeoutInMills)", 504, type="server.timeout")
            )
            job.is_wanted = False
            self.queue.discard(job)

    def _enqueue(self, job: Job) -> None:
        if self._outage:  # it began while the job was on its way from another event loop
            job.reply(self._outage)
        else:
            self.queue.append(job)
            if self.limits.client_seconds:
                self.loop.call_later(self.limits.client_seconds, self._expire, job)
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
            first = None
            with suppress(EOFError):
                first = await self._load(slot)
                if isinstance(first, Loaded):
                    await self._serve(slot, first)
            self._retire(slot)
            ending = f"a worker ended with status {await slot.worker.finish(_EXIT_SECONDS)}"
            self._fail_batch(slot, ending, "server.worker_died")
            slot.has_timed_out = False
            slot.has_tried.set()
            if slot not in self.slots:
                return None
            if isinstance(first, Loaded):
                log.warning("mimeserve: %s: %s: starting another", self.source, ending)
            elif self.loaded is None:
                return self._give_up(first or f"cannot load the model: {ending}")
            else:
                log.warning("mimeserve: %s: %s. Trying again", self.source, first or ending)
                if not any(each.is_ready for each in self.slots):
                    self._refuse_all(_load_failed())
                self.load_finished.set()
                await asyncio.sleep(_RETRY_SECONDS)
            slot.worker = self._new_worker()

    async def _load(self, slot: WorkerSlot) -> Loaded | str:
        """What the worker has loaded, or why it has not."""
        folder, slot.started_at, seconds = self.folder, time.time(), self.limits.startup_seconds
        devices = self.limits.devices(slot.index, folder.environment.variables.get("CUDA_VISIBLE_DEVICES"))
        assignment = Assignment(
            str(folder.path), folder.manifest, folder.server_settings, self._packages, devices
        )
        await slot.worker.start(assignment)
        timer = self.loop.call_later(seconds, slot.worker.kill) if seconds else None
        try:
            first: Loaded | str = (await slot.worker.channel.receive())[0]
        except EOFError:
            if timer and self.loop.time() >= timer.when():
                return f"cannot load the model: it took over {seconds:g} seconds (the setting startupTimeout)"
            raise
        finally:
            if timer:
                timer.cancel()
        self.load_seconds = time.time() - slot.started_at
        return first

    async def _serve(self, slot: WorkerSlot, loaded: Loaded) -> None:
        slot.is_ready, slot.loaded = True, loaded
        slot.has_tried.set()
        self._check_loaded()
        self._mark_idle(slot)
        await slot.worker.channel.listen(partial(self._pass_reply, slot))

    def _check_loaded(self) -> None:
        if all(slot.is_ready for slot in self.slots):
            self.loaded = self.slots[-1].loaded if self.slots else self.loaded
            self.load_finished.set()

    def _mark_idle(self, slot: WorkerSlot) -> None:
        if slot in self.slots:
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
        for slot in self.slots:
            if slot.task:
                slot.task.cancel()
            self._retire(slot)
            slot.has_tried.set()
            slot.worker.kill()


def _load_failed() -> RequestError:
    return RequestError("the model could not be loaded: see the log", 503, type="server.load_failed")


def _not_ready(state: str) -> RequestError:
    return RequestError(f"not ready: {state}", 503, type="server.not_ready")


def _busy(problem: str) -> RequestError:
    return RequestError(f"{problem}: try again shortly", 503, type="server.busy")
