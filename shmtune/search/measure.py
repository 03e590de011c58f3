"""Times a short sample of a search at a few numbers of workers."""

import time
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from shmtune.engine.backend import Backend
from shmtune.engine.engine import Engine
from shmtune.engine.plan import Plan, Timing
from shmtune.engine.trials import Stopped
from shmtune.folds.problem import Problem, Split
from shmtune.records import Activity, Listener, Options, Params, Trial, Work
from shmtune.workers.machine import Machine

SAMPLE_SECONDS = 2.0  # of fitting at each setting, or as long as it takes to learn anything


def measure(
    plan: Plan,
    problem: Problem,
    options: Options,
    backend: Backend,
    candidates: Sequence[Params],
    splits: Sequence[Split],
) -> Plan:
    """Return the plan with its timings. Each comes from the start of the real search."""
    machine = Machine.here()
    most = min(machine.cores, len(candidates) * len(splits))
    counts = {most, min(most, machine.physical), max(1, most // 2), plan.n_workers}
    counts = counts if backend.is_local else {plan.n_workers}  # a cluster is timed as it is
    problem, timings = replace(problem, verbose=0), []
    for count in sorted(counts, reverse=True):
        watch = Stopwatch()
        sampling = replace(options, n_jobs=count, on_result=None, checkpoint=None, time_budget=None)
        with Engine(problem, sampling, backend, watch) as engine, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            with suppress(Stopped):
                engine.turn_to(splits)
                engine.queue(engine.group(engine.add(candidates, 0)))
                engine.drain()
        assert engine.plan is not None
        used = engine.plan
        timings.append(Timing(used.n_workers, used.n_threads, watch.total() / used.n_workers))
    return replace(plan, timings=tuple(sorted(timings, key=lambda timing: timing.seconds)))


class Stopwatch(Listener):
    """A listener that ends the search once it can tell how long all the jobs would take."""

    def __init__(self) -> None:
        self._cost: dict[str, float] = {}  # by label, of all jobs
        self._running: dict[int, tuple[Work, float]] = {}
        self._partial: dict[int, tuple[str, float, float]] = {}  # label, cost done, seconds
        self._finished: list[tuple[str, float, float]] = []
        self._first_fit: float | None = None

    def total(self) -> float:
        """Seconds of all jobs, one after another."""
        cost = dict.fromkeys(self._cost, 0.0)
        seconds = cost.copy()
        for label, done, spent in (*self._finished, *self._partial.values()):
            cost[label] += done
            seconds[label] += spent
        rates = {label: seconds[label] / cost[label] for label in cost if cost[label]}
        return sum(self._cost[label] * rate for label, rate in rates.items())

    def expect(self, works: Sequence[Work], n_fits: int, n_workers: int) -> None:
        for work in works:
            self._cost[work.label] = self._cost.get(work.label, 0.0) + work.cost * work.n_jobs

    def forget(self, work: Work, n_jobs: int) -> None:
        self._cost[work.label] -= work.cost * n_jobs

    def begin(self, worker: int, work: Work, split: int) -> None:
        self._running[worker] = (work, time.monotonic())

    def beat(self, worker: int, activity: Activity, done: int = 0, total: int = 0) -> None:
        if activity == Activity.ROUNDS and done and total and worker in self._running:
            work, since = self._running[worker]
            self._partial[worker] = (work.label, work.cost * done / total, time.monotonic() - since)
            self._stop_if_known()

    def end(self, worker: int, seconds: float | None) -> None:
        work, _ = self._running.pop(worker)
        self._partial.pop(worker, None)
        if seconds is not None:
            # The first job of a worker to prepare a fold also loads the kernels.
            self._finished.append(
                (work.label, work.cost, 0.0 if work.label == "preparing" else seconds)
            )
        if self._first_fit is not None:
            self._stop_if_known()

    def trial(self, trial: Trial) -> None:
        self._first_fit = self._first_fit or time.monotonic() - trial.fit_time

    def _stop_if_known(self) -> None:
        self._first_fit = self._first_fit or time.monotonic()
        if time.monotonic() - self._first_fit > SAMPLE_SECONDS:
            raise Stopped
