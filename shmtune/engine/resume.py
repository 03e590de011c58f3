"""Ties a search to its checkpoint: which stored trials are its own, and under what keys."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import scipy
import sklearn

from shmtune.engine.checkpoint import Checkpoint
from shmtune.engine.fingerprint import fingerprint
from shmtune.engine.ledger import Ledger
from shmtune.folds.problem import Problem, Split
from shmtune.folds.sklearn_private import metric_names
from shmtune.records import Scores, Trial

_DISPLAY_SETTINGS = "display", "print_changed_only"


class Resumption:
    def __init__(self, checkpoint: Checkpoint, problem: Problem, shortcuts: bool) -> None:
        self._checkpoint = checkpoint
        data = problem.data
        self._data = fingerprint(data.X, data.y)
        self._problem = fingerprint(
            self._data,
            (dict(data.fit_params), dict(data.score_params)),
            (problem.estimator, problem.scorer, problem.train_scores, bool(shortcuts)),
            {
                name: value
                for name, value in problem.config.items()
                if name not in _DISPLAY_SETTINGS
            },
            (np, scipy, sklearn),  # every fit and score rests on their versions
        )
        self._metrics = metric_names(problem.scorer)
        self._error_score = problem.error_score
        # A scorer that raises leaves `error_score` in a trial that is otherwise ok. A trial with
        # that score has this after its key, and so is reused only under the same `error_score`.
        self._if_error = f" {fingerprint(problem.error_score)}"
        self._folds: list[str] = []
        self._candidates: list[str] = []

    def seed(self, *arguments: object) -> int:
        return self._checkpoint.seed(fingerprint(self._data, *arguments))

    def splits(self, make: Callable[[], list[Split]], *arguments: object) -> list[Split]:
        key = fingerprint(self._data, *arguments)
        # Made even if stored: the splitter may draw from a generator that the script uses again.
        made = make()
        return self._checkpoint.splits(key, lambda: made)

    def restore(self, ledger: Ledger, splits: Sequence[Split]) -> int:
        """Enter the stored trials, and return their number."""
        self._folds = [fingerprint(self._problem, *split) for split in splits]
        self._candidates = [fingerprint(dict(params)) for params in ledger.candidates]
        count = 0
        for trial in self._stored():
            ledger.enter(trial)
            count += 1
        return count

    def save(self, trials: Sequence[Trial]) -> None:
        self._checkpoint.save(
            (self._folds[trial.split], self._key(trial), trial)
            for trial in trials
            if trial.status == "ok" and trial.method != "resumed"
        )

    def _stored(self) -> Iterator[Trial]:
        for split, fold in enumerate(self._folds):
            stored = self._checkpoint.load(fold)
            for candidate, key in enumerate(self._candidates):
                if trial := stored.get(key) or stored.get(key + self._if_error):
                    yield replace(
                        trial,
                        candidate=candidate,
                        split=split,
                        test_scores=self._in_order(trial.test_scores),
                        train_scores=self._in_order(trial.train_scores),
                    )

    def _in_order(self, scores: Scores | None) -> Scores | None:
        """The same metrics may have been listed in another order when they were stored."""
        if self._metrics is None or not isinstance(scores, dict):
            return scores
        return {name: scores[name] for name in self._metrics}

    def _key(self, trial: Trial) -> str:
        is_suspect = any(map(self._may_be_error, (trial.test_scores, trial.train_scores)))
        return self._candidates[trial.candidate] + (self._if_error if is_suspect else "")

    def _may_be_error(self, scores: Scores | None) -> bool:
        if isinstance(scores, dict):
            return any(map(self._may_be_error, scores.values()))
        return scores is not None and (scores == self._error_score or math.isnan(scores))
