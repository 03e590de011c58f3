"""What the engine needs of a place where fits run: this machine's cores, its GPUs, or a cluster.

A `Backend` lasts for a search and holds its data. It gives each run a `WorkerPool`, which plans the
run, starts the workers, and puts them and their `JobQueue` under the one `Supervisor`.
"""

import pickle
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from shmtune.engine.context import RunContext
from shmtune.engine.execution import Setup
from shmtune.engine.grouping import Grouper, Pair, describe_methods, served_by
from shmtune.engine.jobs import JobQueue
from shmtune.engine.plan import Plan
from shmtune.engine.remembering import RememberingQueue
from shmtune.fingerprint.hashing import fingerprint
from shmtune.folds.fold import Data
from shmtune.folds.problem import Problem
from shmtune.memory import SharedObject, format_bytes, free_bytes
from shmtune.records import Params, ProgressCallback
from shmtune.shortcuts.choose import choose, fit_whole
from shmtune.shortcuts.contract import Candidate, Choice, RefitOptions, Setting
from shmtune.usercode.snapshot import NeedsCaller, Snapshot
from shmtune.workers.supervisor import Supervisor


class WorkerPool(ABC):
    """Runs the jobs of one run. Nothing starts before the first job: a checkpoint may hold all.

    The engine sets `plan` to what `make_plan` has returned before it queues anything.
    """

    excluded: frozenset[str] = frozenset()  # the shortcuts that cannot run here
    must_use_workers = True  # even for code that would do otherwise in the calling process
    plan: Plan

    def __init__(self, context: RunContext) -> None:
        self.context, self.resources = context, ExitStack()
        self.grouper = Grouper(context, self.choose, self.excluded)
        self.supervisor = Supervisor(context.peaks)
        self.queues: list[JobQueue] = []

    @property
    def n_waiting(self) -> int:
        return sum(queue.scheduler.n_waiting for queue in self.queues)

    @property
    def busy(self) -> bool:
        """Whether any job waits or runs."""
        return self.n_waiting > 0 or self.supervisor.busy

    @property
    def hungry(self) -> bool:
        """Whether so few jobs wait that a worker could soon have none."""
        if self.context.n_workers == 1:  # waiting for each answer makes a search repeatable
            return not self.busy
        return self.n_waiting < self.context.n_workers

    @cached_property
    def seed(self) -> int:
        """What the jobs' seeds follow from.

        It is read without drawing: a search of seeded estimators leaves the caller's stream alone.
        """
        return zlib.crc32(pickle.dumps(np.random.get_state(legacy=False)))

    @property
    def fits_in_caller(self) -> bool:
        """Whether a fit on another thread is using this process's global generator now."""
        return False

    def choose(self, candidates: Sequence[Candidate], setting: Setting) -> Choice:
        """Offer the candidates to the shortcuts."""
        return choose(candidates, replace(setting, remembers=self.context.recall is not None))

    @abstractmethod
    def make_plan(self, choice: Choice) -> Plan:
        """Decide how many workers and threads these groups get. Starts nothing."""

    @abstractmethod
    def add_jobs(self, pairs: Sequence[Pair]) -> None:
        """Put one or more jobs in a queue, in the order in which they should start."""

    def update(self) -> None:  # noqa: B027
        """Add and remove workers, and move jobs between queues. It comes before every step."""

    def shares_again(self, reason: NeedsCaller) -> bool:
        """Arrange to send workers what they lack and return True, if that can be done."""
        return False

    def move_to_caller(self, reason: str) -> None:
        """Go on in the calling process, as workers cannot do what it would. By default, refuse."""
        raise pickle.PicklingError(
            f"{reason}. Remove what workers cannot have, such as a lock or an open file, or drop "
            "n_jobs, fit_timeout and client so that the fits run in this process."
        )

    def queue(self, pairs: Sequence[Pair]) -> None:
        """Add jobs, and start their workers."""
        with self._or_in_caller():
            self.add_jobs(pairs)
            self.update()

    def step(self) -> None:
        """Start what can start, wait a moment for answers, and enter them."""
        with self._or_in_caller():
            self.update()
            self.supervisor.step()

    def close(self) -> None:
        """Stop what runs, keep what it had scored, and release the workers and the stages."""
        with self.resources:
            for queue in self.queues:
                self.resources.enter_context(closing(queue.scheduler.cache))
            self.supervisor.close()

    def plan_of(
        self, choice: Choice, n_workers: int, n_threads: int, why: Sequence[str], memory: str
    ) -> Plan:
        """Return a plan with these reasons, a line that begins with `memory`, and the methods."""
        limit, data_bytes = self.context.limit, self.grouper.data_bytes
        per_fit = max(map(self.grouper.job_bytes, choice.groups), default=0)
        memory += (
            f": limit {format_bytes(limit)}, data {format_bytes(data_bytes)}, "
            f"about {format_bytes(per_fit)} more per fit until one is measured."
        )
        reasons = (*why, memory, *describe_methods(choice))
        return Plan(n_workers, n_threads, False, limit, per_fit, served_by(choice), reasons)

    def new_queue(self, kind: type[JobQueue] = JobQueue) -> Any:
        """Return a new queue of this kind, which the pool will close."""
        if kind is JobQueue and self.context.recall is not None:
            kind = RememberingQueue
        self.queues.append(kind(self.grouper, self.supervisor))
        return self.queues[-1]

    def share_problem(self, with_X: bool = True) -> tuple[Snapshot, SharedObject]:
        """Lay the problem and the user's code in shared memory, once for the whole search."""
        return self.context.resources.once("problem", partial(_sharing, self.context, with_X))

    def share_setup(self, surroundings: Any, snapshot: Snapshot, watches: bool) -> SharedObject:
        """Lay this run's `Setup` in shared memory."""
        splits, records = list(self.context.splits), self.context.options.checkpoint is not None
        setup = Setup(surroundings, snapshot.own_modules, splits, self.seed, records, watches)
        return self.resources.enter_context(SharedObject(setup))

    @contextmanager
    def _or_in_caller(self) -> Iterator[None]:
        try:
            yield
        except NeedsCaller as reason:
            if not self.shares_again(reason):
                self.move_to_caller(str(reason))


