"""Wraps an Optuna study that is kept in memory and prints nothing."""

import math
import warnings
from typing import Any

from shmtune.search.bayes.space import BRANCH, Point, Space


class Study:
    """Asks TPE for points and tells it their scores. One thread at a time may use it."""

    def __init__(self, space: Space, n_startup: int, seed: int) -> None:
        # In a notebook without widgets, Optuna's import warns about a bar that is never shown.
        # The filter stays, since `catch_warnings` on this thread would undo the caller's filters.
        warnings.filterwarnings("ignore", "IProgress not found", module="tqdm")
        import optuna

        self._space, self._failed = space, optuna.trial.TrialState.FAIL
        sampler = optuna.samplers.TPESampler(n_startup_trials=n_startup, seed=int(seed))
        level = optuna.logging.get_verbosity()  # a new study would announce itself on stderr
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        try:
            self._study = optuna.create_study(
                study_name=str(seed),  # which seeds what TPE cannot propose
                sampler=sampler,
                direction="maximize",
            )
        finally:
            optuna.logging.set_verbosity(level)
        self._running: dict[int, Any] = {}  # trials by the address of their point

    def restrict(self, branch: int) -> None:
        """Make the next point that is asked for one of this branch."""
        self._study.enqueue_trial({BRANCH: branch})

    def ask(self) -> Point:
        trial = self._study.ask()
        point = self._space.suggest(trial)
        self._running[id(point)] = trial
        return point

    def withdraw(self, point: Point) -> None:
        """The point will not be tried."""
        self._study.tell(self._running.pop(id(point)), state=self._failed)

    def begin(self, point: Point) -> None:
        """A point from elsewhere is being tried."""
        self._study.enqueue_trial(point)
        self._running[id(point)] = trial = self._study.ask()
        self._space.suggest(trial)

    def end(self, point: Point, score: float) -> None:
        """A candidate that fails counts as the worst, so that TPE keeps away from its like."""
        self._study.tell(self._running.pop(id(point)), -math.inf if math.isnan(score) else score)
