"""Keeps all that is known about a running search. Only the ticker's thread touches it."""

import math
from bisect import insort
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from shmtune.records import Activity, Result, Trial, Work
from shmtune.report.job import RunningJob
from shmtune.report.time_left import CALLER, TimeLeft

_N_BEST = 3
_LONG = 20.0  # seconds, spent and expected, from which advice is worth reading
_SLOW_START = "Compiling counts against the time budget, so the next search will get further."


class Board:
    """Holds the state of a running search, from which every view draws.

    It has the methods of `Listener`, each with the time of the event first.
    """

    def __init__(
        self, title: str, now: float, budget: float | None = None, foreseen: bool = True
    ) -> None:
        self.title, self.budget, self._foreseen = title, budget, foreseen
        self.began = now
        self.phase_name = "starting"
        self.has_begun = False  # whether any job has
        self.n_fits = 0
        self.statuses: Counter[str] = Counter()
        self.best: list[Result] = []
        self.notes: list[str] = []
        self._find_advice: Callable[[], str | None] | None = None  # until the search turns out long
        self.varied: set[str] = set()  # the parameters that tell candidates apart
        self._first_values: dict[str, Any] = {}
        self._time_left = TimeLeft()

    @property
    def jobs(self) -> dict[int, RunningJob]:
        return self._time_left.running

    @property
    def n_workers(self) -> int:
        return self._time_left.n_workers

    @property
    def n_failed(self) -> int:
        return self.n_done - self.statuses["ok"]

    @property
    def n_done(self) -> int:
        return self.statuses.total() - self.statuses["skipped"] - self.statuses["pruned"]

    @property
    def is_open_ended(self) -> bool:
        """Whether its budget, and not its number of fits, says how far it will get."""
        return self.budget is not None and not self._foreseen

    @property
    def compiling(self) -> bool:
        return any(job.activity == Activity.COMPILING for job in self.jobs.values())

    def seconds_left(self, now: float) -> float | None:
        """For the current phase alone."""
        if self.phase_name == "fitting":
            return self._fitting_left(now)
        job = self.jobs.get(CALLER)
        return job.seconds_left(now) if job else None

    def _fitting_left(self, now: float) -> float | None:
        left, spent = self._time_left.seconds(now), now - self.began
        if not self._foreseen:
            settled = self.statuses.total()
            at_this_pace = spent * (self.n_fits - settled) / settled if settled else None
            left = at_this_pace and max(left or 0.0, at_this_pace)
        if self.budget is None:
            return left
        if spent > self.budget:  # it goes on until one candidate has a score
            return None
        return min(self.budget - spent, math.inf if left is None else left)

    def phase(self, now: float, name: str) -> None:
        if name != self.phase_name:
            self.jobs.pop(CALLER, None)
        if name == "refitting":  # a search that ended early has cut its jobs short
            self.jobs.clear()
        self.phase_name = name

    def expect(self, now: float, works: Sequence[Work], n_fits: int, n_workers: int) -> None:
        self.n_fits += n_fits
        self._time_left.expect(works, n_workers)
        for work in works:
            self._compare(work)

    def forget(self, now: float, work: Work, n_jobs: int) -> None:
        self._time_left.forget(work, n_jobs)

    def begin(self, now: float, worker: int, work: Work, split: int) -> None:
        self.has_begun = True
        self._time_left.begin(now, worker, work, split)

    def beat(
        self, now: float, worker: int, activity: Activity, done: int = 0, total: int = 0
    ) -> None:
        self._time_left.beat(now, worker, activity, done, total)
        if activity == Activity.COMPILING and self.budget and _SLOW_START not in self.notes:
            self.note(now, _SLOW_START)

    def end(self, now: float, worker: int, seconds: float | None) -> None:
        self._time_left.end(now, worker, seconds)

    def trial(self, now: float, trial: Trial) -> None:
        self.statuses[trial.status] += 1

    def result(self, now: float, result: Result) -> None:
        self._compare(result)
        if not math.isnan(result.mean_score):
            insort(self.best, result, key=lambda other: (-other.mean_score, other.index))
            del self.best[_N_BEST:]

    def advise(self, now: float, find: Callable[[], str | None]) -> None:
        self._find_advice = find

    def tick(self, now: float) -> None:
        """Turn advice into a note, once the search is known to be long."""
        if self._find_advice is None:
            return
        if now - self.began + (self.seconds_left(now) or 0.0) >= _LONG:
            advice, self._find_advice = self._find_advice(), None
            self.notes += [advice] if advice else []

    def note(self, now: float, text: str) -> None:
        self.notes.append(text)

    def _compare(self, candidate: Work | Result) -> None:
        # Candidates share the grid's objects, and `==` on users' values may do anything.
        for name, value in candidate.params.items():
            if self._first_values.setdefault(name, value) is not value:
                self.varied.add(name)
