"""Workers inside the calling process. A call is a function that takes a `Link`."""

import gc
import sys
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import lru_cache
from queue import SimpleQueue
from typing import Any

from shmtune.records import Activity, Beat, Cancelled, Link
from shmtune.workers.supervisor import Emit, Lost, Returned, Worker


class LocalWorker(Worker):
    """Is its own call's `Link`. Nothing can stop a thread by force, so `kill` only cancels."""

    in_caller, batches = True, False

    def __init__(self, index: int) -> None:
        super().__init__(index)
        self._future, self._cancelled = Future[Any](), False
        self._future.set_result(None)
        self._events = SimpleQueue[object]()
        self.send: Callable[[Any], None] = self._events.put

    @property
    def future(self) -> Future[Any]:
        return self._future

    def beat(self, job: int, activity: Activity, done: int = 0, total: int = 0) -> None:
        self.send(Beat(job, activity, done, total, self.clock()))
        if self._cancelled:
            raise Cancelled

    def poll(self, emit: Emit) -> None:
        is_over = self._future.done()
        for event in self._unread():
            emit(event)
        if is_over:
            emit(self._future.result())

    def cancel(self) -> None:
        self._cancelled = True

    kill = cancel

    def abandon(self) -> Iterable[object]:
        return self._unread()

    def _unread(self) -> Iterator[object]:
        return (self._events.get() for _ in range(self._events.qsize()))

    def _run(self, call: Callable[[Link], None]) -> Returned | Lost:
        try:
            call(self)
        except Cancelled:
            return Lost("died")
        return Returned()


class CallerWorker(LocalWorker):
    """The caller's own thread. A call runs inside `poll`, and its events are handled at once."""

    def submit(self, call: Callable[[Link], None]) -> None:
        self._call, self._cancelled = call, False

    def poll(self, emit: Emit) -> None:
        self.send = emit
        emit(self._run(self._call))

    def close(self) -> None:
        vars(self).pop("_call", None)  # a cycle through it would hold the data


class ThreadWorker(LocalWorker):
    """Another thread of the calling process."""

    def __init__(self, index: int) -> None:
        super().__init__(index)
        self._thread = ThreadPoolExecutor(1)

    def submit(self, call: Callable[[Link], None]) -> None:
        self._future = self._thread.submit(self._run, call)

    def close(self) -> None:
        self._thread.shutdown(wait=False)


class _Counted:
    """A process-wide setting for searches that overlap: the first sets it, the last undoes it."""

    def __init__(self, setting: Callable[[], AbstractContextManager[Any]]) -> None:
        self._setting, self._undoing = setting, ExitStack()
        self._lock, self._count = threading.Lock(), 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._count:
                self._undoing.enter_context(self._setting())
            self._count += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._count -= 1
            if not self._count:
                self._undoing.close()


@contextmanager
def _postponing_full_collections() -> Iterator[None]:
    """One takes as long as a small search, and importing Numba alone would set it off."""
    young, middle, old = gc.get_threshold()
    gc.set_threshold(young, middle, 30 * old)
    try:
        yield
    finally:
        gc.set_threshold(*gc.get_threshold()[:2], old)


@contextmanager
def _one_blas_thread() -> Iterator[None]:
    """From 3.8, threadpoolctl heeds only one thread's limits on OpenBLAS until told otherwise."""
    pools = thread_pools("blas")

    def heed_any_thread() -> None:
        for library in pools.lib_controllers:
            if hasattr(library, "clear_controlling_thread"):
                library.clear_controlling_thread(force=True)

    heed_any_thread()
    with ExitStack() as stack:
        stack.callback(heed_any_thread)
        stack.enter_context(pools.limit(limits=1))
        stack.callback(heed_any_thread)  # the search that ends last may be another thread's
        yield


FEW_FULL_COLLECTIONS = _Counted(_postponing_full_collections)
ONE_BLAS_THREAD = _Counted(_one_blas_thread)
# Libraries set warning filters for a moment, which overlapping threads could make last.
KEEPING_FILTERS = _Counted(warnings.catch_warnings)


def thread_pools(kind: str) -> Any:
    """Return a `ThreadpoolController` of the loaded libraries of one kind: "blas" or "openmp"."""
    return _find_pools(len(sys.modules)).select(user_api=kind)


@lru_cache(maxsize=1)
def _find_pools(n_modules: int) -> Any:
    """Looking takes longer than a tiny fit, and a new library comes with a new module."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()
