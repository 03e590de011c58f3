"""The job queue of a call that takes stages from earlier calls and leaves some to later ones."""

from collections.abc import Hashable, Sequence

from shmtune.engine.execution import Drew
from shmtune.engine.grouping import Grouper
from shmtune.engine.jobs import JobQueue
from shmtune.engine.recall import Recall
from shmtune.engine.scheduler import Chain, FitJob, Job, StageCache, StageEntry, StageJob
from shmtune.folds.problem import Split
from shmtune.memory.cache import CACHE
from shmtune.records import Ended
from shmtune.workers.supervisor import Supervisor, Worker


class RememberingQueue(JobQueue):
    """Keeps each finished stage that has drawn no random numbers, while jobs leave room for it."""

    def __init__(self, grouper: Grouper, supervisor: Supervisor) -> None:
        super().__init__(grouper, supervisor)
        assert grouper.context.recall is not None
        self._stages = _RecallingCache(grouper.context.recall, grouper.context.splits)
        self.scheduler.cache = self._stages

    def take(self, worker: Worker) -> list[Job]:
        jobs, budget = super().take(worker), self.scheduler.budget
        if jobs:
            running = [each.job for each in self._supervisor.workers(self) if each.job]
            used = self.shared_bytes + self._stages.nbytes
            CACHE.trim(budget.limit - used - sum(map(budget.need, (jobs[0], *running))))
        return jobs

    def answer(self, worker: Worker, job: Job, message: object) -> None:
        if isinstance(message, Drew) and isinstance(job, StageJob):
            self._stages.drawn.add(job.entry)
        super().answer(worker, job, message)

    def ended(self, worker: Worker, job: Job, ended: Ended) -> None:
        super().ended(worker, job, ended)
        if isinstance(job, StageJob) and job.entry.ready:
            self._stages.keep(job.entry)


class _RecallingCache(StageCache):
    """A stage that an earlier call has left is ready as soon as a job wants it."""

    def __init__(self, recall: Recall, splits: Sequence[Split]) -> None:
        super().__init__()
        self._recall, self._splits = recall, splits
        self._keys: dict[StageEntry, Hashable | None] = {}
        self.drawn: set[StageEntry] = set()  # the next call must draw them anew

    def chain(self, job: FitJob) -> Chain:
        chain = super().chain(job)
        for entry in chain:
            if entry not in self._keys:
                stages = [link.stage for link in (*entry.before, entry)]
                key = self._recall.key(stages, entry.split, self._splits[entry.split])
                self._keys[entry] = key
                if key is not None and (made := self._recall.get(key)):
                    entry.made, entry.begun, self.alive[entry] = made, True, None
        return chain

    def keep(self, entry: StageEntry) -> None:
        """Leave a stage that is ready to later calls."""
        key = self._keys[entry]
        if key is not None and self.drawn.isdisjoint((*entry.before, entry)):
            self._recall.put(key, entry.made)
