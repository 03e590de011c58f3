"""Turns the trial stores into `cv_results_` and `trials_`."""

import math
import warnings
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from shmtune.engine.trials import TrialStore
from shmtune.folds.passes import own_params
from shmtune.records import UNFINISHED, Trial
from shmtune.search import sklearn_private as private
from shmtune.search.failures import Failures


class Results:
    def __init__(self, search: Any, stores: Sequence[TrialStore], failures: Failures) -> None:
        self._search, self._stores, self._failures = search, stores, failures
        self.more: dict[str, list[Any]] = defaultdict(list)  # the strategy's own columns
        self.rows: list[dict[str, Any]] = []  # one for each trial
        self.table: dict[str, Any] = {}  # `cv_results_`

    def gather(self, n_new: int | None = None) -> dict[str, Any]:
        """Bring `table` up to date, and report the failures of the last `n_new` candidates, or all.

        As in scikit-learn, it is an error if all of them have failed.
        """
        self.rows = _rows(self._stores)
        latest = self.rows[-n_new * self._search.n_splits_ :] if n_new else self.rows
        if ran := [row for row in latest if row["ran"]]:
            self._failures.report(ran)
        self._format(quietly=not all(row["ran"] for row in self.rows))
        return self.table

    def salvage(self) -> None:
        """Like `gather`, without a word, for a search that an exception is ending."""
        self.rows = _rows(self._stores)
        if self.rows:
            self._format(quietly=True)

    def trials(self) -> dict[str, Any]:
        return _trial_columns(self._stores, self.rows)

    def _format(self, quietly: bool) -> None:
        """The NaN of fits that never ran is nothing to warn of."""
        candidates = [own_params(each) for store in self._stores for each in store.candidates]
        with warnings.catch_warnings():
            if quietly:
                warnings.simplefilter("ignore")
            self.table = private.format_results(self._search, candidates, self.rows, self.more)


def rows_of(results: dict[str, Any], chosen: Any) -> dict[str, Any]:
    """`cv_results_` with only some of its candidates."""
    return {
        name: [column[row] for row in chosen] if isinstance(column, list) else column[chosen]
        for name, column in results.items()
    }


def _rows(stores: Sequence[TrialStore]) -> list[dict[str, Any]]:
    """One per trial, as scikit-learn's own fits return them."""
    rows: list[dict[str, Any]] = []
    numbers = {store: number for number, store in enumerate(stores)}
    for store, trial in _placed(stores):
        test, train = store.scores(trial)
        ran = trial.status not in UNFINISHED
        row: dict[str, Any] = {
            "ran": ran,
            "run": numbers[store],
            "split": trial.split,
            "fit_error": trial.error,
            "test_scores": test,
            "fit_time": trial.fit_time if ran else math.nan,
            "score_time": trial.score_time if ran else math.nan,
        }
        rows.append(row if train is None else row | {"train_scores": train})
    # Only its answers tell that a callable scorer gives several metrics.
    names = next((row["test_scores"] for row in rows if isinstance(row["test_scores"], dict)), None)
    for row in rows if names else ():
        for key in {"test_scores", "train_scores"} & row.keys():
            if not isinstance(row[key], dict):
                row[key] = dict.fromkeys(names, row[key])  # type: ignore[arg-type]
    return rows


def _trial_columns(stores: Sequence[TrialStore], rows: Sequence[dict[str, Any]]) -> dict[str, Any]:
    placed = _placed(stores)
    trials = [trial for _, trial in placed]
    scores = [row["test_scores"] for row in rows]
    if isinstance(scores[0], dict):
        metrics = {f"test_{name}": [each[name] for each in scores] for name in scores[0]}
    else:
        metrics = {"test_score": scores}
    return {
        "candidate": np.array([store.first + trial.candidate for store, trial in placed]),
        "iter": np.array([store.iterations[trial.candidate] for store, trial in placed]),
        "split": np.array([trial.split for trial in trials]),
        **{name: np.array(values, float) for name, values in metrics.items()},
        "status": np.array([trial.status for trial in trials], object),
        "error": np.array([trial.error for trial in trials], object),
        "method": np.array([trial.method for trial in trials], object),
        "worker": np.array([trial.worker for trial in trials]),
        "fit_time": np.array([row["fit_time"] for row in rows], float),
        "n_rounds": np.array([trial.n_rounds for trial in trials], float),
        "score_time": np.array([row["score_time"] for row in rows], float),
        "ended": np.array([trial.ended for trial in trials], float),
    }


def _placed(stores: Sequence[TrialStore]) -> list[tuple[TrialStore, Trial]]:
    return [(store, trial) for store in stores for trial in store.all()]
