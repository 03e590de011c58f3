"""Runs a scheduler's jobs one by one in the calling process."""

from threadpoolctl import threadpool_limits

from shmtune.engine.execution import Executor
from shmtune.engine.jobs import Job
from shmtune.engine.runner import Charge
from shmtune.engine.scheduler import Scheduler
from shmtune.records import Activity, Trial


class Inline:
    """The `Link` of jobs that need no pipe."""

    busy = False

    def __init__(self, charge: Charge, scheduler: Scheduler) -> None:
        self._charge, self._scheduler = charge, scheduler
        self._executor = Executor(charge.problem, charge.splits, self)
        self._limits = threadpool_limits(1)

    def step(self) -> None:
        scheduler = self._scheduler
        (self._job,) = scheduler.take(self._excess, idle=True, batched=False)
        scheduler.started(self._job, 0)
        try:
            self._executor.run(scheduler.order(self._job, 0))
        finally:
            self._executor.release()

    def close(self) -> None:
        self._limits.restore_original_limits()

    def send(self, message: object) -> None:
        self._scheduler.hear(self._job, message, 0)
        if isinstance(message, Trial):
            self._charge.peaks.look_at_caller()
            self._charge.settle()

    def beat(self, job: int, activity: Activity, done: int = 0, total: int = 0) -> None:
        self._charge.listener.beat(0, activity, done, total)
        if activity == Activity.ROUNDS and self._charge.options.time_budget:
            self._charge.settle()

    def _excess(self, job: Job, adds: int) -> int:
        return self._scheduler.nbytes + adds + job.guess - self._charge.limit