class Backend(ABC):
    """Where one search's data is and its fits run. The defaults suit data in this process."""

    is_local = True  # whether the workers are on this machine

    @abstractmethod
    def pool(self, context: RunContext) -> WorkerPool:
        """Return the pool for the run that has just begun in `context`."""

    def memory(self) -> int:
        """Return the bytes that are free where one job runs."""
        return free_bytes()

    def ask_splitter(self, cv: Any, method: str, data: Data, params: Params) -> Any:
        """Call `cv.split` or `cv.get_n_splits` on the real X."""
        return getattr(cv, method)(data.X, data.y, **params)

    def fingerprint(self, data: Data) -> str:
        """Return what identifies X and y in a checkpoint."""
        return fingerprint(data.X, data.y)

    def key_tags(self, base: Any, params: Params) -> tuple[str, ...]:
        """Return what sets a candidate's scores here apart from its usual ones, in a checkpoint."""
        return ()

    def refit(
        self,
        estimator: Any,
        options: RefitOptions,
        problem: Problem,
        given: Any,
        on_progress: ProgressCallback,
    ) -> None:
        """Fit the estimator in place on all the data. `given` is the user's own X and y."""
        X, y = given
        fit_whole(estimator, X, y, problem.data.fit_params, options, on_progress)


@contextmanager
def _sharing(context: RunContext, with_X: bool) -> Iterator[tuple[Snapshot, SharedObject]]:
    problem, listener = context.problem, context.listener
    if context.findings.unsendable:  # which names the culprit, as the snapshot could not
        raise NeedsCaller(context.findings.unsendable)
    listener.phase("sharing")
    if not with_X:
        problem = replace(problem, data=replace(problem.data, X=None))
    elif context.recall is not None:  # whose buffers the snapshot borrows
        problem = replace(problem, data=replace(problem.data, X=context.recall.shared_X()))
    objects = problem, context.trials.objects()
    snapshot = Snapshot(objects, "X, y or a fit parameter", context.wanted)
    with snapshot.shared(partial(listener.beat, -1)) as shared:
        yield snapshot, shared
