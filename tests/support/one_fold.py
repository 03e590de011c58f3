"""Plans one candidate and fits it on one fold, as a worker would."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from shmtune.folds.fitting import PASSES, Builder
from shmtune.folds.fold import Data, Fold, Stopping
from shmtune.memory import SharedObject
from shmtune.records import Activity
from shmtune.shortcuts.cached_predictor import CachedPredictor, Side
from shmtune.shortcuts.choose import choose
from shmtune.shortcuts.contract import Candidate, Setting


@dataclass
class Outcome:
    method: str
    reasons: str
    stages: tuple
    predictions: Any
    n_rounds: int | None
    warm_state: Any
    beats: list  # the rounds that were reported


@dataclass
class OneFold:
    base: Any
    X: Any
    y: Any
    fit_params: dict = field(default_factory=dict)
    patience: int | None = None

    def fold(self):
        rows = np.arange(len(self.y))
        stopping = Stopping(rows[1::4], self.patience) if self.patience else None
        data = Data(self.X, self.y, self.fit_params, {})
        return Fold(data, rows[rows % 4 > bool(stopping)], rows[::4], self.base, stopping)

    def fit(self, params, earlier_state=None, n_threads=1, **changes):
        fold, beats = self.fold(), []

        def on_progress(activity, done=0, total=0):
            beats.extend([done] * (activity == Activity.ROUNDS))

        choice = choose([Candidate(0, self.base, params)], self._setting(fold, changes))
        (group,) = choice.groups
        for stage in group.stages:
            made = stage.make(fold, on_progress)
            for part in range(stage.n_parts):
                stage.fill(made, part, fold, on_progress)
            fold = stage.apply(made, fold)
        with SharedObject(earlier_state) as shared_object:
            fold.keeps, fold.earlier_state = True, shared_object.ticket.open()
        fold.n_calls = params.get(PASSES)
        estimator = Builder(self.base).build(params, n_threads)
        (fitted,) = group.method.fit([estimator], fold, on_progress)
        X = Side.TEST if isinstance(fitted.model, CachedPredictor) else (fitted.fold or fold).X_test
        reasons = "\n".join(refusal.reason for refusal in choice.refusals)
        predicted = predictions(fitted.model, X)
        return Outcome(
            group.method.name,
            reasons,
            group.stages,
            predicted,
            fitted.n_rounds,
            fitted.warm_state,
            beats,
        )

    def _setting(self, fold, changes):
        sizes = len(fold.train), len(fold.test), self.X.shape[1], 1
        options = {"needs_estimator": False, "train_scores": False, "memory": 2**40} | changes
        return Setting(self.X, self.y, self.fit_params, *sizes, patience=self.patience, **options)


def predictions(model, X):
    if hasattr(model, "n_jobs"):
        model.n_jobs = 1  # a forest's threads add up its trees in any order
    return getattr(model, "predict_proba", model.predict)(X)
