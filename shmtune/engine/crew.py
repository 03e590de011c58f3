"""Runs a scheduler's jobs on worker processes, and watches their clocks and memory."""

import math
import time
from collections import deque
from concurrent.futures import FIRST_COMPLETED, wait
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count

from shmtune.engine import causes, global_random, serving
from shmtune.engine.budget import Budget
from shmtune.engine.jobs import Job
from shmtune.engine.messages import Drew, Ended, Order, Raised
from shmtune.engine.runner import Charge
from shmtune.engine.scheduler import MakerGone, Scheduler
from shmtune.engine.shipping import pickling
from shmtune.records import Activity, Trial
from shmtune.workers.endings import WorkerTraceback
from shmtune.workers.lending import LENDER
from shmtune.workers.ring import Beat
from shmtune.workers.slot import Slot
from shmtune.workers.surroundings import Warned

TICK = 0.05  # seconds between looks at the workers
GRACE = 0.3  # seconds that a cancelled job gets to stop by itself
PATIENCE = 1.0  # seconds before a worker that has not begun is looked at
FALSE_STARTS = 3  # of one worker, in a row


@dataclass(eq=False)
class Worker:
    index: int
    slot: Slot
    jobs: deque[tuple[int, Job]] = field(default_factory=deque)  # the first is running or next
    given: float = 0.0  # when it got them
    begun: bool = False  # whether the first has been reported as started
    since: float = 0.0  # when it started, moved on by time spent compiling
    compiling_since: float | None = None
    private: int = 0
    peak: int = 0
    false_starts: int = 0
    served: bool = False  # whether it holds the search's data

    @property
    def job(self) -> Job | None:
        return self.jobs[0][1] if self.jobs else None


