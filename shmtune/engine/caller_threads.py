"""Runs a scheduler's jobs on threads of the calling process, for a head start."""

import warnings
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress
from queue import Empty, SimpleQueue
from threading import Event
from typing import Any, NamedTuple

from sklearn import config_context
from threadpoolctl import ThreadpoolController

from shmtune.engine.crew import GRACE, TICK
from shmtune.engine.execution import Executor
from shmtune.engine.jobs import Job
from shmtune.engine.messages import Ended, Order
from shmtune.engine.runner import Charge
from shmtune.engine.scheduler import Scheduler
from shmtune.records import Activity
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
        self, charge: Charge, scheduler: Scheduler, n_threads: int, until: Callable[[], bool]
    ) -> None:
        self._charge, self._scheduler, self._until = charge, scheduler, until
        self._inbox: SimpleQueue[tuple[int, object]] = SimpleQueue()
        self._running: dict[int, Job] = {}
        self._futures: dict[int, Future[None]] = {}
        self._stop, self._threads = Event(), ThreadPoolExecutor(n_threads)
        self._lanes = [_Lane(index, self._inbox, self._stop) for index in range(n_threads)]
        self._executors = [Executor(charge.problem, charge.splits, lane) for lane in self._lanes]
        self._pools = ThreadpoolController()
        self._settings = ExitStack()
        # Libraries set warning filters for a moment, which overlapping threads could make last.
        self._settings.enter_context(warnings.catch_warnings())
        self._settings.enter_context(self._pools.limit(limits=1))

    @property
    def busy(self) -> bool:
        return bool(self._running)

    @property
    def finished(self) -> bool:
        """Whether what is left is for workers."""
        return not self._running and self._until()

    def step(self) -> None:
        for index in set(range(len(self._lanes))) - set(self._running):
            if not self._until() and (order := self._next(index)):
                self._futures[index] = self._threads.submit(self._work, index, order)
        if self._running:
            with suppress(Empty):
                self._handle(*self._inbox.get(timeout=TICK))

    def close(self) -> None:
        with self._settings:
            self._stop.set()
            wait(self._futures.values(), GRACE)
            self._threads.shutdown(wait=False)
            for executor in self._executors:
                executor.release()

    def _work(self, index: int, order: Order) -> None:
        try:
            # Unlike BLAS's, OpenMP's limit and scikit-learn's config belong to a thread.
            openmp = self._pools.select(user_api="openmp")
            with config_context(**self._charge.problem.config), openmp.limit(limits=1):
                self._executors[index].run(order)
        except BaseException as error:
            self._lanes[index].send(error)

    def _next(self, index: int) -> Order | None:
        def excess(job: Job, adds: int) -> int:
            private = sum(each.guess for each in (job, *self._running.values()))
            return self._scheduler.nbytes + adds + private - self._charge.limit

        for job in self._scheduler.take(excess, idle=not self._running, batched=False):
            self._running[index] = job
            self._scheduler.started(job, index)
            return self._scheduler.order(job, 0)
        return None

    def _handle(self, index: int, message: object) -> None:
        if isinstance(message, BaseException):
            raise message
        if isinstance(message, _Beat):
            self._charge.listener.beat(index, *message)
            return
        job = self._running[index]
        if isinstance(message, Ended):
            self._charge.peaks.look_at_caller()
            self._executors[index].release()
            del self._running[index]
        self._scheduler.hear(job, message, index)
