"""Sets how many threads the libraries in this process compute on, even after they have been imported."""

import sys
from collections.abc import Callable, Iterator
from typing import NamedTuple

from threadpoolctl import ThreadpoolController

from ..handler.config.environment import THREADS, Environment, export

# The variables that outrank OMP_NUM_THREADS in each library.
_MKL = ("MKL_NUM_THREADS", "MKL_DOMAIN_NUM_THREADS")
_OPENBLAS = ("OPENBLAS_NUM_THREADS", "GOTO_NUM_THREADS")
_BLIS = ("BLIS_NUM_THREADS",)
_VARIABLES = {"mkl": _MKL, "openblas": _OPENBLAS, "blis": _BLIS, "flexiblas": _MKL + _OPENBLAS + _BLIS}


class _Pool(NamedTuple):
    name: str
    size: int
    resize: Callable[[int], object]
    variables: tuple[str, ...] = ()


def _pools() -> Iterator[_Pool]:
    for each in ThreadpoolController().lib_controllers:
        variables = _VARIABLES.get(each.internal_api, ())
        yield _Pool(each.filepath, each.num_threads, each.set_num_threads, variables)
    if pyarrow := sys.modules.get("pyarrow"):
        yield _Pool("pyarrow", pyarrow.cpu_count(), pyarrow.set_cpu_count)
    if torch := sys.modules.get("torch"):
        yield _Pool("torch", torch.get_num_threads(), torch.set_num_threads, _MKL)


class _Threads:
    """Remembers what it left, since whatever differs at the next call is the user's choice."""

    def __init__(self) -> None:
        self._count: int | None = None
        self._sizes: dict[str, int] = {}
        self._chosen_by_user: set[str] = set()

    def use(self, count: int) -> None:
        environment = Environment.read()
        if self._count not in (None, environment.threads):
            self._chosen_by_user.add(THREADS)
        if THREADS in self._chosen_by_user:
            count = environment.threads or count
        elif environment.threads != count:  # a list such as 4,2 stays whole
            export(THREADS, str(count))

        for pool in list(_pools()):
            # A library that was imported since the last call started with that call's count.
            has_changed = self._count is not None and pool.size != self._sizes.get(pool.name, self._count)
            if has_changed or any(map(environment.variables.get, pool.variables)):
                self._chosen_by_user.add(pool.name)
            if pool.name not in self._chosen_by_user:
                pool.resize(count)
            elif pool.name == "torch":  # it reads its count from OpenMP, which has just been set
                pool.resize(pool.size)
        self._count, self._sizes = count, {pool.name: pool.size for pool in _pools()}


_threads = _Threads()


def use_threads(count: int) -> None:
    """Give `count` threads to each library, loaded or not yet, unless the user has chosen its number.

    Call it on the thread that runs the model, since OpenMP keeps a count for each thread.
    """
    _threads.use(count)
