"""The caller's side of a map: its workers, its jobs, and the errors that name an item.

    caller ── the input, once ───▶ workers    the function and all items, in shared memory
           ── a job ─────────────▶            a range of items that should take a moment
           ◀─ its answers, `Ended` ─          items without an answer go back in the queue

Each worker writes the index of its current item to shared memory, so that a crash can name it.
The `Supervisor` runs the jobs, and `serving.py` is the workers' side.
"""

import heapq
import multiprocessing.util
import numbers
import os
import reprlib
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from typing import Any, TypeVar

import numpy as np

from shmtune.memory import empty, format_bytes
from shmtune.memory.usage import Peaks, usage
from shmtune.records import Ended, Link
from shmtune.workers.machine import Machine, configured_n_jobs, count_asked
from shmtune.workers.pool import serving
from shmtune.workers.pool.inputs import MapInput
from shmtune.workers.process import ProcessWorker
from shmtune.workers.supervisor import (
    JobSource,
    Lost,
    Supervisor,
    Worker,
    describe_death,
    likely_cause,
)
from shmtune.workers.surroundings import Surroundings

T = TypeVar("T")
R = TypeVar("R")

Advance = Callable[[int], None]  # is told how many more items are finished
Take = Callable[[int], list[Any]]  # waits for one or more results, from this index on

_JOB_SECONDS = 0.05  # the work that a job should hold: a hundred times what sending it costs


def count_workers(n_jobs: int | None) -> int:
    """Return how many processes `n_jobs` asks for. 0 means that the caller does the work."""
    whole = isinstance(n_jobs, numbers.Integral) and not isinstance(n_jobs, bool)
    if n_jobs is not None and not (whole and n_jobs):
        raise ValueError(
            f"n_jobs is {n_jobs!r}. Give a number of workers, None or -1 for one per core, "
            "or 1 to work in this process."
        )
    if multiprocessing.current_process().daemon:  # it may start no children
        return 0
    count = count_asked(int(n_jobs or configured_n_jobs() or -1), Machine.here().cores)
    return count if count > 1 else 0


class Mapper:
    """Runs one map at a time on up to `size` workers, which it keeps until it is closed.

    Once a map has ended, in whatever way, none of its items runs or writes to shared memory.
    """

    def __init__(self, size: int) -> None:
        self.size, self.peaks = size, Peaks()
        self._workers: list[ProcessWorker] = []
        self._owner = os.getpid()
        self._at_exit: multiprocessing.util.Finalize | None = None

    def map(self, function: Callable[[T], R], items: Sequence[T], advance: Advance) -> list[R]:
        """Return `function(item)` for each item. Even a StopIteration is raised as itself."""
        results: list[R] = []
        with self._mapping(function, items, advance, None) as take:
            while len(results) < len(items):
                results += take(len(results))
        return results

    def lazy_map(
        self, function: Callable[[T], R], items: Sequence[T], ahead: int
    ) -> Generator[R, None, None]:
        """Yield `function(item)` for each item, with at most `ahead` begun and not yet yielded.

        Closing the generator stops the work.
        """
        with self._mapping(function, items, lambda _: None, ahead) as take:
            for index in range(len(items)):
                yield take(index).pop()

    def start(self, count: int) -> list[ProcessWorker]:
        """Return the first `count` workers, and start those that are missing."""
        if self._owner != os.getpid():  # a forked copy must leave its parent's workers alone
            self._workers, self._owner, self._at_exit = [], os.getpid(), None
        if self._at_exit is None:  # it runs before the process cache's own
            self._at_exit = multiprocessing.util.Finalize(None, self.close, exitpriority=31)
        for worker in self._workers:
            worker.discard_if_unfit()
        for index in range(len(self._workers), count):
            self._workers.append(ProcessWorker(index, serving.leave))
        return self._workers[:count]

    def sample(self) -> None:
        """Record in `peaks` the memory that the caller and the workers hold now."""
        self.peaks.record("caller", usage(os.getpid()))
        for worker in self._workers:
            if now := worker.usage():
                self.peaks.record(worker.name, now)

    def close(self) -> None:
        """Give the workers' processes back to the cache, without the data."""
        while self._workers and self._owner == os.getpid():
            self._workers.pop().close()
        if self._at_exit is not None:
            self._at_exit.cancel()
            self._at_exit = None

    @contextmanager
    def _mapping(
        self, function: Callable[[T], R], items: Sequence[T], advance: Advance, ahead: int | None
    ) -> Iterator[Take]:
        if not self.size or not len(items):
            yield partial(_call_here, function, items, advance)
            return
        workers = self.start(min(self.size, len(items), ahead or len(items)))
        supervisor = Supervisor(self.peaks)
        with closing(_MapJobs(function, items, workers, advance, ahead)) as jobs:
            for worker in workers:
                supervisor.add(worker, jobs)
            try:
                yield partial(jobs.results, supervisor)
            finally:
                if self._workers and self._owner == os.getpid():  # not closed at exit, nor forked
                    supervisor.cancel()
                    for worker in workers:
                        worker.tell(serving.end_map)


