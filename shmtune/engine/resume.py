"""Ties a search to its checkpoint: which stored trials are its own, and under what keys."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from shmtune.engine.checkpoint import Checkpoint
from shmtune.engine.fingerprint import fingerprint
from shmtune.engine.ledger import Ledger
from shmtune.folds.problem import Problem, Split
from shmtune.records import Trial


class Resumption:
    def __init__(self, checkpoint: Checkpoint, problem: Problem) -> None:
        self._checkpoint = checkpoint
        data = problem.data
        self._data = fingerprint(data.X, data.y)
        routing = problem.config["enable_metadata_routing"], problem.config["transform_output"]
        self._problem = fingerprint(
            self._data,
            (dict(data.fit_params), dict(data.score_params)),
            (problem.estimator, problem.scorer, problem.train_scores, routing),
        )
        self._folds: list[str] = []
        self._candidates: list[str] = []

    def seed(self, *arguments: object) -> int:
        return self._checkpoint.seed(fingerprint(self._data, *arguments))

    def splits(self, make: Callable[[], list[Split]], *arguments: object) -> list[Split]:
        return self._checkpoint.splits(fingerprint(self._data, *arguments), make)

    def restore(self, ledger: Ledger, splits: Sequence[Split]) -> int:
        """Enter the stored trials, and return their number."""
        self._folds = [fingerprint(self._problem, *split) for split in splits]
        self._candidates = [fingerprint(dict(params)) for params in ledger.candidates]
        count = 0
        for split, fold in enumerate(self._folds):
            stored = self._checkpoint.load(fold)
            for candidate, key in enumerate(self._candidates):
                if key in stored:
                    ledger.enter(replace(stored[key], candidate=candidate, split=split))
                    count += 1
        return count

    def save(self, trials: Sequence[Trial]) -> None:
        entries = [
            (self._folds[trial.split], self._candidates[trial.candidate], trial)
            for trial in trials
            if trial.status == "ok" and trial.method != "resumed"
        ]
        if entries:
            self._checkpoint.save(entries)
