"""Holds one kind of model's search, and what it has found in its turns so far."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from shmtune.folds import fitting
from shmtune.records import Params
from shmtune.report import watch
from shmtune.report.history import History
from shmtune.report.joining import continued
from shmtune.report.standings import Standings, standings_of
from shmtune.search.base import Turn, refit_on, refit_params
from shmtune.search.reporting import history_of
from shmtune.search.task import Task
from shmtune.usercode.patches import find_patches


@dataclass(eq=False)
class Family:
    """Runs a search in turns. Each turn resumes the last from the search's checkpoint."""

    name: str
    search: Any  # unfitted, and without a refit
    prefix: str = ""  # of the search's parameter names, which users never see
    openings: Sequence[Params] = ()  # the candidates of its first turn
    growth: float = 1  # a fit's time grows with this power of its rows
    saving: float = 0  # seconds to pickle and write one of its models
    seconds: float = field(default=0, init=False)  # spent
    is_over: bool = field(default=False, init=False)
    y: Any = field(default=None, init=False)
    fitted: Any = field(default=None, init=False)  # the search of the turn that got furthest
    history: History | None = field(default=None, init=False)
    standings: Standings | None = field(default=None, init=False)

    def run(
        self, arguments: tuple[Any, Any, Params], turn: Turn, now: float, **changes: Any
    ) -> None:
        """Take a turn that begins `now` seconds into the run. However it ends, its fits count."""
        search = copy.copy(self.search)
        vars(search).update(vars(self.search), **changes, _turn=turn)  # a copy drops the client
        X, self.y, params = arguments
        try:
            search.fit(X, self.y, **params)
        finally:
            if hasattr(search, "trials_"):
                self._keep(search, now)

    @property
    def leaders(self) -> list[int]:
        """The candidates that have all their scores, the search's winner first."""
        if self.history is None or self.standings is None or self.history.chosen is None:
            return []
        ranked = self.standings.order[: np.count_nonzero(self.standings.rank)].tolist()
        return list(dict.fromkeys([self.history.chosen, *ranked]))

    @property
    def best_score(self) -> float:
        """The mean score of the first of the `leaders`."""
        return float(self.fitted.best_score_)

    def params_of(self, candidate: int) -> Params:
        """Return what builds the candidate's model, with the rounds at which its fits stopped."""
        search = self.fitted
        if self.history is not None and candidate == self.history.chosen:
            return search.best_params_
        rounds = search.trials_["n_rounds"][search.trials_["candidate"] == candidate]
        stopped_at = np.nan_to_num(rounds).astype(int) if search.early_stopping_rounds else []
        params = search.cv_results_["params"][candidate]
        return refit_params(search.estimator, params, map(int, stopped_at), self.y)

    def seconds_of(self, candidate: int) -> tuple[float, float]:
        """Return the candidate's mean time on one split, to fit and to score."""
        trials = self.fitted.trials_
        own = (trials["candidate"] == candidate) & (trials["status"] == "ok")
        return float(trials["fit_time"][own].mean()), float(trials["score_time"][own].mean())

    def fit(self, candidate: int, X: Any, y: Any) -> Any:
        """Return the candidate's model, fitted on these rows."""
        params = self.params_of(candidate)
        model = fitting.build(self.search.estimator, params)
        with (
            watch(self.search.progress, self.name) as listener,
            Task.open(self.search, (X, y, {}), listener) as task,
        ):
            refit_on(self.search, task, model, params, listener, bool(find_patches()))
        return model

    def unprefixed(self, params: Mapping[str, Any]) -> dict[str, Any]:
        """Return the parameters under the model's own names."""
        return {name.removeprefix(self.prefix): value for name, value in params.items()}

    def _keep(self, search: Any, now: float) -> None:
        history = history_of(search)
        history = replace(
            history,
            fits=replace(history.fits, ended=history.fits.ended + now),
            params=[self.unprefixed(each) for each in history.params],
            stopped={at: self.unprefixed(each) for at, each in history.stopped.items()},
        )
        if (kept := continued(self.history, history)) is self.history:
            return
        self.fitted, self.history = search, kept
        self.standings = standings_of(self.history)


def histories_of(families: Sequence[Family]) -> dict[str, History]:
    """Return the history of each family that has had a turn, by its name."""
    return {each.name: each.history for each in families if each.history is not None}
