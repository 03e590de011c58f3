"""Turns the trial stores into `cv_results_` and `trials_`, and tells of the fits that failed."""

import math
import warnings
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from sklearn.exceptions import FitFailedWarning

from shmtune.engine.trials import TrialStore
from shmtune.folds.fitting import own_params
from shmtune.folds.problem import Split
from shmtune.records import UNFINISHED, Trial
from shmtune.report.failures import cause_of
from shmtune.search import sklearn_private as private
from shmtune.search.diagnosis import Diagnosis, Lacking, is_about_classes, lacking_classes


class Results:
    """The tables of a search, which can be built at any time from the trials so far."""

    def __init__(self, search: Any, stores: Sequence[TrialStore], failures: "Failures") -> None:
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
        """Return `trials_`, as of the last `gather`."""
        return _trial_columns(self._stores, self.rows)

    def _format(self, quietly: bool) -> None:
        """The NaN of fits that never ran is nothing to warn of."""
        candidates = [own_params(each) for store in self._stores for each in store.candidates]
        with warnings.catch_warnings():
            if quietly:
                warnings.simplefilter("ignore")
            self.table = private.format_results(self._search, candidates, self.rows, self.more)


class _Folds(NamedTuple):
    """The training folds of one run."""

    lacking: Lacking
    subsampled: bool


class Failures:
    """Tells of failed fits where scikit-learn would, with their cause where it is known."""

    def __init__(self, search: Any, diagnosis: Diagnosis) -> None:
        self._search, self._diagnosis = search, diagnosis
        self._folds: list[_Folds] = []  # by run
        self._told: set[str] = set()
        self._reported = False

    def turn_to(self, splits: Sequence[Split], subsampled: bool) -> None:
        """Take note of the splits of a new run."""
        self._folds.append(_Folds(self._diagnosis.lacking(splits), subsampled))

    def explain(self, error: str) -> str | None:
        """Explain the traceback of an error that ends the search, on whichever split it arose."""
        if self._reported:  # the error is `report`'s own
            return None
        return self._explain(error, self._folds[-1] if self._folds else _Folds({}, False))

    def report(self, rows: list[dict[str, Any]]) -> None:
        """Raise if all these fits have failed, and otherwise warn of what has gone wrong."""
        failed = [row for row in rows if row["fit_error"] is not None]
        known: dict[tuple[str, int, bool], str | None] = {}
        explained: dict[str, str] = {}  # one traceback for each explanation
        has_others = False
        for row in failed:
            error, folds = row["fit_error"], self._folds[row["run"]]
            key = error, row["run"], row["split"] in folds.lacking
            if key not in known:
                known[key] = self._explain(error, folds if key[2] else _Folds({}, False))
            if explanation := known[key]:
                explained.setdefault(explanation, error)
            else:
                has_others = True
        self._told.update(explained)
        self._reported = True
        if len(failed) < len(rows):
            self._warn_of_the_unseen(rows)
        if explained and not has_others:
            self._report_explained(explained, len(failed), len(rows))
        else:
            first = {error: explanation for explanation, error in explained.items()}
            noted = [_with_note(row, first.get(row["fit_error"])) for row in rows]
            private.report_failures(self._search, noted)
        self._reported = False

    def _explain(self, error: str, folds: _Folds) -> str | None:
        if explanation := self._diagnosis.of_arguments(error):
            return explanation
        return lacking_classes(*folds) if folds.lacking and is_about_classes(error) else None

    def _report_explained(self, explained: dict[str, str], n_failed: int, n_fits: int) -> None:
        causes = "\n".join(
            f"{explanation}\nThe error was: {cause_of(error):.500}"
            for explanation, error in explained.items()
        )
        if n_failed == n_fits:
            raise ValueError(f"All the {n_fits} fits failed. {causes}")
        warnings.warn(
            f"{n_failed} fits failed out of a total of {n_fits}, and are scored "
            f"{self._search.error_score}. {causes}",
            FitFailedWarning,
            stacklevel=2,
        )

    def _warn_of_the_unseen(self, rows: list[dict[str, Any]]) -> None:
        """Warn once of each cause that spoils scores even if no fit fails.

        That halving's small samples lack a class is to be expected.
        """
        folds = self._folds[-1]
        lacks = lacking_classes(*folds) if folds.lacking and not folds.subsampled else None
        labels = self._diagnosis.unscorable_labels() if any(map(_is_unscored, rows)) else None
        for cause in (lacks, labels, self._diagnosis.raw_rows()):
            if cause and cause not in self._told:
                self._told.add(cause)
                warnings.warn(cause, UserWarning, stacklevel=2)


def _is_unscored(row: dict[str, Any]) -> bool:
    """Tell whether the fit went well, and its scorer gave NaN or failed."""
    scores = row["test_scores"]
    values = scores.values() if isinstance(scores, dict) else [scores]
    return row["fit_error"] is None and any(map(math.isnan, values))


def _with_note(row: dict[str, Any], note: str | None) -> dict[str, Any]:
    return row | {"fit_error": f"{row['fit_error']}{note}\n"} if note else row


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
