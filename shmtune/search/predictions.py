"""Keeps the held-out predictions of a search's candidates, and puts them in row order."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from shmtune.engine.trials import TrialStore
from shmtune.folds.fold import Rows
from shmtune.folds.problem import Problem
from shmtune.folds.sklearn_private import count_rows
from shmtune.records import HeldOut, Params

Array = NDArray[Any]

METHODS = ("predict_proba", "predict")  # a model answers with the first that it has


class Predicted(NamedTuple):
    """One candidate, with what each of its fits has left. A fit that failed has None."""

    params: Params
    tests: Sequence[Rows]
    held_out: Sequence[HeldOut | None]
    stopped_at: Sequence[int | None]  # the rounds that early stopping chose; else empty

    @property
    def parts(self) -> list[tuple[Rows, HeldOut]]:
        """The test rows and the predictions of the fits that have any."""
        return [(rows, each) for rows, each in zip(self.tests, self.held_out, strict=True) if each]


@dataclass(frozen=True, eq=False)
class KeptPredictions:
    """All that `cv_predictions` and `ensemble` need of a search. It is pickled with the search."""

    estimator: Any  # unfitted
    candidates: Sequence[Predicted]
    n_rows: int
    y: Array | None
    fit_names: frozenset[str]  # of the further arguments that the estimator's `fit` was given

    @classmethod
    def collect(cls, problem: Problem, stores: Sequence[TrialStore]) -> Self:
        """Take the predictions from the trials, without copying them."""
        candidates = []
        for store in stores:
            trials = list(store.all())
            for member, params in enumerate(store.candidates):
                own = trials[member * store.n_splits : (member + 1) * store.n_splits]
                rounds = [trial.n_rounds for trial in own] if problem.patience else []
                candidates.append(Predicted(params, store.tests, [t.held_out for t in own], rounds))
        y = None
        with suppress(ValueError):  # targets of different lengths
            y = None if problem.data.y is None else dense(problem.data.y).copy()
        names = frozenset(k for k, value in problem.data.fit_params.items() if value is not None)
        return cls(problem.estimator, candidates, count_rows(problem.data.X), y, names)

    @cached_property
    def classes(self) -> list[Array]:
        """The sorted labels in each column of y."""
        columns: Any = [] if self.y is None else self.y.reshape(self.n_rows, -1).T
        return [np.unique(column) for column in columns]

    def of(self, candidate: int) -> Any:
        """Return one candidate's predictions, with a row for each row of X."""
        if not (parts := self.candidates[candidate].parts):
            raise ValueError(
                f"Candidate {candidate} has no predictions. Either its fits failed or did not run "
                "(see trials_), or its predict is missing or failed (see the warnings of fit)."
            )
        rows, fits = np.concatenate([rows for rows, _ in parts]), [fit for _, fit in parts]
        if len(methods := {fit.method for fit in fits}) > 1:
            raise ValueError(
                f"Candidate {candidate} gave probabilities on some splits and labels on others, "
                "so they cannot be joined. Choose another candidate."
            )
        if methods == {"predict"}:
            values = np.concatenate([dense(fit.values) for fit in fits])
            classes = fits[0].classes  # which CatBoost's regressor has too, with none in it
            is_labels = (classes is not None and len(classes) > 0) or values.dtype.kind not in "iuf"
            return (most_frequent if is_labels else mean)(values, rows, self.n_rows)
        if not isinstance(fits[0].classes, list) or not isinstance(fits[0].values, list):
            chances = [self.chances(fit.values, fit.classes) for fit in fits]
            return mean(np.concatenate(chances), rows, self.n_rows)
        by_output = (
            [widened(fit.values[at], fit.classes[at], labels) for fit in fits]
            for at, labels in enumerate(self.classes)
        )
        return [mean(np.concatenate(each), rows, self.n_rows) for each in by_output]

    def chances(self, values: Any, classes: Any) -> Array:
        """Return one fit's probabilities, with a column for each class if there is one target."""
        if classes is None or len(self.classes) != 1:
            return dense(values)
        return widened(values, classes, self.classes[0])


def dense(values: Any) -> Array:
    """Return a frame, a list or a sparse matrix as an array."""
    return values.toarray() if sparse.issparse(values) else np.asarray(values)


def widened(values: Any, classes: Any, labels: Array) -> Array:
    """Give probabilities a column for each label. One that the fit has not seen gets zeros."""
    chances, known = dense(values), np.asarray(classes).tolist()
    place = {label: column for column, label in enumerate(labels.tolist())}
    if known == list(place) or not place.keys() >= set(known):  # or the model has names of its own
        return chances
    wide = np.zeros((len(chances), len(place)), chances.dtype)
    wide[:, [place[label] for label in known]] = chances[:, : len(known)]
    return wide


def mean(values: Array, rows: Rows, n_rows: int) -> Array:
    """Return each row's mean of the values that are given for it, and NaN if there is none."""
    counts = np.bincount(rows, minlength=n_rows)
    if counts.max() == 1:
        return _placed(values, rows, n_rows)
    sums = np.zeros((n_rows, *values.shape[1:]))
    np.add.at(sums, rows, values)
    with np.errstate(invalid="ignore"):
        means = (sums.T / counts).T
    return means.astype(values.dtype) if values.dtype.kind == "f" else means


def most_frequent(values: Array, rows: Rows, n_rows: int) -> Array:
    """Return each row's most frequent label, the lowest among equals, and NaN if it has none."""
    if np.bincount(rows).max() == 1:
        return _placed(values, rows, n_rows)
    if values.ndim > 1:
        return np.column_stack([most_frequent(column, rows, n_rows) for column in values.T])
    labels, codes = np.unique(values, return_inverse=True)
    pairs, counts = np.unique(rows * len(labels) + codes, return_counts=True)
    owners, codes = np.divmod(pairs, len(labels))
    order = np.lexsort((-counts, owners))  # which is stable
    tested, firsts = np.unique(owners[order], return_index=True)
    return _placed(labels[codes[order[firsts]]], tested, n_rows)


def _placed(values: Array, rows: Rows, n_rows: int) -> Array:
    """Put each value in its own row. The dtype changes only if it must hold NaN and cannot."""
    shape = n_rows, *values.shape[1:]
    if len(rows) == n_rows:
        placed = np.empty(shape, values.dtype)
    else:
        kind = values.dtype.kind
        placed = np.full(
            shape, np.nan, values.dtype if kind == "f" else float if kind in "biu" else object
        )
    placed[rows] = values
    return placed
