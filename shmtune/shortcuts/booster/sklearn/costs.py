"""Guesses at the time and the memory that fits of `HistGradientBoosting*` take."""

import math
from typing import Any

from shmtune.booster.leafwise.layout import tree_nanoseconds, workspace_bytes
from shmtune.booster.sklearn import recipe
from shmtune.shortcuts import footprint
from shmtune.shortcuts.contract import Setting

SECONDS_PER_CELL = 3e-8  # to bin it
_STEPS_TO_STOP = 20  # a guess at the last round times the learning rate
_ROUND_SECONDS = 3e-5  # in Python
_NODE_BYTES = 200  # of a node that is kept and exported


def plain_seconds(model: Any, n_rows: int, n_columns: int, n_outputs: int) -> float:
    """Guess the time of the estimator's own fit on one thread."""
    n_leaves = recipe.count_leaves(model, n_rows)
    per_column = 1.2 * n_rows * (1 + 0.4 * math.log2(n_leaves)) + 2000 * n_leaves
    tree = 1e-9 * (per_column * n_columns + 60_000 * n_leaves + 50 * n_rows)
    return _count_rounds(model, n_rows) * n_outputs * tree + 1e-7 * n_rows * n_columns


def booster_seconds(model: Any, setting: Setting, n_outputs: int) -> float:
    """Guess the time of the booster's fit on a fold's bins."""
    limits = recipe.limits_of(model, setting.n_train, False)
    sizes = setting.n_train, setting.n_train + setting.n_test, setting.n_columns, model.max_bins + 1
    tree = 1e-9 * tree_nanoseconds(*sizes, limits)
    return _count_rounds(model, setting.n_train) * (n_outputs * tree + _ROUND_SECONDS)


def fit_bytes(model: Any, setting: Setting, n_outputs: int) -> int:
    """Guess the private bytes of a job."""
    limits, n_rows = (
        recipe.limits_of(model, setting.n_train, False),
        setting.n_train + setting.n_test,
    )
    total = workspace_bytes(setting.n_train, n_rows, setting.n_columns, model.max_bins + 1, limits)
    total += (40 + 40 * n_outputs) * n_rows
    if setting.needs_estimator:
        total += 2 * limits.max_leaves * int(model.max_iter) * n_outputs * _NODE_BYTES
        total += 16 * footprint.scored_rows(setting) * setting.n_columns
    return total + footprint.scoring_bytes(setting, hasattr(model, "predict_proba"))


def _count_rounds(model: Any, n_rows: int) -> float:
    if not recipe.stops_early(model, n_rows):
        return float(model.max_iter)
    return float(min(model.max_iter, model.n_iter_no_change + _STEPS_TO_STOP / model.learning_rate))
