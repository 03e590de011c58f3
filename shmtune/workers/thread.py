"""Workers inside the calling process. A call is a function that takes a `Link`."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from queue import SimpleQueue
from typing import Any

from shmtune.records import Activity, Beat, Cancelled, Link
from shmtune.workers.supervisor import Emit, Lost, Returned, Worker


class _LocalWorker(Worker):
    """Is its own call's `Link`. Nothing can stop a thread by force, so `kill` only cancels."""

    in_caller, batches = True, False

    def __init__(self, index: int) -> None:
        super().__init__(index)
        self._future, self._cancelled = Future[Any](), False
        self._future.set_result(None)
        self.send: Callable[[Any], None]

    @property
    def future(self) -> Future[Any]:
        return self._future

    def beat(self, job: int, activity: Activity, done: int = 0, total: int = 0) -> None:
        self.send(Beat(job, activity, done, total, self.clock()))
        if self._cancelled:
            raise Cancelled

    def cancel(self) -> None:
        self._cancelled = True

    kill = cancel

    def _run(self, call: Callable[[Link], None]) -> Returned | Lost:
        try:
            call(self)
        except Cancelled:
            return Lost("died")
        return Returned()


class CallerWorker(_LocalWorker):
    """The caller's own thread. A call runs inside `poll`, and its events are handled at once."""

    def submit(self, call: Callable[[Link], None]) -> None:
        self._call, self._cancelled = call, False

    def poll(self, emit: Emit) -> None:
        self.send = emit
        emit(self._run(self._call))

    def abandon(self) -> tuple[()]:
        return ()


class ThreadWorker(_LocalWorker):
    """Another thread of the calling process."""

    def __init__(self, index: int) -> None:
        super().__init__(index)
        self._thread, self._events = ThreadPoolExecutor(1), SimpleQueue[object]()
        self.send = self._events.put

    def submit(self, call: Callable[[Link], None]) -> None:
        self._future = self._thread.submit(self._run, call)

    def poll(self, emit: Emit) -> None:
        is_over = self._future.done()
        for event in self.abandon():
            emit(event)
        if is_over:
            emit(self._future.result())

    def abandon(self) -> Iterator[object]:
        return (self._events.get() for _ in range(self._events.qsize()))

    def close(self) -> None:
        self._thread.shutdown(wait=False)
