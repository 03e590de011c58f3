"""Runs jobs one at a time, each across all the workers that hold X."""

import time
import traceback
from collections import Counter, deque
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

from shmtune.engine import causes
from shmtune.engine.cluster.training import Lazy, Overdue, Trainer
from shmtune.engine.plan import Plan
from shmtune.engine.runner import Charge, Pair
from shmtune.engine.scheduler import DEPARTURES
from shmtune.folds import passes
from shmtune.records import Activity, Status, Trial, Work
from shmtune.workers.cluster.station import Gone


@dataclass(frozen=True)
class _Job:
    members: tuple[int, ...]  # if several, they share rounds, and the last has the most
    split: int
    work: Work
    departures: int = 0


class CollectiveRunner:
    def __init__(self, charge: Charge, plan: Plan, trainer: Trainer) -> None:
        self._charge, self.plan, self._trainer = charge, plan, trainer
        self._jobs: deque[_Job] = deque()

    @property
    def busy(self) -> bool:
        return bool(self._jobs)

    @property
    def hungry(self) -> bool:
        return not self._jobs

    def queue(self, pairs: Sequence[Pair]) -> None:
        self._charge.listener.phase("fitting")
        self._jobs += self._announced([(group.members, split) for group, split in pairs])

    def step(self) -> None:
        """Takes a whole job, and settles while it waits."""
        job, listener, start = self._jobs.popleft(), self._charge.listener, time.perf_counter()
        listener.begin(0, job.work, job.split)
        for member in job.members:
            self._charge.ledger.starting(member, job.split)
        seconds = None
        try:
            self._run(job)
            seconds = time.perf_counter() - start
        except Gone:
            self._deserted(job)
        except Overdue:
            limit = self._charge.options.fit_timeout or 0
            if not self._apart(job):
                self._lose(job, "timeout", causes.timeout, limit)
        finally:
            listener.end(0, seconds)

    def close(self) -> None:
        self._jobs.clear()

    def _announced(self, shared: Sequence[tuple[tuple[int, ...], int]]) -> list[_Job]:
        works = {}
        for members, n_jobs in Counter(members for members, _ in shared).items():
            cost = self._built(members[-1]).get_num_boosting_rounds()
            params = self._charge.ledger.candidates[members[-1]]
            label = "rounds" if len(members) > 1 else "plain"
            works[members] = Work(label, n_jobs, cost if isinstance(cost, int) else 1, params)
        self._charge.listener.expect(list(works.values()), 0, 1)
        return [_Job(members, split, works[members]) for members, split in shared]

    def _built(self, member: int) -> Any:
        return passes.build(self._charge.problem.estimator, self._charge.ledger.candidates[member])

    def _run(self, job: _Job) -> None:
        charge, trainer = self._charge, self._trainer
        train, test, *stop = map(trainer.rows, charge.splits[job.split])
        longest, timeout = self._built(job.members[-1]), charge.options.fit_timeout
        fold = charge.problem.fold(charge.splits[job.split]).replace(X_train=train.X)
        hook, start = charge.hook(job.members[0], job.split), time.perf_counter()
        with hook(longest, fold) if hook else nullcontext():
            try:
                limit = timeout and timeout * len(job.members)
                n_rounds = trainer.fit(longest, train, next(iter(stop), None), self._pulse, limit)
            except Gone:
                raise
            except Exception:
                return self._failed(job, time.perf_counter() - start)
            per_round = (time.perf_counter() - start) / max(n_rounds, 1)
            for member in job.members:
                size = n_rounds if len(job.members) == 1 else self._size(member)
                model = longest if size == n_rounds else trainer.cut(longest, size)
                trial = Trial(member, job.split, "ok", method=job.work.label, n_rounds=size)
                self._enter(replace(trial, fit_time=per_round * size), model, train, test)

    def _size(self, member: int) -> int:
        return int(self._built(member).get_num_boosting_rounds())

    def _enter(self, trial: Trial, model: Any, train: Lazy, test: Lazy) -> None:
        charge, score, start = self._charge, self._trainer.score, time.perf_counter()
        trial = replace(trial, test_scores=score(model, test, charge.settle))
        trial = replace(trial, score_time=time.perf_counter() - start)
        if charge.problem.train_scores:
            trial = replace(trial, train_scores=score(model, train, charge.settle))
        charge.ledger.enter(trial, 0)

    def _pulse(self, activity: Activity, done: int = 0, total: int = 0) -> None:
        if activity != Activity.STARTED:
            self._charge.listener.beat(0, activity, done, total)
        self._charge.settle()

    def _failed(self, job: _Job, seconds: float) -> None:
        """Called while the error is being handled."""
        if self._apart(job):
            return
        if self._charge.problem.error_score == "raise":
            raise
        error = traceback.format_exc()
        trial = Trial(job.members[0], job.split, "failed", fit_time=seconds, error=error)
        self._charge.ledger.enter(trial, 0)

    def _apart(self, job: _Job) -> bool:
        """Queue the members of a shared job one by one, so that a fault lands on its own."""
        if len(job.members) > 1:
            alone = self._announced([((member,), job.split) for member in job.members])
            self._jobs.extendleft(reversed(alone))
        return len(job.members) > 1

    def _deserted(self, job: _Job) -> None:
        if job.departures + 1 < DEPARTURES:
            (again,) = self._announced([(job.members, job.split)])
            self._jobs.appendleft(replace(again, departures=job.departures + 1))
        else:
            self._lose(job, "crashed", causes.desertion, DEPARTURES)

    def _lose(self, job: _Job, status: Status, why: Any, detail: float) -> None:
        charge = self._charge
        for member in job.members:
            error = why(causes.named(member, charge.ledger.candidates[member]), job.split, detail)
            charge.ledger.enter(Trial(member, job.split, status, error=error), 0)
            if charge.problem.error_score == "raise":
                raise (TimeoutError if status == "timeout" else RuntimeError)(error) from None
            charge.listener.note(error)
