"""Decides how many threads a fit gets, and runs work on them."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from itertools import pairwise
from typing import Any, Self, TypeVar

from joblib.parallel import get_active_backend
from threadpoolctl import ThreadpoolController

from shmtune.workers.machine import Machine

T = TypeVar("T")

_ROWS_EACH = 256  # with fewer, a worker would see too little of the others' steps
_NONZEROS_EACH = 250_000  # about a millisecond of an epoch, which pays for waking a thread


def count_workers(n_jobs: int | None, n_rows: int, nonzeros: int) -> int:
    """Return how many threads a fit gets: what `n_jobs` asks for, if each has enough to do."""
    most = n_rows // _ROWS_EACH
    if n_jobs is not None and n_jobs > 0:
        return max(1, min(n_jobs, most))
    most = min(most, nonzeros // _NONZEROS_EACH)
    return 1 if most <= 1 else max(1, min(_free_cores() + 1 + (n_jobs or -1), most))


def _free_cores() -> int:
    """Return this thread's share of the machine."""
    machine = Machine.here()
    # joblib tells its worker processes their share, but not its threads.
    if (get_active_backend()[0].nesting_level or 0) > (machine.allowance is not None):
        return 1
    # A search that fits in the calling process says so through OpenMP's limit for the thread.
    return min([machine.cores, *(pool["num_threads"] for pool in _openmp().info())])


@cache
def _openmp() -> Any:
    return ThreadpoolController().select(user_api="openmp")


class ThreadGroup:
    """Runs work on the calling thread and `size - 1` others at once. Kernels release the GIL."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._executor = ThreadPoolExecutor(max(1, size - 1), "shmtune-hogwild")

    def each(self, work: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
        """Run one item per worker. Even if this raises, nobody is still at work."""
        others = [self._executor.submit(work, item) for item in items[1:]]
        try:
            return [work(items[0]), *(future.result() for future in others)]
        finally:
            wait(others)

    def share(self, work: Callable[[slice], T], n: int) -> list[T]:
        """Give each worker an equal part of `range(n)`."""
        edges = [n * k // self.size for k in range(self.size + 1)]
        return self.each(work, [slice(*pair) for pair in pairwise(edges)])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._executor.shutdown()
