"""Whether the server has room for another model. A lack of it is a 507, on which SageMaker unloads one."""

import math
import re
import resource
from contextlib import suppress

import psutil

from ..machine import memory
from ..serializers.errors import RequestError

_WORKER_BYTES, _WORKER_FILES = 32 * 2**20, 8
# These stay free for requests, and for what a load allocates between two measurements.
_SPARE_SHARE, _SPARE_FILES = 0.1, 64
# A worker's failure arrives as text. The kernel ends a process with signal 9 when memory runs out.
_EXHAUSTED = re.compile(
    r"MemoryError|out of memory|allocate memory|bad_alloc|ended with status -9\b"
    r"|Too many open files|Resource temporarily unavailable|can't start new thread|No space left on device"
)


def free_bytes(cap: int) -> float:
    """What models may still take, which is negative once they have too much. A `cap` of 0 is none."""
    under_cap = cap - _workers_bytes() if cap else math.inf
    return min(under_cap, memory.available_bytes() - memory.limit_bytes() * _SPARE_SHARE)


def estimate_bytes(weights: int, workers: int) -> int:
    return weights + workers * _WORKER_BYTES


def check_open_files(workers: int) -> None:
    """Raises unless the server can open that many more workers' channels, and still accept connections."""
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    if 0 <= limit < psutil.Process().num_fds() + workers * _WORKER_FILES + _SPARE_FILES:
        raise no_room(f"the server is near its limit of {limit:,} open files")


def is_exhaustion(failure: object) -> bool:
    """Whether a load failed for lack of memory, processes, file descriptors or disk space."""
    return bool(_EXHAUSTED.search(str(failure)))


def no_room(problem: str) -> RequestError:
    return RequestError(f"no room for the model: {problem}", 507, type="server.load_failed")


def _workers_bytes() -> int:
    """The memory of every process under this one. PSS counts a page once, however many share it."""
    total = 0
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):  # it has ended
            used = process.memory_full_info()
            total += getattr(used, "pss", used.uss)  # only Linux has PSS
    return total
