"""Fits a winning LightGBM estimator on the booster, and leaves it as its own `fit` would."""

import copy
from dataclasses import replace
from typing import Any

import numpy as np
from joblib import cpu_count

from shmtune.booster.errors import UnsupportedFit
from shmtune.booster.lightgbm.recipe import (
    Recipe,
    check_fit_params,
    count_rounds,
    count_threads,
    is_lightgbm,
    read_estimator,
)
from shmtune.booster.lightgbm.tables import Table
from shmtune.records import Params, ProgressCallback
from shmtune.shortcuts import first_use
from shmtune.shortcuts.booster.lightgbm.costs import Sizes
from shmtune.shortcuts.booster.working import declining
from shmtune.shortcuts.contract import Declined


def refit(
    model: Any, X: Any, y: Any, params: Params, n_threads: int, on_progress: ProgressCallback
) -> None:
    """Grow the model's trees on one thread, or raise `Declined` if its own threads are sooner."""
    try:
        if not is_lightgbm(model):
            raise UnsupportedFit(f"{type(model)} is not one of LightGBM's own classes")
        check_fit_params(params)
        table, weighted = Table(X), params.get("sample_weight") is not None
        recipe = read_estimator(model, table.n_rows, weighted, None)
        _check_gain(model, recipe, table, y)
    except UnsupportedFit as reason:
        raise Declined(str(reason)) from reason
    vars(model).update(
        vars(fit_on_booster(copy.copy(model), recipe, table, y, params, on_progress))
    )


def fit_on_booster(
    model: Any, recipe: Recipe, table: Table, y: Any, params: Params, on_progress: ProgressCallback
) -> Any:
    """Fit and return the model. The `Dataset` of its own first round tells the bins."""
    from shmtune.booster.lightgbm import export, probe
    from shmtune.booster.lightgbm.binning import bin_rows
    from shmtune.booster.lightgbm.labels import read_labels, read_targets
    from shmtune.booster.lightgbm.mappers import read_mappers
    from shmtune.booster.lightgbm.training import Training

    with declining("lightgbm", on_progress):
        targets = read_targets(y, params.get("sample_weight"), table.n_rows, recipe.classifier)
        labels, n_rounds = read_labels(recipe, targets), count_rounds(model)
        probe.check(labels, recipe.max_delta_step)
        mappers = read_mappers(export.fit_first_round(model, table.X, y, params))
        binned = bin_rows(
            [table], mappers, recipe.bins, lambda n: np.zeros(n, np.uint8), on_progress
        )
        fit = Training(recipe, labels, binned.for_fit(0), records=True)  # it has filtered already
        fit.advance(n_rounds, on_progress, n_rounds)
        writer = export.TreeWriter(recipe, mappers, fit.first_scores, table.n_rows)
        export.give_trees(model, writer.write(fit.trees or []))
    return model


def _check_gain(model: Any, recipe: Recipe, table: Table, y: Any) -> None:
    sizes, n_rounds = Sizes(table.n_rows, table.n_rows, table.n_columns), count_rounds(model)
    sizes = replace(sizes, is_sparse=hasattr(table.X, "nnz"))
    if recipe.classifier and (n_classes := len(set(np.ravel(y)[:: table.n_rows // 500 + 1]))) > 2:
        sizes = replace(sizes, n_outputs=n_classes)
    n_jobs, n_cores = count_threads(model) or -1, cpu_count()
    n_threads = min(n_jobs if n_jobs > 0 else max(n_cores + 1 + n_jobs, 1), n_cores)
    plain = sizes.plain_seconds(recipe, n_rounds - 1, n_threads)
    ours = sizes.fit_seconds(recipe, n_rounds) + sizes.export_seconds(recipe, n_rounds)
    if plain < ours + first_use.loading_seconds():
        raise UnsupportedFit("the estimator's own fit is faster")
    first_use.check_refit("lightgbm", plain)
