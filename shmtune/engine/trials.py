"""The trials of a search so far. Whatever is entered here is not lost."""

import math
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from shmtune.checkpoint.sources import Reads, merge
from shmtune.folds.fitting import IMMUTABLE, own_params
from shmtune.folds.problem import Problem, Split, count_bytes
from shmtune.folds.sklearn_private import metric_names
from shmtune.folds.verbose import FitLines
from shmtune.memory.usage import format_bytes
from shmtune.records import UNFINISHED, Listener, Options, Params, Result, Scores, Trial


class Stopped(BaseException):
    """The search is to end early. Not an Exception, as it may pass through a running fit."""


class PredictionBudget:
    """Counts the held-out predictions that a search's trials hold, against its memory limit."""

    def __init__(self, limit: int) -> None:
        self.nbytes = 0
        self._limit, self._n_rows = limit, 0

    def add(self, values: Any, n_rows: int) -> None:
        self.nbytes += sum(map(count_bytes, values if isinstance(values, list) else [values]))
        self._n_rows += n_rows

    def check(self, n_rows_due: int) -> None:
        """Raise if they would exceed the limit, once that many more rows have been predicted."""
        needed = self.nbytes + self.nbytes * n_rows_due // max(self._n_rows, 1)
        if needed > self._limit:
            raise MemoryError(
                f"The held-out predictions would take {format_bytes(needed)}, more than the memory "
                f"limit of {format_bytes(self._limit)}. Raise memory_limit, try fewer candidates, "
                "or drop keep_predictions."
            )


