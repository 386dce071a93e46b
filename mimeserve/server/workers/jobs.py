"""One request on its way to a worker, and its reply on the way back."""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from ...handler.common.errors import log
from ...handler.config.settings import Settings
from ...serializers.errors import RequestError
from .logs import ensure_request_id
from .messages import ReplyChunk, RequestHead

TINY_BYTES = 2**12
"""A body or a whole reply up to this size is not worth counting: a request's own objects take more."""
_CHUNK_BYTES = 1024  # what the objects around a chunk's body take


def held_bytes(chunk: ReplyChunk) -> int:
    return len(chunk.body) + _CHUNK_BYTES


def call_on(loop: asyncio.AbstractEventLoop, function: Callable[..., object], *arguments: object) -> None:
    """Call it on `loop`. In a mounted application, requests and workers are on different event loops."""
    if loop is asyncio.get_running_loop():
        function(*arguments)
    else:
        with suppress(RuntimeError):  # that loop has closed
            loop.call_soon_threadsafe(function, *arguments)


class Job:
    def __init__(self, head: RequestHead, body: bytes, settings: Settings) -> None:
        self.head, self.body = head, body
        self.sequence = head.headers.get("ts_request_sequence_id")
        self.queued_at, self.started_at = time.perf_counter(), 0.0
        self.is_wanted = True
        self.may_retry = False
        """Whether it can go to another worker, if the one that has it fails."""
        self.runs_alone = self.has_reply = False
        self.reply_bytes = 0
        self.hold: Callable[[int, int], None] | None = None
        """It is given each chunk's `held_bytes` and the longest reply, and raises if there is no room."""
        self._loop = asyncio.get_running_loop()
        self._most_bytes = self._bytes_left = settings.max_reply_bytes
        self._replies: deque[ReplyChunk | RequestError] = deque()  # an asyncio.Queue is slow to make
        self._arrival: asyncio.Future[None] | None = None

    def reply(self, reply: ReplyChunk | RequestError) -> None:
        self.may_retry, self.has_reply, self.body = False, True, b""
        if self.is_wanted:
            call_on(self._loop, self._add, reply)

    def fail(self, problem: str, type: str) -> None:
        message = f"predict failed (request {ensure_request_id(self.head.headers)}): {problem}"
        self.reply(RequestError(message, 500, type=type))
        log.error("mimeserve: %s", message)

    def abandon(self, reason: str = "the client left before the end of the reply") -> None:
        self.is_wanted = self.may_retry = False
        self._put(RequestError(reason, 499, type="request.abandoned"))

    def release(self) -> None:
        """Free what a withdrawn job holds, since a timer or a worker may keep the job itself for long."""
        self.body = b""
        self._replies.clear()

    async def next_chunk(self) -> ReplyChunk:
        if not self._replies:
            self._arrival = self._loop.create_future()
            await self._arrival
        if isinstance(reply := self._replies.popleft(), RequestError):
            raise reply
        self._bytes_left += len(reply.body)
        self.reply_bytes += len(reply.body)
        return reply

    def _add(self, reply: ReplyChunk | RequestError) -> None:
        if self._bytes_left < 0:  # the model does not wait for a slow client, so chunks pile up here
            return self.abandon("the client fell behind the reply by more than the setting max_reply_bytes")
        if isinstance(reply, ReplyChunk):
            try:
                if self.hold and (len(reply.body) > TINY_BYTES or not reply.is_last):
                    self.hold(held_bytes(reply), self._most_bytes)
                self._bytes_left -= len(reply.body)
            except RequestError as error:
                self.is_wanted, reply = False, error.with_traceback(None)
        return self._put(reply)

    def _put(self, reply: ReplyChunk | RequestError) -> None:
        self._replies.append(reply)
        if self._arrival and not self._arrival.done():
            self._arrival.set_result(None)
