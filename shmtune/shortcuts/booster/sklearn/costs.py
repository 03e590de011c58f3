"""Guesses at the time and the memory that fits of `HistGradientBoosting*` take."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from shmtune.booster.errors import UnsupportedFit
from shmtune.booster.leafwise.layout import tree_nanoseconds, workspace_bytes
from shmtune.booster.sklearn import recipe
from shmtune.shortcuts import footprint
from shmtune.shortcuts.contract import Setting

SECONDS_PER_CELL = 3e-8  # to bin it
_STEPS_TO_STOP = 20  # a guess at the last round times the learning rate
_SCALING = 0.6  # scikit-learn's compiled loops gain about this power of their threads
_ROUND_SECONDS = 3e-5  # in Python
_NODE_BYTES = 200  # of a node that is kept and exported


class Sizes(NamedTuple):
    """Holds the sizes of one fit's data."""

    n_train: int
    n_test: int
    n_columns: int
    n_outputs: int = 1


def plain_seconds(model: Any, sizes: Sizes, n_threads: float = 1) -> float:
    """Guess the time of the estimator's own fit."""
    n_rows, n_leaves = sizes.n_train, recipe.count_leaves(model, sizes.n_train)
    per_column = 1.2 * n_rows * (1 + 0.4 * math.log2(n_leaves)) + 2000 * n_leaves
    n_trees = _count_rounds(model, n_rows) * sizes.n_outputs
    divided = (
        n_trees * (per_column * sizes.n_columns + 50 * n_rows) + 100 * n_rows * sizes.n_columns
    )
    return 1e-9 * (divided / math.pow(n_threads, _SCALING) + 60_000 * n_trees * n_leaves)


def booster_seconds(model: Any, sizes: Sizes) -> float:
    """Guess the time of the booster's fit, once the rows are binned."""
    n_train, n_test, n_columns, n_outputs = sizes
    limits = recipe.limits_of(model, n_train, False)
    tree = 1e-9 * tree_nanoseconds(n_train, n_train + n_test, n_columns, model.max_bins + 1, limits)
    return _count_rounds(model, n_train) * (n_outputs * tree + _ROUND_SECONDS)


def check_threads(fits: Sequence[tuple[Any, Sizes]], n_threads: float) -> None:
    """Refuse fits that scikit-learn, with this many threads for each, would finish sooner."""
    if n_threads > 2:
        own = sum(plain_seconds(*fit, n_threads) for fit in fits)
        if own < sum(booster_seconds(*fit) for fit in fits):
            raise UnsupportedFit(
                "it uses one core for a fit, and scikit-learn is faster on all the cores"
            )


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
