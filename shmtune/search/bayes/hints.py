"""Gives a booster's search good first candidates, and a way to improve on the best.

The values were chosen on the tuning tables of bench/tables.py.
"""

import math
from typing import Any, NamedTuple

from shmtune.estimators import BoosterAdapter, adapter_of, final_prefix, final_step
from shmtune.folds.problem import count_columns
from shmtune.folds.sklearn_private import count_rows
from shmtune.records import Params

_RATE_TIMES_ROUNDS = 30  # learning rate × rounds, for a fit that does not stop by itself
_FEW_ROWS = 5000


class Hints(NamedTuple):
    """Holds the candidates to try first, and the name of a learning rate that is worth halving.

    A space takes those of a candidate's values that it has, or its nearest.
    """

    initial_candidates: tuple[Params, ...] = ()
    rate: str | None = None  # a parameter of which less gives a better model, in more time


def hints_for(estimator: Any, X: Any, stops_early: bool) -> Hints:
    """Return the hints for a booster or a pipeline that ends in one. Others have none."""
    prefix, adapter = final_prefix(estimator), adapter_of(final_step(estimator))
    if not isinstance(adapter, BoosterAdapter):
        return Hints()
    initial_candidates = _initial_candidates(count_rows(X), max(count_columns(X), 1))
    initial_candidates = [
        each | {adapter.rounds: _RATE_TIMES_ROUNDS / each["learning_rate"]}
        for each in initial_candidates
    ]
    return Hints(
        tuple(
            {prefix + name: value for name, value in each.items()} for each in initial_candidates
        ),
        f"{prefix}learning_rate" if stops_early else None,
    )


def _initial_candidates(n_rows: int, n_columns: int) -> list[dict[str, float]]:
    """Wide tables do better, and are fitted sooner, with few of their columns in each tree."""
    columns = min(0.8, 3 / math.sqrt(n_columns))
    if n_rows < _FEW_ROWS:
        return [
            _booster(0.1, 4, 0.05, columns, rows=0.7),
            _booster(0.1, 2, 0.05, columns, rows=0.7),
            _booster(0.05, 4, 3, columns, rows=0.7),
            _booster(0.1, 7, 0.3, columns / 2, rows=0.7),
            _booster(0.1, 7, 1, math.sqrt(columns), rows=0.9),
        ]
    return [
        _booster(0.1, 7, 0.2, columns),
        _booster(0.1, 12, 0.5, math.sqrt(columns), rows=0.9),
        _booster(0.1, 4, 0.2, columns),
        _booster(0.1, 7, 0.2, columns * 0.6, rows=0.9),
        _booster(0.1, 6, 5, math.sqrt(columns)),
    ]


def _booster(
    rate: float, depth: int, weight: float, columns: float, rows: float = 0.8
) -> dict[str, float]:
    """Under the names that each library uses."""
    return {
        "learning_rate": rate,
        **dict.fromkeys(("max_depth", "depth"), depth),
        **dict.fromkeys(("num_leaves", "max_leaf_nodes"), 2 ** (0.6 * depth + 1)),
        "min_child_weight": weight,
        **dict.fromkeys(("min_child_samples", "min_samples_leaf"), 20 * math.sqrt(weight)),
        **dict.fromkeys(("colsample_bytree", "max_features", "rsm"), columns),
        "subsample": rows,
        "reg_alpha": 0,
        **dict.fromkeys(("reg_lambda", "l2_regularization", "l2_leaf_reg"), 1),
    }
