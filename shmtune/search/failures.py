"""Tells of a search's failures where scikit-learn would, with their cause where it is known."""

import math
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

from sklearn.exceptions import FitFailedWarning

from shmtune.folds.problem import Split
from shmtune.report.failures import cause_of
from shmtune.search import sklearn_private as private
from shmtune.search.diagnosis import Diagnosis, Lacking, is_about_classes, lacking_classes


class _Folds(NamedTuple):
    """The training folds of one run."""

    lacking: Lacking
    subsampled: bool


class Failures:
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