class TrialStore:
    """The candidates of one run and their trials. More may be added while fits run.

    Each candidate gets one trial on each split: the first that is entered.
    """

    def __init__(
        self,
        problem: Problem,
        splits: Sequence[Split],
        options: Options,
        listener: Listener,
        budget: PredictionBudget,
        first: int = 0,
    ) -> None:
        """`first` is the number of candidates that the search has evaluated before these."""
        self.n_splits, self.first, self.budget = len(splits), first, budget
        self.tests = [split[1] for split in splits] if problem.predicts else []  # rows, by split
        self.candidates: list[Params] = []
        self.iterations: list[int] = []
        self.means: dict[int, float] = {}  # of the finished candidates, in order of finishing
        self.reads: Reads | None = None  # of the jobs, once any has recorded its own
        self._problem, self._options, self._listener = problem, options, listener
        self._trials: list[Trial | None] = []
        self._lacking: list[int] = []
        self._fresh: list[Trial] = []
        self._results: list[Result] = []
        self._n_tested, self._n_rows_done = sum(map(len, self.tests)), 0

    def add(self, candidates: Sequence[Params], iteration: int) -> range:
        """Append candidates that have no trials yet, and return their numbers."""
        self.candidates += candidates
        self.iterations += [iteration] * len(candidates)
        self._trials += [None] * (len(candidates) * self.n_splits)
        self._lacking += [self.n_splits] * len(candidates)
        return range(len(self.candidates) - len(candidates), len(self.candidates))

    def objects(self) -> list[object]:
        """Return the distinct values of the candidates' parameters, other than numbers and text."""
        values = (value for params in self.candidates for value in params.values())
        return list({id(value): value for value in values if type(value) not in IMMUTABLE}.values())

    def unfinished(self, members: Iterable[int]) -> list[int]:
        """Return those of the candidates that lack a trial on some split."""
        return [candidate for candidate in members if self._lacking[candidate]]

    def take_fresh(self) -> list[Trial]:
        """The trials entered since the last call."""
        fresh, self._fresh = self._fresh, []
        return fresh

    def has(self, candidate: int, split: int) -> bool:
        return self._trials[candidate * self.n_splits + split] is not None

    def trials_of(self, candidate: int) -> list[Trial]:
        start = candidate * self.n_splits
        return [trial for trial in self._trials[start : start + self.n_splits] if trial]

    def has_failed(self, candidate: int) -> bool:
        """Whether a fit of it has given no score, or NaN."""
        ran = (trial for trial in self.trials_of(candidate) if trial.status not in UNFINISHED)
        return any(t.test_scores is None or math.isnan(self._ranked(t.test_scores)) for t in ran)

    def leading_scores(self, candidate: int) -> list[float]:
        """The scores that rank the candidate, on its splits before the first without one."""
        scores = []
        for trial in self._trials[candidate * self.n_splits : (candidate + 1) * self.n_splits]:
            if trial is None or trial.status in UNFINISHED:
                break
            scores.append(float(self._ranked(self.scores(trial)[0])))
        return scores

    def starting(self, candidate: int, split: int) -> None:
        if self._problem.verbose > 9:
            print(self._lines.start(candidate, split, self.candidates[candidate]))

    def enter(self, trial: Trial, worker: int = -1) -> None:
        """Keep a trial, and tell the listener. `worker` is -1 if it did not run in this search."""
        if self.has(trial.candidate, trial.split):
            return
        if worker >= 0:
            trial = replace(trial, worker=worker, ended=time.monotonic() - self._options.began)
        self._trials[trial.candidate * self.n_splits + trial.split] = trial
        self._fresh.append(trial)
        if self.tests:
            self._count_predictions(trial)
        self._listener.trial(trial)
        if self._problem.verbose > 1 and trial.status != "pruned":
            print(self._lines.end(trial, self.candidates[trial.candidate], *self.scores(trial)))
        self._lacking[trial.candidate] -= 1
        if not self._lacking[trial.candidate]:
            self._finish(trial.candidate)

    def note_reads(self, reads: Reads) -> None:
        self.reads = self.reads or {}
        merge(self.reads, reads)

    def prune(self, candidate: int) -> None:
        """Enter the candidate's missing trials as pruned."""
        for split in range(self.n_splits):
            self.enter(Trial(candidate, split, "pruned", method=""))

    def reopen(self, candidate: int) -> None:
        """Take back its pruning."""
        for trial in self.trials_of(candidate):
            if trial.status == "pruned":
                self._trials[candidate * self.n_splits + trial.split] = None
                self._lacking[candidate] += 1
                self._listener.expect([], 1, 1)

    def announce(self) -> None:
        """Hand finished candidates to `on_result`, which may end the search.

        So do predictions that will not fit, as soon as the first of them show their size.
        """
        if self.tests:
            self.budget.check(self._n_rows_due())
        results, self._results = self._results, []
        for result in results:
            answer = self._options.on_result(result) if self._options.on_result else None
            if isinstance(answer, bool | np.bool_) and answer:
                raise Stopped

    def all(self) -> Iterator[Trial]:
        """Yield the trials by candidate and then split, with those that never ran as skipped."""
        for position, trial in enumerate(self._trials):
            yield trial or Trial(*divmod(position, self.n_splits), "skipped", method="")

    def scores(self, trial: Trial) -> tuple[Scores, Scores | None]:
        """The test and train scores that stand in the results."""
        if trial.test_scores is not None:
            return trial.test_scores, trial.train_scores
        error_score = self._problem.error_score
        value = math.nan if trial.status in UNFINISHED or error_score == "raise" else error_score
        names = metric_names(self._problem.scorer)
        filled = float(value) if names is None else dict.fromkeys(names, float(value))
        return filled, filled if self._problem.train_scores else None

    @property
    def _lines(self) -> FitLines:
        return FitLines(self._problem.verbose, len(self.candidates), self.n_splits)

    def _count_predictions(self, trial: Trial) -> None:
        self._n_rows_done += (n_rows := len(self.tests[trial.split]))
        if trial.held_out is not None:
            self.budget.add(trial.held_out.values, n_rows)

    def _n_rows_due(self) -> int:
        """Count the test rows of the fits to come, unless many of those may never be made."""
        options = self._options
        if options.racing or options.time_budget is not None:
            return 0
        return max(len(self.candidates), options.n_later) * self._n_tested - self._n_rows_done

    def _finish(self, candidate: int) -> None:
        scores = self.leading_scores(candidate)
        if len(scores) < self.n_splits:  # pruned
            return
        self.means[candidate] = mean = sum(scores) / len(scores)
        std = math.sqrt(sum((score - mean) * (score - mean) for score in scores) / len(scores))
        params = dict(own_params(self.candidates[candidate]))
        self._results.append(Result(self.first + candidate, params, mean, std))
        self._listener.result(self._results[-1])

    def _ranked(self, scores: Scores) -> float:
        if not isinstance(scores, dict):
            return scores
        return scores.get(self._options.metric or next(iter(scores), ""), math.nan)
