"""Ties a search to its checkpoint: which stored trials are its own, and under what keys."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import scipy
import sklearn

from shmtune.engine.cards.absence import denied_a_gpu
from shmtune.engine.checkpoint.checkpoint import Checkpoint, Proposals
from shmtune.engine.checkpoint.journal import Journal
from shmtune.engine.ledger import Ledger
from shmtune.engine.options import Options
from shmtune.fingerprint import fingerprint
from shmtune.folds.problem import Problem, Split
from shmtune.folds.sklearn_private import metric_names
from shmtune.records import Scores, Trial

_DISPLAY_SETTINGS = "display", "print_changed_only"


class Resumption:
    def __init__(
        self, checkpoint: Checkpoint, journal: Journal, problem: Problem, options: Options
    ) -> None:
        self._checkpoint, self._journal = checkpoint, journal
        data = problem.data
        self._data = (options.site.fingerprint if options.site else fingerprint)(data.X, data.y)
        self._problem = fingerprint(
            self._data,
            (dict(data.fit_params), dict(data.score_params)),
            (problem.estimator, problem.scorer, problem.train_scores, bool(options.shortcuts)),
            {
                name: value
                for name, value in problem.config.items()
                if name not in _DISPLAY_SETTINGS
            },
            (np, scipy, sklearn),  # every fit and score rests on their versions
            *([problem.patience] if problem.patience else []),
            *(["CuPy"] if problem.device.X else []),  # a GPU bins its own arrays otherwise
        )
        self._base, self._is_local = problem.estimator, options.site is None
        self._metrics = metric_names(problem.scorer)
        self._error_score = problem.error_score
        # A scorer that raises leaves `error_score` in a trial that is otherwise ok. A trial with
        # that score has this after its key, and so is reused only under the same `error_score`.
        self._if_error = f" {fingerprint(problem.error_score)}"
        self._folds: list[str] = []
        self._known: list[dict[str, Trial]] = []  # by split
        self._candidates: list[str] = []

    def seed(self, *arguments: object) -> int:
        return self._checkpoint.seed(fingerprint(self._data, *arguments))

    def splits(self, make: Callable[[], list[Split]], *arguments: object) -> list[Split]:
        key = fingerprint(self._data, *arguments)
        # Made even if stored: the splitter may draw from a generator that the script uses again.
        made = make()
        return self._checkpoint.splits(key, lambda: made)

    def proposals(self, *arguments: object) -> Proposals:
        """What a search that learns from its scores has proposed, in any run."""
        return Proposals(self._checkpoint, fingerprint(self._problem, *arguments))

    def turn_to(self, splits: Sequence[Split]) -> None:
        """A new ledger begins."""
        self._folds = [fingerprint(self._problem, *split) for split in splits]
        self._known = [self._checkpoint.load(fold) for fold in self._folds]
        self._candidates = []

    def restore(self, ledger: Ledger, members: range, n_resources: float | None) -> int:
        """Enter the stored trials of candidates that were just added, and return their number."""
        added = ledger.candidates[members.start :]
        denied = denied_a_gpu(self._base, added) if self._is_local else ()
        self._candidates += [
            fingerprint(dict(params), *(["no GPU"] if at in denied else []))
            for at, params in enumerate(added)
        ]
        first, iteration = ledger.first + members.start, ledger.iterations[-1]
        self._journal.proposed(first, added, iteration, ledger.n_splits, n_resources)
        trials = list(self._stored(members))
        for trial in trials:
            ledger.enter(trial)
        return len(trials)

    def save(self, ledger: Ledger, trials: Sequence[Trial]) -> None:
        self._checkpoint.save(
            (self._folds[trial.split], self._key(trial), trial)
            for trial in trials
            if trial.status == "ok" and trial.method != "resumed"
        )
        if first := ledger.first:
            trials = [replace(trial, candidate=first + trial.candidate) for trial in trials]
        self._journal.entered(trials)

    def _stored(self, members: range) -> Iterator[Trial]:
        for split, stored in enumerate(self._known):
            for candidate in members:
                key = self._candidates[candidate]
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
