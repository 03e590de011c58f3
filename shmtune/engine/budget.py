"""What jobs have been seen to need in memory, and whether one more fits under the limit."""

from collections.abc import Iterable

from shmtune.engine.jobs import Job
from shmtune.engine.sizing import WORKER_BYTES
from shmtune.records import Work


class Budget:
    def __init__(self, limit: int, cautious: bool) -> None:
        """If `cautious`, no second job of a kind starts before the first has been measured."""
        self.limit = limit
        self._cautious = cautious
        self._by_work: dict[Work, int] = {}
        self._by_label: dict[str, int] = {}
        self._measured: set[str] = set()

    def need(self, job: Job) -> int:
        """The private bytes of a worker at the job's peak."""
        label = job.work.label
        if job.work in self._by_work:
            return self._by_work[job.work]
        guess = 0 if label in self._measured else WORKER_BYTES + job.guess
        return max(guess, self._by_label.get(label, 0))

    def must_wait(self, job: Job, running: Iterable[Job]) -> bool:
        label = job.work.label
        unknown = self._cautious and label not in self._measured
        return unknown and any(other.work.label == label for other in running)

    def observe(self, job: Job, private: int) -> None:
        """A running job's worker holds this much now."""
        self._by_label[job.work.label] = max(private, self._by_label.get(job.work.label, 0))

    def finish(self, job: Job, peak: int) -> None:
        """`peak` is 0 for a job that was over before anyone looked."""
        self._measured.add(job.work.label)
        if peak:
            self._by_work[job.work] = max(peak, self._by_work.get(job.work, 0))
