"""The trials of a search so far. Whatever is entered here is not lost."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from shmtune.engine.options import Options
from shmtune.folds.problem import Problem
from shmtune.folds.sklearn_private import metric_names
from shmtune.folds.verbose import FitLines
from shmtune.records import Listener, Params, Result, Scores, Trial


class Stopped(BaseException):
    """The search is to end early. Not an Exception, as it may pass through a running fit."""


class Ledger:
    def __init__(
        self,
        problem: Problem,
        candidates: Sequence[Params],
        n_splits: int,
        options: Options,
        listener: Listener,
        first: int = 0,
    ) -> None:
        """`first` is the number of candidates that the search has evaluated before these."""
        self.candidates, self.n_splits, self.first = candidates, n_splits, first
        self._problem, self._options, self._listener = problem, options, listener
        self._trials: list[Trial | None] = [None] * (len(candidates) * n_splits)
        self._lines = FitLines(problem.verbose, len(candidates), n_splits)
        self._lacking = [n_splits] * len(candidates)
        self._fresh: list[Trial] = []
        self._results: list[Result] = []

    def unfinished(self) -> list[int]:
        return [candidate for candidate, lacking in enumerate(self._lacking) if lacking]

    def take_fresh(self) -> list[Trial]:
        """The trials entered since the last call."""
        fresh, self._fresh = self._fresh, []
        return fresh

    def has(self, candidate: int, split: int) -> bool:
        return self._trials[candidate * self.n_splits + split] is not None

    def starting(self, candidate: int, split: int) -> None:
        if self._problem.verbose > 9:
            print(self._lines.start(candidate, split, self.candidates[candidate]))

    def enter(self, trial: Trial) -> None:
        if self.has(trial.candidate, trial.split):
            return
        self._trials[trial.candidate * self.n_splits + trial.split] = trial
        self._fresh.append(trial)
        self._listener.trial(trial)
        if self._problem.verbose > 1:
            print(self._lines.end(trial, self.candidates[trial.candidate], *self.scores(trial)))
        self._lacking[trial.candidate] -= 1
        if not self._lacking[trial.candidate]:
            self._results.append(self._result(trial.candidate))
            self._listener.result(self._results[-1])

    def announce(self) -> None:
        """Hand finished candidates to `on_result`, which may end the search."""
        results, self._results = self._results, []
        for result in results:
            answer = self._options.on_result(result) if self._options.on_result else None
            if isinstance(answer, bool | np.bool_) and answer:
                raise Stopped

    def trials(self) -> Iterator[Trial]:
        """By candidate and then split, with those that never ran as skipped."""
        for position, trial in enumerate(self._trials):
            yield trial or Trial(*divmod(position, self.n_splits), "skipped", method="")

    def scores(self, trial: Trial) -> tuple[Scores, Scores | None]:
        """The test and train scores that stand in the results."""
        if trial.test_scores is not None:
            return trial.test_scores, trial.train_scores
        error_score = self._problem.error_score
        value = math.nan if trial.status == "skipped" or error_score == "raise" else error_score
        names = metric_names(self._problem.scorer)
        filled = float(value) if names is None else dict.fromkeys(names, float(value))
        return filled, filled if self._problem.train_scores else None

    def _result(self, candidate: int) -> Result:
        trials = self._trials[candidate * self.n_splits : (candidate + 1) * self.n_splits]
        scores = [float(self._ranked(self.scores(trial)[0])) for trial in trials if trial]
        mean = sum(scores) / len(scores)
        std = math.sqrt(sum((score - mean) * (score - mean) for score in scores) / len(scores))
        return Result(self.first + candidate, dict(self.candidates[candidate]), mean, std)

    def _ranked(self, scores: Scores) -> float:
        if not isinstance(scores, dict):
            return scores
        return scores.get(self._options.metric or next(iter(scores), ""), math.nan)
