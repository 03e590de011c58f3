"""Runs a scheduler's jobs one by one in the calling process."""

from collections.abc import Callable, Sequence

from threadpoolctl import threadpool_limits

from shmtune.engine.execution import Executor
from shmtune.engine.jobs import FitJob, Job, StageJob
from shmtune.engine.messages import Ended, Made
from shmtune.engine.peaks import Peaks
from shmtune.engine.scheduler import Scheduler
from shmtune.folds.problem import Problem, Split
from shmtune.records import Activity, Listener, Trial


class Inline:
    """The `Link` of jobs that need no pipe."""

    def __init__(
        self, scheduler: Scheduler, listener: Listener, peaks: Peaks, settle: Callable[[], None]
    ) -> None:
        self._scheduler, self._listener, self._peaks = scheduler, listener, peaks
        self._settle = settle

    def run(self, problem: Problem, splits: Sequence[Split], limit: int) -> None:
        scheduler, executor = self._scheduler, Executor(problem, splits, self)

        def excess(job: Job, adds: int) -> int:
            return scheduler.cache.nbytes + adds + job.guess - limit

        with threadpool_limits(1):
            while scheduler.waiting:
                for self._job in scheduler.take(excess, idle=True):
                    scheduler.started(self._job, 0)
                    try:
                        executor.run(scheduler.order(self._job, 0))
                    finally:
                        executor.release()

    def send(self, message: object) -> None:
        if isinstance(message, Trial) and isinstance(self._job, FitJob):
            self._peaks.look_at_caller()
            self._scheduler.answered(self._job, message, 0)
            self._settle()
        elif isinstance(message, Made) and isinstance(self._job, StageJob):
            self._scheduler.made(self._job, message.ticket)
        elif isinstance(message, Ended):
            self._scheduler.ended(self._job, message, 0)

    def beat(self, job: int, activity: Activity, done: int = 0, total: int = 0) -> None:
        self._listener.beat(0, activity, done, total)
