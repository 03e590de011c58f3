"""Runs a scheduler's jobs on threads of the calling process, for a head start."""

import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from queue import SimpleQueue
from threading import Event
from typing import Any, NamedTuple

from sklearn import config_context
from threadpoolctl import ThreadpoolController

from shmtune.engine.crew import GRACE
from shmtune.engine.execution import Executor
from shmtune.engine.jobs import FitJob, Job, StageJob
from shmtune.engine.messages import Ended, Made, Order
from shmtune.engine.peaks import Peaks
from shmtune.engine.scheduler import Scheduler
from shmtune.folds.problem import Problem, Split
from shmtune.records import Activity, Listener, Trial
from shmtune.workers.child import Cancelled


class _Beat(NamedTuple):
    activity: Activity
    done: int
    total: int


class _Lane:
    """One thread's `Link`. Only the searching thread reads the inbox and touches the scheduler."""

    def __init__(self, index: int, inbox: SimpleQueue[Any], stop: Event) -> None:
        self.index, self._inbox, self._stop = index, inbox, stop

    def send(self, message: object) -> None:
        self._inbox.put((self.index, message))

    def beat(self, job: int, activity: Activity, done: int = 0, total: int = 0) -> None:
        if self._stop.is_set():
            raise Cancelled
        self.send(_Beat(activity, done, total))


class CallerThreads:
    def __init__(
        self, scheduler: Scheduler, listener: Listener, peaks: Peaks, settle: Callable[[], None]
    ) -> None:
        self._scheduler, self._listener, self._peaks = scheduler, listener, peaks
        self._settle = settle
        self._inbox: SimpleQueue[tuple[int, object]] = SimpleQueue()
        self._running: dict[int, Job] = {}
        self._futures: dict[int, Future[None]] = {}
        self._pools = ThreadpoolController()

    def run(
        self,
        problem: Problem,
        splits: Sequence[Split],
        limit: int,
        n_threads: int,
        until: Callable[[], bool],
    ) -> None:
        stop, threads = Event(), ThreadPoolExecutor(n_threads)
        lanes = [_Lane(index, self._inbox, stop) for index in range(n_threads)]
        executors = [Executor(problem, splits, lane) for lane in lanes]

        def work(index: int, order: Order) -> None:
            try:
                # Unlike BLAS's, OpenMP's limit and scikit-learn's config belong to a thread.
                openmp = self._pools.select(user_api="openmp")
                with config_context(**problem.config), openmp.limit(limits=1):
                    executors[index].run(order)
            except BaseException as error:
                lanes[index].send(error)

        # Libraries set warning filters for a moment, which overlapping threads could make last.
        with warnings.catch_warnings(), self._pools.limit(limits=1):
            try:
                while True:
                    for index in set(range(n_threads)) - set(self._running):
                        if not until() and (order := self._next(index, limit)):
                            self._futures[index] = threads.submit(work, index, order)
                    if not self._running:
                        return
                    self._handle(*self._inbox.get(), executors)
            finally:
                stop.set()
                wait(self._futures.values(), GRACE)
                threads.shutdown(wait=False)
                for executor in executors:
                    executor.release()

    def _next(self, index: int, limit: int) -> Order | None:
        def excess(job: Job, adds: int) -> int:
            private = sum(each.guess for each in (job, *self._running.values()))
            return self._scheduler.cache.nbytes + adds + private - limit

        jobs = self._scheduler.take(excess, idle=not self._running)
        if not jobs:
            return None
        self._scheduler.unstarted(jobs[1:])  # with no pipe to cross, a batch saves nothing
        self._running[index] = jobs[0]
        self._scheduler.started(jobs[0], index)
        return self._scheduler.order(jobs[0], 0)

    def _handle(self, index: int, message: object, executors: Sequence[Executor]) -> None:
        job = self._running[index]
        if isinstance(message, BaseException):
            raise message
        if isinstance(message, _Beat):
            self._listener.beat(index, *message)
        elif isinstance(message, Trial) and isinstance(job, FitJob):
            self._scheduler.answered(job, message, index)
            self._settle()
        elif isinstance(message, Made) and isinstance(job, StageJob):
            self._scheduler.made(job, message.ticket)
        elif isinstance(message, Ended):
            self._peaks.look_at_caller()
            executors[index].release()
            self._scheduler.ended(self._running.pop(index), message, index)