class Crew:
    def __init__(self, charge: Charge, scheduler: Scheduler, size: int, budget: Budget) -> None:
        self._scheduler, self._budget, self._timeout = scheduler, budget, charge.options.fit_timeout
        self._peaks, self._listener = charge.peaks, charge.listener
        slots = LENDER.borrow(size, serving.__name__)
        self._workers = [Worker(index, slot) for index, slot in enumerate(slots)]
        self._numbers = count()
        self._drew = False
        self._sampled = 0.0

    @property
    def busy(self) -> bool:
        return any(worker.jobs for worker in self._workers)

    def brief(self, brief: serving.Brief, nbytes: int) -> None:
        self._brief, self._shared = brief, nbytes

    def step(self, patience: float = TICK) -> None:
        self._dispatch()
        wait([worker.slot.future for worker in self._busy()], patience, FIRST_COMPLETED)
        self._sample()
        for worker in self._busy():
            self._attend(worker)

    def close(self) -> None:
        """Stop what runs, keep what it had scored, and give back the workers that are sound."""
        workers = [worker for worker in self._workers if not worker.slot.closed]
        self._workers, sound = [], []
        try:
            for worker in workers:
                worker.slot.ring.cancel(True)
            wait([worker.slot.future for worker in workers if worker.served], GRACE)
            for worker in workers:
                # Ctrl-C in the middle of a read can tear the stream of messages.
                with suppress(Exception):
                    if self._wind_up(worker):
                        sound.append(worker)
        finally:
            for worker in workers:
                if worker in sound:
                    LENDER.give_back(worker.slot)
                else:
                    LENDER.discard(worker.slot)

    def _wind_up(self, worker: Worker) -> bool:
        """Return whether the worker can serve another search."""
        slot = worker.slot
        if not worker.served:
            return not slot.broken
        sound = slot.future.done() and not slot.broken
        for message in slot.receive():
            if isinstance(message, Trial):
                self._scheduler.enter(message, worker.index)
        if sound:
            slot.forget()
            slot.submit(serving.leave)
        return sound

    def _busy(self) -> list[Worker]:
        return [worker for worker in self._workers if worker.jobs]

    def _dispatch(self) -> None:
        for worker in self._workers:
            if worker.jobs:
                continue
            jobs = self._scheduler.take(lambda j, n: self._excess(worker, j, n), not self._busy())  # noqa: B023
            if not jobs:
                return
            self._give(worker, jobs, self._brief)

    def _give(self, worker: Worker, jobs: list[Job], brief: serving.Brief) -> None:
        worker.jobs.extend((next(self._numbers), job) for job in jobs)
        worker.begun, worker.served, worker.given = False, True, time.monotonic()
        orders = [self._order(job, number) for number, job in worker.jobs]
        with pickling("a candidate's parameters or a callback"):
            worker.slot.submit(serving.serve, brief, orders)

    def _order(self, job: Job, number: int) -> Order:
        return self._scheduler.order(job, number)

    def _excess(self, taker: Worker, job: Job, adds: int) -> int | None:
        running = [worker.job for worker in self._workers if worker.job]
        exclusive = job.alone or any(other.alone for other in running)
        if (running and exclusive) or self._budget.must_wait(job, running):
            return None
        used = self._shared + self._scheduler.nbytes + adds
        for worker in self._workers:
            its = job if worker is taker else worker.job
            used += max(worker.private, self._budget.need(its) if its else 0)
        return used - self._budget.limit

    def _sample(self) -> None:
        if time.monotonic() - self._sampled >= TICK / 2:
            self._sampled = time.monotonic()
            self._look()

    def _look(self) -> None:
        self._peaks.look_at_caller()
        for worker in self._workers:
            worker.private = self._peaks.look(f"worker {worker.index}", worker.slot.pid)
            if worker.job and worker.begun:
                worker.peak = max(worker.peak, worker.private)
                self._budget.observe(worker.job, worker.private)

    def _attend(self, worker: Worker) -> None:
        slot = worker.slot
        # In this order, all that the worker wrote before it stopped is read below, and no beat
        # is of a job whose predecessor has not been seen to end.
        returned, broken, beats = slot.future.done(), slot.broken, slot.ring.drain()
        try:
            for message in slot.receive():
                self._handle(worker, message)
        except MakerGone:
            slot.wait_for_exit()
            broken = True
        for beat in beats:
            if worker.jobs and beat.job == worker.jobs[0][0]:
                self._beat(worker, beat)
        if broken:
            self._bury(worker)
        elif returned:
            self._scheduler.unstarted([job for _, job in worker.jobs])
            worker.jobs.clear()
        elif self._stuck(worker):
            slot.kill()  # the next look buries it
        elif self._overdue(worker):
            assert self._timeout is not None
            self._scheduler.timed_out(self._replace(worker), worker.index, self._timeout)

    def _handle(self, worker: Worker, message: object) -> None:
        if isinstance(message, Warned):
            message.replay()
            return
        if isinstance(message, Drew):
            if not self._drew:
                self._drew = True
                global_random.move_on()
            return
        if isinstance(message, Raised):
            raise message.error from WorkerTraceback(f"\n\n{message.traceback}")
        job = self._begin(worker, time.monotonic())
        if isinstance(message, Ended):
            worker.jobs.popleft()
            worker.begun = False
            self._budget.finish(job, worker.peak)
        self._scheduler.hear(job, message, worker.index)

    def _begin(self, worker: Worker, when: float) -> Job:
        job = worker.jobs[0][1]
        if not worker.begun:
            worker.begun, worker.since, worker.compiling_since = True, when, None
            worker.peak = worker.false_starts = 0
            self._scheduler.started(job, worker.index)
        return job

    def _beat(self, worker: Worker, beat: Beat) -> None:
        self._begin(worker, beat.time)
        if worker.compiling_since is not None:
            worker.since += beat.time - worker.compiling_since
        worker.compiling_since = beat.time if beat.activity == Activity.COMPILING else None
        self._listener.beat(worker.index, beat.activity, beat.done, beat.total)

    def _stuck(self, worker: Worker) -> bool:
        """Whether it was suspended where no fit's clock runs, so that nothing else would tell."""
        job = worker.job
        untimed = job is not None and (not worker.begun or math.isinf(job.n_fits))
        return untimed and time.monotonic() - worker.given > PATIENCE and worker.slot.stopped

    def _overdue(self, worker: Worker) -> bool:
        job = worker.job
        if self._timeout is None or job is None or not worker.begun or worker.compiling_since:
            return False
        return time.monotonic() - worker.since > self._timeout * job.n_fits

    def _bury(self, worker: Worker) -> None:
        exit_code, held, begun = worker.slot.wait_for_exit(), worker.peak, worker.begun
        if begun:
            self._scheduler.died(self._replace(worker), worker.index, exit_code, held)
            return
        worker.false_starts += 1
        if worker.false_starts >= FALSE_STARTS:
            raise RuntimeError(causes.no_start(exit_code))
        self._scheduler.unstarted([job for _, job in worker.jobs])
        worker.jobs.clear()
        self._renew(worker)

    def _replace(self, worker: Worker) -> Job:
        """Give the worker a new process, and return the job that the old one was running."""
        _, job = worker.jobs.popleft()
        self._scheduler.unstarted([later for _, later in worker.jobs])
        worker.jobs.clear()
        self._renew(worker)
        return job

    def _renew(self, worker: Worker) -> None:
        LENDER.discard(worker.slot)
        worker.slot = self._new_slot()
        worker.begun, worker.served, worker.private = False, False, 0

    def _new_slot(self) -> Slot:
        return LENDER.borrow(1, serving.__name__)[0]
