"""Fits a winning tree or ensemble on the tree engine, as a real estimator of scikit-learn's."""

from typing import Any

from shmtune.folds.problem import count_columns
from shmtune.folds.sklearn_private import count_rows
from shmtune.records import Params, ProgressCallback
from shmtune.shortcuts import first_use
from shmtune.shortcuts.contract import Declined
from shmtune.shortcuts.trees import costs
from shmtune.trees.recipe import Uncovered, check_covered, check_fit_params


def refit(
    model: Any, X: Any, y: Any, params: Params, n_threads: int, on_progress: ProgressCallback
) -> None:
    """Rank the columns and grow a forest's trees on all the threads, or raise `Declined`."""
    try:
        check_covered(model)
        check_fit_params(params)
        _check_gain(model, X)
        from shmtune.trees.export import fit_on_engine

        with first_use.using("trees", on_progress):
            fit_on_engine(model, X, y, params.get("sample_weight"), n_threads, on_progress)
    except Uncovered as reason:
        raise Declined(str(reason)) from reason


def _check_gain(model: Any, X: Any) -> None:
    table = costs.Table(count_rows(X), 0, max(count_columns(X), 1), 2)
    seconds = costs.plain_seconds(model, table)
    if seconds < costs.ranking_seconds(table) + first_use.loading_seconds():
        raise Uncovered("the fit is so small that scikit-learn is faster")
    first_use.check_refit("trees", seconds)
