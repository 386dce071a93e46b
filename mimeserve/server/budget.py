"""One account of the bytes that requests and replies hold in the server, over all models and protocols."""

import time
from collections.abc import Callable
from threading import Lock

from ..handler.config.settings import Settings
from ..machine.memory import limit_bytes
from ..serializers.errors import RequestError
from .registry import ModelRegistry

SMALL_BYTES = 2**16
"""A body or a reply up to this size always has room, as its headers do."""
_MOST_BY_DEFAULT, _QUIET_SECONDS = 2**29, 1

Refuse = Callable[[RequestError], None]


class NoRoomError(RequestError):
    def __init__(self, limit: int) -> None:
        problem = f"other requests and replies hold over {limit:,} bytes (the setting max_receiving_bytes)"
        super().__init__(f"{problem}: try again shortly", 503, type="server.busy")


class Budget:
    """A request has room while the others hold less than `limit`, so an idle server takes any one request.

    A reply is judged against other replies alone, or else a full queue would waste the work on its own
    requests. So the worst case is `limit` in bodies and `limit` in replies, and one more of each.
    """

    def __init__(self, registry: ModelRegistry) -> None:
        self._registry, self._default = registry, min(limit_bytes() // 8, _MOST_BY_DEFAULT)
        self.body_bytes = self.reply_bytes = 0
        self.uploads: dict[Share, Refuse] = {}
        """The unfinished bodies."""
        self.lock = Lock()  # a mounted application may get requests on several threads
        self.follow_models()
        registry.listeners.append(self.follow_models)

    def follow_models(self) -> None:
        """Take the highest limits that any loaded model sets."""
        models = [pool.loaded.settings for pool in self._registry.pools if pool.loaded] or [Settings()]
        self.limit = max(map(self.limit_of, models))
        self.stall_seconds = max(each.max_stall_seconds for each in models)

    def limit_of(self, settings: Settings) -> int:
        return settings.max_receiving_bytes or self._default


class Share:
    """What one request holds. `close` gives it all back, and nothing counts after that."""

    __slots__ = ("_body_bytes", "_budget", "_grown_at", "_is_closed", "_reply_bytes")

    def __init__(self, budget: Budget) -> None:
        self._budget, self._body_bytes, self._reply_bytes, self._is_closed = budget, 0, 0, False
        self._grown_at = 0.0

    def admit(self) -> None:
        """Raise unless there is room. An upload makes way if it has stalled, or has less than this one."""
        budget = self._budget
        while budget.body_bytes + budget.reply_bytes - self._body_bytes >= budget.limit:
            stalled = time.monotonic() - _QUIET_SECONDS
            worth = {each: each._body_bytes if each._grown_at > stalled else -1 for each in budget.uploads}
            worth[self] = self._body_bytes
            loser = min([self, *worth], key=worth.__getitem__)
            if loser is self:
                raise NoRoomError(budget.limit)
            refuse = budget.uploads[loser]
            loser.close()
            refuse(NoRoomError(budget.limit))

    def upload(self, size: int, refuse: Refuse) -> None:
        """Like `hold_body`. Until `end_upload`, another request may call `refuse`."""
        if not self._is_closed:
            if size // SMALL_BYTES > self._body_bytes // SMALL_BYTES:  # a trickle counts as a stall
                self._grown_at = time.monotonic()
            self._budget.uploads[self] = refuse
            self.hold_body(size)

    def end_upload(self) -> None:
        self._budget.uploads.pop(self, None)

    def hold_body(self, size: int) -> None:
        """The body has at least `size` bytes. Raises if there is no room."""
        if size > self._body_bytes:
            if size > SMALL_BYTES:
                self.admit()
            self._add(size - self._body_bytes, 0)

    def hold_reply(self, size: int, allowance: int = 0) -> None:
        """The reply takes the body's place. Raises if there is no room.

        What this reply holds already is not counted against it, up to `allowance`.
        """
        budget, held = self._budget, self._reply_bytes
        if held + size > SMALL_BYTES and budget.reply_bytes - min(held, allowance) >= budget.limit:
            raise NoRoomError(budget.limit)
        self._add(-self._body_bytes, size)

    def count_reply(self, change: int) -> None:
        """Count a copy of a reply that is held already, or give back bytes that have been sent."""
        self._add(0, change)

    def close(self) -> None:
        self._budget.uploads.pop(self, None)
        if self._body_bytes or self._reply_bytes:
            self._add(-self._body_bytes, -self._reply_bytes)
        self._is_closed = True

    def _add(self, body_bytes: int, reply_bytes: int) -> None:
        if not self._is_closed:
            self._body_bytes += body_bytes
            self._reply_bytes += reply_bytes
            with self._budget.lock:
                self._budget.body_bytes += body_bytes
                self._budget.reply_bytes += reply_bytes
