"""Describes a benchmark's search once, so that both libraries build the same thing."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any, NamedTuple

from sklearn.base import is_classifier
from sklearn.model_selection import ParameterGrid, ParameterSampler, check_cv
from sklearn.utils import resample

_SAMPLE_CELLS = 4_000_000
_SAMPLE_ROUNDS = 30


@dataclass(frozen=True)
class SearchSpec:
    """Describes a grid or random search that either shmtune or scikit-learn can run."""

    estimator: Any
    grid: Mapping[str, Any] | Sequence[Mapping[str, Any]]
    cv: Any = 3  # must give the same splits every time
    scoring: Any = None  # one metric
    n_iter: int | None = None  # None tries the whole grid
    refit: bool = False
    tolerance: float = 0.0  # on each split's score
    peer_jobs: int | None = None  # scikit-learn's n_jobs; None finds the best
    fits_per_gpu: int | None = None  # shmtune's

    def build(self, library: ModuleType, **options: Any) -> Any:
        options.update(cv=self.cv, scoring=self.scoring, refit=self.refit, error_score="raise")
        if self.fits_per_gpu and library.__name__ == "shmtune":
            options.update(fits_per_gpu=self.fits_per_gpu)
        if self.n_iter is None:
            return library.GridSearchCV(self.estimator, self.grid, **options)
        return library.RandomizedSearchCV(
            self.estimator, self.grid, n_iter=self.n_iter, random_state=0, **options
        )

    def candidates(self) -> list[dict[str, Any]]:
        if self.n_iter is None:
            return list(ParameterGrid(self.grid))
        return list(ParameterSampler(self.grid, self.n_iter, random_state=0))


class ShortSearch(NamedTuple):
    """Holds a cut-down search and its data, from which the whole one's time is estimated."""

    search: SearchSpec
    X: Any
    y: Any
    scale: float  # roughly how many times more work the whole search is


def sample(search: SearchSpec, X: Any, y: Any, n_fits: int) -> ShortSearch:
    """Return `n_fits` equal fits of a middling candidate, on fewer rounds and rows if need be."""
    candidates, classifier = search.candidates(), is_classifier(search.estimator)
    candidate = dict(candidates[len(candidates) // 2])
    cv = check_cv(search.cv, y, classifier=classifier)
    scale = len(candidates) * cv.get_n_splits(X, y) / n_fits
    if (candidate.get("n_estimators") or 0) > _SAMPLE_ROUNDS:
        scale *= candidate["n_estimators"] / _SAMPLE_ROUNDS
        candidate["n_estimators"] = _SAMPLE_ROUNDS
    n_rows = max(_SAMPLE_CELLS // X.shape[1], 1000)
    if n_rows < X.shape[0]:
        scale *= X.shape[0] / n_rows
        strata = y if classifier else None
        X, y = resample(X, y, replace=False, n_samples=n_rows, stratify=strata, random_state=0)
        cv = check_cv(cv.get_n_splits(), y, classifier=classifier)
    grid = {name: [value] for name, value in candidate.items()}
    splits = [next(iter(cv.split(X, y)))] * n_fits
    return ShortSearch(replace(search, grid=grid, cv=splits, n_iter=None, refit=False), X, y, scale)
