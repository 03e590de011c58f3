"""Fits a tiny, awkward problem both ways, before the booster is trusted with a kind of recipe.

Another version or build of LightGBM may round, draw or save otherwise. Any difference refuses.
"""

from functools import cache
from typing import Any

import numpy as np

from shmtune.booster.builds import FUSES
from shmtune.booster.errors import UnsupportedFit
from shmtune.booster.lightgbm import objectives
from shmtune.booster.lightgbm.binning import bin_rows
from shmtune.booster.lightgbm.labels import Labels
from shmtune.booster.lightgbm.mappers import find_mappers, quietly
from shmtune.booster.lightgbm.recipe import BINARY, L1, L2, MULTICLASS, OBJECTIVES, read_params
from shmtune.booster.lightgbm.tables import Table
from shmtune.booster.lightgbm.training import Training
from shmtune.booster.state import Array
from shmtune.records import no_progress

_N_TRAIN, _N_ROWS, _N_COLUMNS, _N_ROUNDS = 300, 400, 10, 4
_CATEGORIES = {8: 3, 9: 12}  # by column
_PARAMS: dict[str, Any] = {
    "learning_rate": 0.4712854805089961,
    "num_leaves": 12,
    "max_depth": 6,
    "min_data_in_leaf": 7,
    "min_sum_hessian_in_leaf": 3.7e-02,
    "min_gain_to_split": 0.021,
    "lambda_l1": 0.137,
    "lambda_l2": 1.8183829312644537,
    "bagging_fraction": 0.83,
    "bagging_freq": 2,
    "feature_fraction": 0.79,
    "scale_pos_weight": 1.3,
    "min_data_per_group": 15,
    "max_bin": 31,
    "bin_construct_sample_cnt": 280,
    "seed": 7,
    "num_threads": 1,
    "force_col_wise": True,
    "verbosity": -1,
}


def check(labels: Labels, max_delta_step: float) -> None:
    """Raise `UnsupportedFit` unless the installed LightGBM agrees on fits of this kind."""
    import lightgbm

    kind = labels.objective, labels.weights is not None, max_delta_step > 0
    if _lightgbm_fuses() != FUSES or not _agrees(*kind):
        raise UnsupportedFit(
            f"this build of LightGBM {lightgbm.__version__} grows other trees than the booster "
            f"for the objective {OBJECTIVES[labels.objective]}"
        )


@cache
def _lightgbm_fuses() -> bool:
    """Tell whether this build fuses multiply and add, which its trees show only at a rare tie.

    The weighted sum of these two squared errors ends in another digit if it does.
    """
    import lightgbm

    y, weights = np.array([[0.1, 0.3], [0.3, 0.7]], np.float32).astype(np.float64)
    params = {"objective": "l2", "num_threads": 1, "verbosity": -1}

    def measure() -> Any:
        rows = lightgbm.Dataset(y[:, None], y, weight=weights, params=params)
        return lightgbm.Booster(params, rows).eval_train()[0][2]

    return bool(quietly(measure) != (y * y * weights).sum() / weights.sum())


@cache
def _agrees(objective: int, weighted: bool, limits_steps: bool) -> bool:
    import lightgbm

    X, labels = _problem(objective, weighted)
    params = _PARAMS | {"objective": OBJECTIVES[objective], "num_class": labels.n_outputs}
    params["max_delta_step"] = 0.61 * limits_steps
    recipe = read_params(params, classifier=objective in (BINARY, MULTICLASS))
    options: dict[str, Any] = {"categorical_feature": list(_CATEGORIES)}
    mappers = find_mappers(X[:_N_TRAIN], recipe.bins, options)
    tables = Table(X[:_N_TRAIN]), Table(X[_N_TRAIN:])
    binned = bin_rows(tables, mappers, recipe.bins, lambda n: np.zeros(n, np.uint8), no_progress)
    training = Training(recipe, labels, binned.for_fit(recipe.filter_rows))
    training.advance(_N_ROUNDS, no_progress, _N_ROUNDS)
    ours = objectives.predictions(objective, training.margins())

    def predict() -> Any:
        dataset = lightgbm.Dataset(X[:_N_TRAIN], labels.y, weight=labels.weights, **options)
        return lightgbm.train(params, dataset, _N_ROUNDS).predict(X, num_threads=1)

    return np.array_equal(ours.ravel(), quietly(predict).ravel())


def _problem(objective: int, weighted: bool) -> tuple[Array, Labels]:
    random = np.random.default_rng(1)
    X = random.standard_normal((_N_ROWS, _N_COLUMNS))
    X[:, 1], X[:, 4] = X[:, 1].round(), X[:, 0]  # ties within and between columns
    X[:, 2], X[:, 6] = X[:, 2] > 2.3, np.abs(X[:, 6])  # too rare to be kept; zero in the first bin
    for column, n_categories in _CATEGORIES.items():
        X[:, column] = random.integers(n_categories, size=_N_ROWS)
    is_missing = (random.random(X.shape) < 0.2) & (np.arange(_N_COLUMNS) > 4)
    signal = X[:, 0] + X[:, 1] * X[:, 3] + X[:, 8] - X[:, 9] % 3 + random.standard_normal(_N_ROWS)
    y = (signal + 2 * is_missing[:, 5] - 2 * is_missing[:, 6])[:_N_TRAIN]
    X[_N_TRAIN::2] *= 9  # beyond the outer bins, and unknown categories
    X[is_missing] = X[_N_TRAIN::5, 0] = np.nan
    if objective in (BINARY, MULTICLASS):
        y = np.digitize(y, [0] if objective == BINARY else [-1, 1])
    elif objective not in (L2, L1):
        y = np.abs(y).round()
    weights = random.exponential(size=_N_TRAIN).astype(np.float32)
    weights[::9] = 0
    n_outputs = 3 if objective == MULTICLASS else 1
    return X, Labels(objective, n_outputs, y.astype(np.float32), weights if weighted else None)
