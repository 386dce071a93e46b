"""Starts the workers of one server, and divides its cores and GPUs among them.

A worker is forked from a template that has imported its libraries, or from a copy of that template that has
read its model too. If there is no template that is safe to fork, the worker is a fresh process.
"""

import asyncio
import sys
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass, field

from ...handler.common.errors import log
from ...handler.config.environment import THREADS
from ...machine.processors import gpus, threads_each
from .libraries import libraries_of
from .messages import Assignment, ImportLibraries, ReadModel
from .processes import Command, Process, SpareFiles

_MAY_USE_A_GPU = {"torch", "onnxruntime"}


class Template:
    """The server's side of a template."""

    process: Process | None = None

    def __init__(self, origin: Command | Process, task: object, spare: SpareFiles) -> None:
        self._origin, self._has_refused = origin, False
        self._starting = asyncio.create_task(self._start(task, spare))

    @property
    def is_lost(self) -> bool:
        """It has ended, or could not start, so another is worth trying."""
        has_ended = self.process is None or self.process.ended.done()
        return self._starting.done() and has_ended and not self._has_refused

    async def ready(self) -> Process | None:
        await asyncio.wait([self._starting])
        return None if self.is_lost or self._has_refused else self.process

    def kill(self) -> None:
        if isinstance(stuck := self.process or self._origin, Process):
            stuck.kill()

    async def end(self) -> None:
        self._starting.cancel()
        await asyncio.wait([self._starting])
        await self._end_process()

    async def _start(self, task: object, spare: SpareFiles) -> None:
        with suppress(OSError, EOFError):
            self.process = await Process.start(self._origin, task, spare)
            self.process.side.setblocking(False)
            if (await self.process.channel.receive())[0]:
                return
            self._has_refused = True
        await self._end_process()

    async def _end_process(self) -> None:
        if self.process:
            self.process.side.close()
            self.process.channel.close()
            await self.process.end()


@dataclass(eq=False)
class Lease:
    """What one worker holds, and its replacements after it."""

    devices: str | None = None
    has_plan: bool = False
    modules: tuple[str, ...] | None = None
    templates: set[Hashable] = field(default_factory=set)
    awaited: Template | None = None
    """The template that its worker's start depends on at the moment."""


class Launcher:
    def __init__(self, command: Command, threads: int | None) -> None:
        self._command, self._asked_threads, self._gpus = command, threads, gpus(command.variables)
        self._leases: list[Lease] = []
        self._templates: dict[Hashable, Template] = {}
        self._spare = SpareFiles()
        self._threads = 0

    @property
    def threads(self) -> int:
        """Each worker's share. Threads that outnumber the cores slow every worker down severalfold."""
        if not self._threads:
            self._threads = threads_each(len(self._leases), self._asked_threads, self._command.variables)
        return self._threads

    def lease(self) -> Lease:
        self._leases.append(lease := Lease())
        self._threads = 0
        return lease

    async def release(self, lease: Lease) -> None:
        """End the templates that no other worker needs."""
        self._leases, self._threads = [each for each in self._leases if each is not lease], 0
        unused = lease.templates.difference(*(each.templates for each in self._leases))
        templates = [self._templates.pop(key) for key in list(self._templates) if key in unused]
        if not self._leases:
            self._spare.close()
        for template in reversed(templates):  # a model's goes before the one that it was forked from
            await template.end()

    async def start(self, lease: Lease, assignment: Assignment) -> Process:
        if not lease.has_plan:
            lease.devices = self._next_gpus() if assignment.devices is None else assignment.devices
            if sys.platform == "linux" and not assignment.packages:  # macOS's libraries do not survive a fork
                lease.modules = await asyncio.to_thread(libraries_of, assignment.folder())
            lease.has_plan = True
        assignment = assignment._replace(devices=lease.devices, threads=self.threads)
        if template := await self._template_for(lease, assignment):
            with suppress(ConnectionError, EOFError):  # it has just ended
                return await Process.start(template, assignment._replace(threads=self.threads), self._spare)
        lease.awaited = None
        command = self._on_threads(assignment.threads)._replace(
            paths=list(filter(None, [assignment.packages]))
        )
        return await Process.start(command, assignment, self._spare)

    def _next_gpus(self) -> str | None:
        """Every GPU, with the least used one first. As on TorchServe, the others stay within reach."""
        if not self._gpus:
            return None
        used = [(each.devices or "").partition(",")[0] for each in self._leases]
        first = self._gpus.index(min(self._gpus, key=used.count))
        return ",".join(self._gpus[first:] + self._gpus[:first])

    def _on_threads(self, count: int) -> Command:
        return self._command._replace(variables={**self._command.variables, THREADS: str(count)})

    async def _template_for(self, lease: Lease, assignment: Assignment) -> Process | None:
        if (modules := lease.modules) is None:
            return None
        # OpenMP hangs in a child if its parent has ever computed on several threads.
        shared = await self._template(lease, modules, self._on_threads(1), ImportLibraries(modules))
        if not shared:
            log.info("mimeserve: %s: a worker starts afresh, with no template", assignment.path)
        if not shared or (self._gpus and lease.devices and _MAY_USE_A_GPU.intersection(modules)):
            return shared
        key = repr((assignment.path, assignment.manifest))
        own = await self._template(lease, key, shared, ReadModel(assignment))
        lease.awaited = self._templates[key if own else modules]
        return own or shared

    async def _template(
        self, lease: Lease, key: Hashable, origin: Command | Process, task: object
    ) -> Process | None:
        lease.templates.add(key)
        old = self._templates.get(key)
        if old is None or old.is_lost:
            self._templates[key] = Template(origin, task, self._spare)
            if old:
                await old.end()
        lease.awaited = self._templates[key]
        return await lease.awaited.ready()