class _MapJobs(JobSource):
    """Cuts one map into jobs, each a range of indices, and collects their results."""

    def __init__(
        self,
        function: object,
        items: Sequence[Any],
        workers: list[ProcessWorker],
        advance: Advance,
        ahead: int | None,
    ) -> None:
        self._items, self._workers, self._advance, self._ahead = items, workers, advance, ahead
        self._current = empty((len(workers), 8), np.int64)[:, 0]  # a cache line for each worker
        self._input = MapInput(function, items, (Surroundings.here(), self._current))
        self._queue = [(0, len(items))]  # a heap of ranges
        self._answers: dict[Worker, list[Any]] = {}  # until the job has ended
        self._results: dict[int, list[Any]] = {}  # by the index of the first
        self._n_taken, self._n_left, self._job_size = 0, len(items), 1

    def results(self, supervisor: Supervisor, start: int) -> list[Any]:
        """Run the supervisor until the job that begins at `start` has ended. Return its results."""
        if self._ahead and start in self._results:
            supervisor.step(0)
        while start not in self._results:
            supervisor.step()
        self._n_taken += len(self._results[start])
        if self._ahead:  # nothing is dispatched while the consumer works, so leave no worker idle
            while any(worker.busy and not worker.jobs for worker in self._workers):
                supervisor.step()
            supervisor.dispatch()
        return self._results.pop(start)

    def close(self) -> None:
        self._results.clear()
        self._input.close()

    def take(self, worker: Worker) -> Sequence[range]:
        if not self._queue or (self._ahead and self._queue[0][0] >= self._n_taken + self._ahead):
            return []
        start, end = heapq.heappop(self._queue)
        # Jobs shrink towards the end, so that workers finish together, while that is worth a call.
        share = max(self._n_left // len(self._workers), self._job_size // 10)
        size = 1 if self._ahead else min(self._job_size, share)
        stop = min(start + max(1, size), end, self._input.group_of(start).indices.stop)
        if stop < end:
            heapq.heappush(self._queue, (stop, end))
        return [range(start, stop)]

    def call(self, worker: Worker) -> Callable[[Link], None]:
        ((number, job),) = worker.jobs
        self._current[worker.index] = job.start
        order = serving.MapOrder(number, worker.index, job, self._input.group_of(job.start))
        return partial(serving.serve, location=self._input.location, order=order)

    def answer(self, worker: Worker, job: range, message: object) -> None:
        if isinstance(message, serving.Failed):
            raise _blame(message.rebuild(), self._current_item(worker))
        assert isinstance(message, serving.Answered)
        values = self._answers[worker] = []
        try:
            answers = serving.unwrap(message.values)
            is_plain = serving.SCALARS.issuperset(map(type, answers))
            values += answers if is_plain else map(serving.unwrap, answers)
        except Exception as error:
            _blame(error, f"the result of {_name(self._items, job[len(values)])}")
            raise

    def ended(self, worker: Worker, job: range, ended: Ended) -> None:
        values = self._results[job.start] = self._answers.pop(worker)
        self.returned([job[len(values) :]], None)
        self._n_left -= len(values)
        self._job_size = int(_JOB_SECONDS * len(values) / max(ended.seconds, 1e-6))
        self._advance(len(values))

    def returned(self, jobs: Sequence[range], lost: Lost | None) -> None:
        if lost and lost.cause == "died" and self._n_left < len(self._items):  # not while starting
            raise _death(lost, _name(self._items, jobs[0].start))
        for job in filter(None, jobs):
            heapq.heappush(self._queue, (job.start, job.stop))

    def lost(self, worker: Worker, job: range, lost: Lost) -> None:
        holding = f" while holding {format_bytes(worker.peak)}" if worker.peak else ""
        raise _death(lost, self._current_item(worker) + holding)

    def _current_item(self, worker: Worker) -> str:
        return _name(self._items, int(self._current[worker.index]))


def _call_here(
    function: Callable[[T], R], items: Sequence[T], advance: Advance, index: int
) -> list[R]:
    try:
        value = function(items[index])
    except Exception as error:
        _blame(error, _name(items, index))
        raise
    advance(1)
    return [value]


def _name(items: Sequence[Any], index: int) -> str:
    return f"item {index} ({reprlib.repr(items[index])})"


def _blame(error: BaseException, name: str) -> BaseException:
    error.add_note(f"Raised for {name}.")
    return error


def _death(lost: Lost, where: str) -> RuntimeError:
    likely = likely_cause(lost.exit_code, "item", "Lower n_jobs to leave it room.")
    return RuntimeError(f"A worker {describe_death(lost.exit_code)} on {where}. {likely}")
