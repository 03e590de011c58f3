"""Starts the ensemble that fits some estimators, with no check against scikit-learn."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

from sklearn.utils import check_random_state

from shmtune.records import ProgressCallback
from shmtune.trees.boosting import BoostedTrees
from shmtune.trees.ensemble import Ensemble
from shmtune.trees.forest import Forest
from shmtune.trees.ranking import Part, Ranks, rank_columns, read_matrix
from shmtune.trees.recipe import BOOSTING, family_of


def start_ensemble(
    estimators: Sequence[Any], ranks: Ranks, y: Any, weights: Any, generator: Any
) -> Ensemble:
    """Return the `Ensemble` of the estimators' family, with no tree grown yet."""
    kind = BoostedTrees if family_of(estimators[0]) == BOOSTING else Forest
    return kind(estimators, ranks, y, weights, generator)


def fit_copy(
    estimator: Any,
    X: Any,
    y: Any,
    weights: Any,
    n_threads: int,
    on_progress: ProgressCallback,
    check: Callable[[Ensemble, bool], None] | None = None,
) -> Any:
    """Return a fitted copy. `check` may refuse the ensemble, knowing whether rows have weights."""
    model = copy.copy(estimator)
    matrix = read_matrix(model, X, reset=True)
    ranks = rank_columns([Part(matrix)], n_threads, on_progress)
    ensemble = start_ensemble([model], ranks, y, weights, check_random_state(model.random_state))
    if check:
        check(ensemble, weights is not None)
    ((_, fitted),) = ensemble.export(lambda: matrix, n_threads, on_progress)
    return fitted
