"""One model's queue, and the workers that it feeds. It lives on one event loop, and needs no lock."""

import asyncio
import math
import time
from collections.abc import Coroutine, Mapping
from contextlib import suppress
from typing import Any

from ...handler.common.errors import LoadError, log
from ...handler.config.folder import Folder
from ...machine.processors import VISIBLE_GPUS
from ...serializers.errors import RequestError
from .handles import NewWorker
from .jobs import Job, call_on
from .limits import Limits
from .messages import Assignment, Loaded, RequestHead
from .queue import JobQueue, worker_of
from .slot import Events, Plan, WorkerSlot, load_failed, not_ready

_CHECK_SECONDS = 10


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
        self._outage: RequestError | None = None
        self._idle: list[WorkerSlot] = []
        self._leaving: list[WorkerSlot] = []
        self._batch_timer: asyncio.TimerHandle | None = None
        self._is_closed = False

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
        await asyncio.gather(*(slot.stop(end) for slot in self.slots + self._leaving))
        self._refuse_all(not_ready("the model has stopped"))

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
        for slot in leaving:
            slot.stop(end)
        if not self.slots and self.min_workers:
            self.load_finished.clear()
        self._grow()
        self._update()
        return self._settle(leaving, end)

    @property
    def load_seconds(self) -> float:
        return max((slot.load_seconds for slot in self.slots), default=0)

    @property
    def queue_size(self) -> int:
        return self.limits.queue_size or (
            self.loaded.settings.max_queue * len(self.slots) if self.loaded else 0
        )

    def ready(self) -> Loaded:
        """What the workers have loaded, or a 503 that says why none can answer."""
        if self.failure:
            raise load_failed()
        if self._is_closed:
            raise not_ready("the server is stopping")
        if not self.load_finished.is_set():
            raise not_ready("the model is loading")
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
                    answer = asyncio.wrap_future(asked)
                    if not (await asyncio.wait([answer], timeout=_CHECK_SECONDS))[0]:
                        message = f"a plugin has not answered in {_CHECK_SECONDS} seconds"
                        raise RequestError(message, 503, type="server.unhealthy")
                    return answer.result()
        return None

    def _no_workers(self) -> RequestError:
        message = f'Model "{self.folder.name}" has no worker to serve inference request.'
        return RequestError(
            f"{message} Please use scale workers API to add workers.", 503, type="server.not_ready"
        )

    def _grow(self) -> None:
        folder, events = self.folder, Events(self._mark_idle, self._update, self._retry, self._load_failed)
        for index in range(len(self.slots), self.min_workers):
            devices = self.limits.devices(index, folder.environment.variables.get(VISIBLE_GPUS))
            assignment = Assignment(
                str(folder.path), folder.manifest, folder.server_settings, self._packages, devices
            )
            plan = Plan(assignment, self.source, self.limits.startup_seconds, self.load_seconds)
            self.slots.append(WorkerSlot(index, self._new_worker(), plan, events))

    async def _settle(self, leaving: list[WorkerSlot], end: float) -> bool:
        await asyncio.gather(*(slot.stop(end) for slot in leaving))
        self._leaving = [slot for slot in self._leaving if slot not in leaving]
        for slot in self.slots.copy():
            await slot.has_tried.wait()
        return all(slot.is_ready for slot in self.slots)

    def _expire(self, job: Job) -> None:
        if not job.has_reply:
            message = f"there was no reply within {self.limits.client_seconds:g} seconds"
            job.reply(
                RequestError(f"{message} (the setting clientTimeoutInMills)", 504, type="server.timeout")
            )
            job.is_wanted = False
            self.queue.discard(job)

    def _enqueue(self, job: Job) -> None:
        if outage := self._outage_for(job):
            job.reply(outage)
        else:
            self.queue.append(job)
            if self.limits.client_seconds:
                self.loop.call_later(self.limits.client_seconds, self._expire, job)
            self._dispatch()

    def _dispatch(self) -> None:
        """The worker that has been idle longest goes first."""
        for slot in self._idle.copy():
            if not (self.queue and self.loaded):
                return
            if batch := self._due_batch(slot, self.loaded):
                self._idle.remove(slot)
                for job in batch:
                    self.queue.remove(job)
                slot.run(batch)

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

    def _mark_idle(self, slot: WorkerSlot) -> None:
        if not slot.is_leaving:
            self._idle.append(slot)
            self._dispatch()

    def _retry(self, job: Job) -> None:
        job.runs_alone = True
        self.queue.insert(0, job)

    def _update(self) -> None:
        """Follow a change in the slots, and refuse the requests that no worker will take soon."""
        self._idle = [slot for slot in self._idle if slot.is_ready and not slot.is_leaving]
        if all(slot.is_ready for slot in self.slots):
            self.loaded = self.slots[-1].loaded if self.slots else self.loaded
            self.load_finished.set()
        outages = [slot.outage for slot in self.slots] or [self._no_workers()]
        self._outage = outages[0] if all(outages) else None
        for job in self.queue.copy():
            if outage := self._outage_for(job):
                self.queue.remove(job)
                job.reply(outage)
        self._dispatch()

    def _outage_for(self, job: Job) -> RequestError | None:
        """No other worker has a sequence's state, so it shares the outage of its own."""
        if job.sequence and self.slots and not self._outage:
            return self.slots[worker_of(job.sequence, len(self.slots))].outage
        return self._outage

    def _refuse_all(self, error: RequestError) -> None:
        self._outage = error
        while self.queue:
            self.queue.pop().reply(error)

    def _load_failed(self, reason: str) -> None:
        """A model that has never loaded is given up. One that has is tried again."""
        self.load_finished.set()
        if self.loaded:
            log.warning("mimeserve: %s: %s. Trying again", self.source, reason)
        elif not self.failure:
            self.failure = LoadError(reason)
            for slot in self.slots:
                slot.stop(0)


def _busy(problem: str) -> RequestError:
    return RequestError(f"{problem}: try again shortly", 503, type="server.busy")
