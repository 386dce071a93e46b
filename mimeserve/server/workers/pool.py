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
from .handles import Link
from .jobs import Job, Waiting, call_on
from .messages import Loaded, Piece
from .timing import TIMEOUT_SETTINGS

_RETRY_SECONDS, _SLOW_SECONDS, _EXIT_SECONDS = 2, 120, 2


@dataclass(eq=False)
class Seat:
    """The place of a worker, and of those that replace it."""

    number: int
    link: Link
    is_ready: bool = False
    is_late: bool = False
    jobs: dict[int, Job] = field(default_factory=dict)
    """Those of its batch whose reply has not ended, by the number that each piece of the reply must carry."""
    clock: asyncio.TimerHandle | None = None

    @property
    def may_unload(self) -> bool:
        """Whether it is worth waiting for at a stop. A process that is still loading is killed instead."""
        return not self.is_late and (self.is_ready or not self.link.is_replaceable)


class Pool:
    loop: asyncio.AbstractEventLoop

    def __init__(self, folder: Folder, source: str, link: Callable[[], Link], workers: int = 1) -> None:
        self.folder, self.source, self._link = folder, source, link
        self.seats = [Seat(number, link()) for number in range(workers)]
        self.waiting = Waiting()
        self.loaded: Loaded | None = None
        self.failure: LoadError | None = None
        """Why it could not load at start, which is final."""
        self.has_tried = asyncio.Event()
        self._outage: RequestError | None = None
        self._idle: list[Seat] = []
        self._tasks: list[asyncio.Task[None]] = []
        self._batch_clock: asyncio.TimerHandle | None = None
        self._is_closed = False
        self._numbers = itertools.count()

    def start(self) -> None:
        self.loop = asyncio.get_running_loop()
        if self.failure:
            self.has_tried.set()
        else:
            self._tasks = [self.loop.create_task(self._keep_filled(seat)) for seat in self.seats]

    async def stop(self, seconds: float | None) -> None:
        """Answer what is waiting and unload, within that time."""
        self._is_closed, start = True, time.monotonic()

        def left() -> float | None:
            return None if seconds is None else max(start + seconds - time.monotonic(), 0)

        self._dispatch()
        while left() != 0 and (self.waiting or any(seat.jobs for seat in self.seats)):
            await asyncio.sleep(0.01)
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await asyncio.gather(*(seat.link.finish(left() if seat.may_unload else 0) for seat in self.seats))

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
        """As `ready`, if there is room for one more request."""
        loaded = self.ready()
        if len(self.waiting) >= (limit := loaded.settings.max_queue * len(self.seats)):
            message = f"the queue is full at {limit:,} (the setting max_queue): try again shortly"
            raise RequestError(message, 503, type="server.busy")
        return loaded

    def submit(self, job: Job) -> None:
        self.admit()
        call_on(self.loop, self._enqueue, job)

    def withdraw(self, job: Job) -> None:
        job.abandon()
        call_on(self.loop, self.waiting.discard, job)

    async def check(self, name: str) -> Any:
        """What a plugin says, or None if no worker can ask it."""
        with suppress(EOFError):
            for seat in [*self._idle, *self.seats]:
                if seat.is_ready:
                    asked = asyncio.run_coroutine_threadsafe(seat.link.check(name), self.loop)
                    return await asyncio.shield(asyncio.wrap_future(asked))
        return None

    def _enqueue(self, job: Job) -> None:
        if self._outage:  # it began while the job came from another event loop
            job.reply(self._outage)
        else:
            self.waiting.append(job)
            self._dispatch()

    def _dispatch(self) -> None:
        """The worker that has been idle longest goes first."""
        for seat in self._idle.copy():
            if self.waiting and self.loaded and (batch := self._due_batch(seat, self.loaded)):
                self._idle.remove(seat)
                seat.jobs, now = {next(self._numbers): job for job in batch}, time.perf_counter()
                may_retry = len(batch) > 1 and self.loaded.may_retry and seat.link.is_replaceable
                for place, (number, job) in enumerate(seat.jobs.items(), 1):
                    seat.link.line.send((len(batch) - place, number, *job.question), job.body)
                    job.started_at, job.may_retry = now, may_retry and not job.sequence
                    job.body = job.body if job.may_retry else b""
                    self.waiting.remove(job)
                self._restart_clock(seat)

    def _due_batch(self, seat: Seat, loaded: Loaded) -> list[Job]:
        jobs, is_full = self.waiting.next_batch(loaded.batch_size, seat.number, len(self.seats))
        if jobs and not is_full and not self._is_closed:
            wait = jobs[0].queued_at + loaded.batch_delay_ms / 1000 - time.perf_counter()
            if wait > 0:
                self._batch_clock = self._batch_clock or self.loop.call_later(wait, self._end_batch_delay)
                return []
        return jobs

    def _end_batch_delay(self) -> None:
        self._batch_clock = None
        self._dispatch()

    async def _keep_filled(self, seat: Seat) -> None:
        while True:
            await seat.link.start(self.folder.path)
            first = None
            with suppress(EOFError):
                first, _ = await seat.link.line.receive()
                if isinstance(first, Loaded):
                    await self._serve(seat, first)
            self._retire(seat)
            ending = f"a worker ended with status {await seat.link.finish(_EXIT_SECONDS)}"
            self._fail_batch(seat, ending, "server.worker_died")
            seat.is_late = False
            if isinstance(first, Loaded):
                log.warning("mimeserve: %s: %s: starting another", self.source, ending)
            elif self.loaded is None:
                return self._give_up(first or f"cannot load the model: {ending}")
            else:
                log.warning("mimeserve: %s: %s. Trying again", self.source, first or ending)
                if not any(each.is_ready for each in self.seats):
                    self._refuse_all(_load_failed())
                await asyncio.sleep(_RETRY_SECONDS)
            seat.link = self._link()

    async def _serve(self, seat: Seat, loaded: Loaded) -> None:
        seat.is_ready = True
        if all(each.is_ready for each in self.seats):
            self.loaded = loaded
            self.has_tried.set()
        self._offer(seat)
        await seat.link.line.listen(partial(self._pass_reply, seat))

    def _offer(self, seat: Seat) -> None:
        seat.is_late, self._outage = False, None
        self._idle.append(seat)
        self._dispatch()

    def _pass_reply(self, seat: Seat, message: tuple[Any, ...], body: bytes) -> None:
        number, unended, is_leaving, status, content_type, *rest = message
        piece, job = Piece(status, content_type, body, *rest), seat.jobs.get(number)  # none after a timeout
        if not seat.is_ready:  # it is being replaced
            return
        if not seat.is_late and (job is None or unended != len(seat.jobs) - piece.is_last):
            self._distrust(seat)
            return
        if job:
            job.reply(piece)
        if piece.is_last:
            seat.jobs.pop(number, None)
        else:
            seat.link.line.send(bool(job and job.is_wanted))
        self._restart_clock(seat)
        if unended:
            return
        if is_leaving or (seat.is_late and seat.link.is_replaceable):
            seat.link.line.close()
        else:
            self._offer(seat)

    def _distrust(self, seat: Seat) -> None:
        """Nothing more that it sends can be believed. Its end fails its batch, and brings another worker."""
        log.error("mimeserve: %s: a worker sent a reply that matches none of its requests", self.source)
        self._retire(seat)
        seat.link.kill()
        seat.link.line.close()

    def _restart_clock(self, seat: Seat) -> None:
        if seat.clock:
            seat.clock.cancel()
        if seat.jobs and seat.is_ready and self.loaded:
            seat.clock = self.loop.call_later(self.loaded.timeout or _SLOW_SECONDS, self._time_out, seat)

    def _time_out(self, seat: Seat) -> None:
        assert self.loaded is not None
        if self.loaded.timeout is None:
            text = "mimeserve: %s: a prediction has taken %d seconds so far. To limit that, set %s"
            log.warning(text, self.source, _SLOW_SECONDS, TIMEOUT_SETTINGS)
            return
        problem = f"it timed out after {self.loaded.timeout:g} seconds (the setting {TIMEOUT_SETTINGS})"
        self._fail_batch(seat, problem, "server.timeout")
        seat.is_late = True
        seat.link.kill()
        if not seat.link.is_replaceable:
            message = "a prediction has timed out, and is still running"
            self._refuse_all(RequestError(message, 503, type="server.unhealthy"))

    def _retire(self, seat: Seat) -> None:
        seat.is_ready = False
        self._restart_clock(seat)
        self._idle = [each for each in self._idle if each is not seat]

    def _fail_batch(self, seat: Seat, problem: str, type: str) -> None:
        """Where that is safe, its requests are tried alone, so that only the guilty one fails."""
        for job in reversed(seat.jobs.values()):
            if job.may_retry:
                log.warning(
                    "mimeserve: %s: a batch failed, and one of it is tried alone: %s", self.source, problem
                )
                job.goes_alone = True
                self.waiting.insert(0, job)
            else:
                job.fail(problem, type)
        seat.jobs = {}
        self._dispatch()

    def _refuse_all(self, error: RequestError) -> None:
        self._outage = error
        while self.waiting:
            self.waiting.pop().reply(error)

    def _give_up(self, reason: str) -> None:
        self.failure = LoadError(reason)
        self.has_tried.set()
        for seat, task in zip(self.seats, self._tasks, strict=True):
            task.cancel()
            seat.is_ready = False
            seat.link.kill()


def _load_failed() -> RequestError:
    return RequestError("the model could not be loaded: see the log", 503, type="server.load_failed")
